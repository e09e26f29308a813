#include "indirect.hpp"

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
