// Along one axis, an interpolation is a sparse matrix, and its gradient is the transpose.
#pragma once

#include <vector>

#include "resampling.h"
#include "simd/parallel.hpp"

namespace resampling {

// Target element o sums the taps from start[o] to start[o + 1]. These are PyTorch's own terms, with its zero
// weights and its repeats at the borders, since they decide where an infinity turns into NaN.
struct Taps {
  i64 sources = 0;
  std::vector<int32_t> start = {0}, index;
  std::vector<double> weight;

  i64 targets() const { return start.size() - 1; }
  void add(i64 source, double value) { index.push_back(source), weight.push_back(value); }
  void end_target() { start.push_back(index.size()); }
  bool is_identity() const;
  // The sources between a target's first tap and its last. Empty if it has none.
  Span reach(i64 target) const;
};

// For depth, height or width (0, 1 or 2), in the problem's direction.
Taps taps_of(const DnnlOpsInterpolation& problem, int axis);

// The same taps for each of some channels, which take turns along the axis.
Taps interleaved(const Taps& taps, i64 channels);

// The sources that some tap reads, in order.
std::vector<int32_t> used_sources(const Taps& taps);
// Makes the taps count only those.
void renumber(Taps& taps, const std::vector<int32_t>& used);

}  // namespace resampling
