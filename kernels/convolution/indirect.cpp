#include "indirect.hpp"

#include <numeric>

#include "kernels.hpp"

namespace {

constexpr i64 kRunTerms = 256;  // Long sums are taken in runs of about this many, which round less.

// One tile of windows, and one panel of one group.
struct Job {
  const float* const* rows;
  const i64 *pixels, *taps;
  i64 pixel_count, tap_count, first_input, inputs;
  const float* panel;
  i64 channel, channels;
};

template <int Vectors>
KERNEL void sum_windows(const Job& job, const Epilogue& epilogue) {
  Floats results[kTileRows][Vectors];
  UNROLL for (auto& row : results) { UNROLL for (Floats& result : row) result = Floats{}; }
  const i64 most = ceil_div(kRunTerms, job.inputs);
  for (i64 first = 0; first < job.tap_count; first += most) {
    Floats sums[kTileRows][Vectors];
    UNROLL for (auto& row : sums) { UNROLL for (Floats& sum : row) sum = Floats{}; }
    for (i64 t = first; t < std::min(first + most, job.tap_count); ++t) {
      const float* panel = job.panel + job.taps[t] * job.inputs * Vectors * kWidth;
      const float* rows[kTileRows];
      UNROLL for (int r = 0; r < kTileRows; ++r) rows[r] = job.rows[t * kTileRows + r];
      for (i64 c = job.first_input, end = c + job.inputs; c < end; ++c, panel += Vectors * kWidth) {
        Floats weights[Vectors];
        UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = get(panel + v * kWidth);
        UNROLL for (int r = 0; r < kTileRows; ++r) {
          const Floats element = splat(rows[r][c]);
          UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += element * weights[v];
        }
      }
    }
    UNROLL for (int r = 0; r < kTileRows; ++r) {
      UNROLL for (int v = 0; v < Vectors; ++v) results[r][v] += sums[r][v];
    }
  }
  for (i64 r = 0; r < job.pixel_count; ++r) {
    Floats sums[1][Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) sums[0][v] = results[r][v];
    epilogue.early(sums, {job.pixels[r], 1, job.channel, job.channels});
  }
}

}  // namespace

void IndirectWindows::flush() {
  static constexpr auto kKernels = with_indices<kTileVectors>(
      [](auto... v) { return std::array{sum_windows<decltype(v)::value + 1>...}; });
  const i64 size = std::exchange(size_, 0), count = taps.size();
  if (!size) return;
  for (i64 spare = size; spare % kTileRows; ++spare) {
    for (i64 t = 0; t < count; ++t)
      rows_[(spare / kTileRows * count + t) * kTileRows + spare % kTileRows] = zeros_.data();
  }
  const i64 each = ceil_div(p_.outputs, kPanel);
  const i64 depth = p_.depth.kernel * p_.height.kernel * p_.width.kernel * p_.inputs;
  for (i64 panel = panels_.begin; panel < panels_.end; ++panel) {
    const i64 group = panel / each, first = panel % each * kPanel,
              channels = std::min(kPanel, p_.outputs - first);
    const float* weights = p_.weights + (group * round_up(p_.outputs, kWidth) + first) * depth;
    for (i64 at = 0; at < size; at += kTileRows) {
      const Job job{rows_.data() + at * count,
                    pixels_ + at,
                    taps.data(),
                    std::min<i64>(kTileRows, size - at),
                    count,
                    group * p_.inputs,
                    p_.inputs,
                    weights,
                    group * p_.outputs + first,
                    channels};
      kKernels[(channels - 1) / kWidth](job, epilogue_);
    }
  }
}

void IndirectWindows::add_window(const float* source, const Pixel& at) {
  const PlanAxis depth = p_.depth, height = p_.height, width = p_.width;
  if (taps.empty()) {
    taps.resize(depth.kernel * height.kernel * width.kernel);
    std::iota(taps.begin(), taps.end(), 0);
  }
  Pixel tap(0, 1, 1, 1);
  add(((at.image * depth.output + at.z) * height.output + at.y) * width.output + at.x, [&](i64) {
    const i64 z = at.z * depth.stride - depth.padding + tap.z * depth.dilation;
    const i64 y = at.y * height.stride - height.padding + tap.y * height.dilation;
    const i64 x = at.x * width.stride - width.padding + tap.x * width.dilation;
    tap.advance(depth.kernel, height.kernel, width.kernel);
    const i64 pixel = ((at.image * depth.input + z) * height.input + y) * width.input + x;
    const bool exists = inside(z, depth.input) && inside(y, height.input) && inside(x, width.input);
    return exists ? source + pixel * p_.source_pitch : nullptr;
  });
}

// Narrow groups share their pointers, and gathering so few channels would take longer than their products.
bool suits_indirect(const PlanConvolution& p) {
  return p.groups > 1 && p.inputs <= 32 && p.depth.kernel * p.height.kernel * p.width.kernel > 1;
}

void convolve_indirect(const PlanConvolution& p, const float* source, const Epilogue& epilogue, int threads) {
  const i64 pixels = p.batch * p.depth.output * p.height.output * p.width.output;
  const i64 panels = p.groups * ceil_div(p.outputs, kPanel);
  parallel(threads, pixels, pixels * panels * p.inputs * 16, [&](Span own) {
    IndirectWindows windows(p, epilogue, {0, panels});
    Pixel at(own.begin, p.depth.output, p.height.output, p.width.output);
    for (i64 first = own.begin, count; first < own.end; first += count) {
      count = std::min<i64>(4 * kTileRows, own.end - first);
      for (i64 n = count; n--; at.advance(p.depth.output, p.height.output, p.width.output))
        windows.add_window(source, at);
      windows.flush();
      epilogue.late({first, count, 0, p.groups * p.outputs});
    }
  });
}
