// Walks a channels_last problem as runs of pixels whose windows have one shape.
#pragma once

#include "call.hpp"

namespace pooling {

// Target pixel `to + i * to_step` has its taps at source pixels `from + i * from_step + pixels[t]`, counted
// within the plane. In the source, they start at elements `start + i * step + offsets[t]`.
struct PixelRun {
  i64 plane, count, taps;
  i64 to, to_step, from, from_step, start, step;
  const i64 *pixels, *offsets;
  const double* weights;  // of each tap, if the call is weighted and they differ
  i64 divisor;            // of every window in the run, if the call has divisors that differ
};

// Each target pixel is in one run of one task.
i64 pixel_run_tasks(const Call& call);
void each_pixel_run(const Call& call, Span tasks, FunctionRef<void(const PixelRun&)> visit);

}  // namespace pooling
