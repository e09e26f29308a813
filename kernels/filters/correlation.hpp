// Both directions and both layouts in one form: each target is a weighted sum of the sources near it.
#pragma once

#include <array>
#include <numeric>

#include "filters.h"
#include "simd/vector.hpp"

namespace filters {

enum { kDepth, kHeight, kWidth };

// Tap k of target t reads position first + t * stride + k * dilation. Source j lies at position j * spread,
// and every other position holds zero.
struct Axis {
  i64 sources = 1, targets = 1, taps = 1, first = 0, stride = 1, dilation = 1, spread = 1;
  i64 source_step = 0, target_step = 0, weight_step = 0;

  bool is_padded() const {
    return first < 0 || first + (targets - 1) * stride + (taps - 1) * dilation >= sources;
  }
};

// Target channel c sums `inputs` source channels, from c / outputs * inputs on, with the weight's channels
// from c * inputs on. In channels_last, a pixel holds all of them; otherwise each has a plane of its own.
struct Correlation {
  std::array<Axis, 3> axes;
  i64 batch, planes, pixel;  // planes * pixel target channels
  i64 inputs, outputs;
  i64 source_batch_step, source_channel_step, weight_channel_step;
  i64 target_batch_step, target_plane_step;
  i64 target_offset = 0, weight_offset = 0;

  i64 channels() const { return planes * pixel; }
  i64 window() const { return axes[kDepth].taps * axes[kHeight].taps * axes[kWidth].taps; }
  i64 targets() const {
    return batch * channels() * axes[kDepth].targets * axes[kHeight].targets * axes[kWidth].targets;
  }
  // Whether a pixel's channels follow each other in the source as they do in the target.
  bool has_dense_pixels() const { return pixel == 1 || (inputs * outputs == 1 && source_channel_step == 1); }
};

// Drops axes of one element and joins neighbours that are not filtered, so that rows get longer.
inline DnnlOpsFilterProblem simplified(DnnlOpsFilterProblem problem) {
  const auto is_unfiltered = [](const DnnlOpsFilterAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
  };
  DnnlOpsFilterAxis* kept = problem.axes + 3;
  for (int a = kWidth; a >= kDepth; --a) {
    const DnnlOpsFilterAxis axis = problem.axes[a];
    if (axis.input * axis.output == 1 && axis.kernel == 1 && axis.padding == 0) continue;
    if (is_unfiltered(axis) && kept < problem.axes + 3 && is_unfiltered(*kept) &&
        axis.source_stride == kept->input * kept->source_stride) {
      kept->output = kept->input *= axis.input;
    } else {
      *--kept = axis;
    }
  }
  std::fill(problem.axes, kept, DnnlOpsFilterAxis{1, 1, 1, 1, 0, 1, 0, 0});
  return problem;
}

// The gradient at positions phase, phase + stride, ... of a depth or a height. Only some taps reach those.
inline void keep_phase(Correlation& c, Axis& axis, const DnnlOpsFilterAxis& given, i64 phase) {
  const i64 common = std::gcd(given.stride, given.dilation), period = given.stride / common;
  i64 last = given.kernel - 1;
  while (last >= 0 && (phase + given.padding - last * given.dilation) % given.stride) --last;
  c.target_offset += phase * axis.target_step;
  axis.targets = ceil_div(given.input - phase, given.stride);
  axis.target_step *= given.stride;
  if (last < 0) {  // No window covers them: one tap beyond the source gives zeros.
    axis.first = axis.sources;
    return;
  }
  c.weight_offset += last * given.weight_stride;
  axis.taps = last / period + 1;
  axis.first = (phase + given.padding - last * given.dilation) / given.stride;
  axis.dilation = given.dilation / common;
  axis.weight_step = -period * given.weight_stride;
}

// A gradient takes one correlation for each phase of the depth's and the height's strides.
inline i64 phases(const DnnlOpsFilterProblem& problem, int a) {
  return problem.backward ? std::min(problem.axes[a].stride, problem.axes[a].input) : 1;
}

[[gnu::noinline]] inline Correlation correlation(const DnnlOpsFilterProblem& problem, i64 depth_phase,
                                                 i64 height_phase) {
  Correlation c;
  c.inputs = problem.backward ? problem.multiplier : 1;
  c.outputs = problem.backward ? 1 : problem.multiplier;
  c.batch = problem.batch;
  c.pixel = problem.channels_last ? problem.channels * c.outputs : 1;
  c.planes = problem.channels_last ? 1 : problem.channels * c.outputs;
  c.source_batch_step = problem.source_batch_stride;
  c.source_channel_step = problem.source_channel_stride;
  c.weight_channel_step = problem.weight_channel_stride;

  i64 step = c.pixel;
  for (int a = kWidth; a >= kDepth; --a) {
    const DnnlOpsFilterAxis& given = problem.axes[a];
    Axis& axis = c.axes[a];
    axis.source_step = given.source_stride;
    axis.target_step = step;
    step *= problem.backward ? given.input : given.output;
    axis.sources = problem.backward ? given.output : given.input;
    if (!problem.backward) {
      axis.targets = given.output, axis.taps = given.kernel, axis.first = -given.padding;
      axis.stride = given.stride, axis.dilation = given.dilation, axis.weight_step = given.weight_stride;
    } else if (a == kWidth) {  // Zeros between the gradients cost less than a target written with a stride.
      axis.targets = given.input, axis.taps = given.kernel;
      axis.first = given.padding - (given.kernel - 1) * given.dilation;
      axis.spread = given.stride, axis.dilation = given.dilation, axis.weight_step = -given.weight_stride;
      c.weight_offset += (given.kernel - 1) * given.weight_stride;
    } else {
      keep_phase(c, axis, given, a == kDepth ? depth_phase : height_phase);
    }
  }
  c.target_plane_step = step;
  c.target_batch_step = step * c.planes;

  // A short signal is too little work for a task, so the batch's signals become the rows of one.
  constexpr i64 kShortSignal = 512;
  if (step == c.axes[kWidth].targets * c.pixel && step < kShortSignal && c.axes[kHeight].taps == 1 &&
      !c.axes[kHeight].is_padded() && c.axes[kHeight].first == 0) {
    const i64 rows = std::exchange(c.batch, 1);
    c.axes[kHeight] = {.sources = rows,
                       .targets = rows,
                       .source_step = c.source_batch_step,
                       .target_step = c.target_batch_step};
  }
  return c;
}

}  // namespace filters
