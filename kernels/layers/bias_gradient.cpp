// The sum of each channel. Short runs are summed in float32, and the runs in float64.
#include "kernels.hpp"

namespace {

constexpr i64 kRun = 16;

KERNEL double sum_plane(const float* from, i64 count) {
  double total = 0;
  for (i64 start = 0; start < count; start += 2 * kRun * kWidth) {
    const i64 end = std::min(start + 2 * kRun * kWidth, count);
    Floats even{}, odd{};
    for (i64 i = start; i < end; i += 2 * kWidth) {
      even += get(from + i, end - i);
      if (i + kWidth < end) odd += get(from + i + kWidth, end - i - kWidth);
    }
    double sum = 0;
    for (int lane = 0; lane < kWidth; ++lane) sum += (even + odd)[lane];
    total += sum;
  }
  return total;
}

KERNEL void sum_pixels(const float* from, Span pixels, i64 channels, double* to) {
  for (i64 start = pixels.begin; start < pixels.end; start += kRun) {
    for (i64 c = 0; c < channels; c += kWidth, to += kWidth) {
      Floats sum{};
      for (i64 i = start; i < std::min(start + kRun, pixels.end); ++i)
        sum += get(from + i * channels + c, channels - c);
      for (int lane = 0; lane < kWidth; ++lane) to[lane] += sum[lane];
    }
    to -= round_up(channels, kWidth);
  }
}

}  // namespace

void channel_sums(const DnnlOpsChannels& p, const float* source, float* to, int threads) {
  const i64 terms = p.batch * p.pixels, padded = round_up(p.channels, kWidth);
  const bool by_pixels = p.channels_last || p.pixels == 1;
  const i64 slices = by_pixels ? slice_count(terms, terms, padded) : std::min<i64>(p.batch, 64);
  std::vector<double> sums(slices * padded);
  parallel(threads, by_pixels ? slices : slices * p.channels, terms * p.channels, [&](Span tasks) {
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      if (by_pixels) {
        sum_pixels(source, share(terms, slices, task), p.channels, &sums[task * padded]);
        continue;
      }
      const i64 slice = task / p.channels, c = task % p.channels;
      const Span images = share(p.batch, slices, slice);
      for (i64 n = images.begin; n < images.end; ++n)
        sums[slice * padded + c] += sum_plane(source + (n * p.channels + c) * p.pixels, p.pixels);
    }
  });
  for (i64 c = 0; c < p.channels; ++c) {
    for (i64 slice = 1; slice < slices; ++slice) sums[c] += sums[slice * padded + c];
    to[c] = sums[c];
  }
}
