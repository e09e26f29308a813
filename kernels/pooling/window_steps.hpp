// The windows of a band along one axis, as a short list of steps. It is made once, and serves every plane.
#pragma once

#include <vector>

#include "axis.hpp"

namespace pooling {

// Output rows `target`, `target + period`, ... combine `taps` source rows from `source`, `source + advance`,
// ... Rows count from the start of the band. Along the width, read "columns" for "rows".
struct WindowStep {
  static constexpr i64 kNone = -1, kRunning = -2;  // kRunning is one more row, for a running result
  i64 target, source, taps;
  i64 carry = kNone, rows = 1, period = 0, advance = 0;
};

// Each window on its own, with like windows in one step.
void list_windows(const Axis& axis, Span band, i64 first_source, std::vector<WindowStep>& steps);

// Van Herk's method, in which up to kMostSharingRows overlapping windows share their partial results.
constexpr i64 kMostSharingRows = 64;
void list_shared(const Axis& axis, Span band, i64 first_source, std::vector<WindowStep>& steps);

}  // namespace pooling
