// What happens to a convolution's sums on their way out.
#pragma once

#include "convolution.h"
#include "elementwise/activation.hpp"

// How many inputs some adjacent windows span.
inline i64 reach(const PlanAxis& axis, i64 outputs) {
  return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

// `count` pixels in a row, and some of their channels.
struct Patch {
  i64 pixel, count, channel, channels;
};

// The part that is cheap enough for a kernel's registers is `early`. `late` does the rest, in memory.
struct Epilogue {
  const PlanEpilogue& given;
  float* target;
  i64 pitch;
  const float *early_residual, *late_residual;
  float low = -INFINITY, high = INFINITY;
  bool has_late = true;

  Epilogue(const PlanConvolution& problem, void* target, const void* residual)
      : given(problem.epilogue),
        target(static_cast<float*>(target)),
        pitch(problem.target_pitch),
        early_residual(given.residual_last ? nullptr : static_cast<const float*>(residual)),
        late_residual(given.residual_last ? static_cast<const float*>(residual) : nullptr) {
    if (given.activation.kind == PLAN_CLAMP && !late_residual)
      low = given.activation.alpha, high = given.activation.beta, has_late = false;
  }

  // Writes one vector of channels for pixels in a row: sum(i) for pixel i, up to `Most` of them.
  template <int Most, class Sum>
  void early(Patch patch, Sum sum) const {
    const Floats scale = get(given.scale + patch.channel), shift = get(given.shift + patch.channel);
    const Floats lows = splat(low), highs = splat(high);
    const i64 step = pitch, residual_step = given.residual_pitch;
    float* to = target + patch.pixel * step + patch.channel;
    if (!early_residual && patch.channels >= kWidth) [[likely]] {
      UNROLL for (int i = 0; i < Most; ++i) {
        if (i < patch.count) store(to + i * step, clamp(sum(i) * scale + shift, lows, highs));
      }
      return;
    }
    const float* residual =
        early_residual ? early_residual + patch.pixel * residual_step + patch.channel : nullptr;
    UNROLL for (int i = 0; i < Most; ++i) {
      if (i >= patch.count) break;
      Floats v = sum(i) * scale + shift;
      if (residual) v += get(residual + i * residual_step, patch.channels);
      put(to + i * step, clamp(v, lows, highs), patch.channels);
    }
  }

  void late(Patch patch) const {
    if (!has_late) return;
    const i64 step = given.residual_pitch;
    activate(given.activation, target + patch.pixel * pitch + patch.channel, pitch, patch.count,
             patch.channels, late_residual ? late_residual + patch.pixel * step + patch.channel : nullptr,
             step);
  }
};
