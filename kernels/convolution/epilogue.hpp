// What happens to a convolution's sums on their way out.
#pragma once

#include "convolution.h"
#include "elementwise/activation.hpp"

// How many inputs some adjacent windows span.
inline i64 reach(const PlanAxis& axis, i64 outputs) {
  return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

inline bool is_depthwise(const PlanConvolution& p) { return p.groups > 1 && p.inputs == 1 && p.outputs == 1; }

// `count` pixels in a row, and some of their channels.
struct Patch {
  i64 pixel, count, channel, channels;
};

// Whether the sums are the first and the last of those that make up the output.
struct Pass {
  bool first = true, last = true;
};

// The part that is cheap enough for a kernel's registers is `early`. `late` does the rest, in memory.
struct Epilogue {
  const PlanEpilogue& given;
  const float *scales = given.scale, *shifts = given.shift;
  float* target;
  i64 pitch, residual_pitch = given.residual_pitch;
  const float *early_residual, *late_residual;
  float low = -INFINITY, high = INFINITY;
  bool has_late = true, has_low = false, has_high = false;

  Epilogue(const PlanConvolution& problem, void* target, const void* residual)
      : Epilogue(problem.epilogue, problem.target_pitch, target, residual) {}
  Epilogue(const PlanEpilogue& given, i64 pitch, void* target, const void* residual)
      : given(given),
        target(static_cast<float*>(target)),
        pitch(pitch),
        early_residual(given.residual_last ? nullptr : static_cast<const float*>(residual)),
        late_residual(given.residual_last ? static_cast<const float*>(residual) : nullptr) {
    if (given.activation.kind == PLAN_CLAMP && !late_residual)
      low = given.activation.alpha, high = given.activation.beta, has_late = false;
    has_low = low != -INFINITY, has_high = high != INFINITY;
  }

  // Writes the sums of pixels in a row. With the first of several passes, it leaves them as they are. The
  // later ones add to that.
  template <int Rows, int Vectors>
  void early(Floats (&sums)[Rows][Vectors], Patch patch, Pass pass = {}) const {
    if (patch.channels >= Vectors * kWidth) [[likely]]
      return write(sums, patch, pass, kWidth);
    write(sums, patch, pass, patch.channels - (Vectors - 1) * kWidth);
  }

  // For the early part alone: its pixel i is this one's first + i * step.
  Epilogue spaced(i64 first, i64 step) const {
    Epilogue other = *this;
    other.target += first * pitch, other.pitch *= step, other.residual_pitch *= step;
    if (early_residual) other.early_residual += first * residual_pitch;
    return other;
  }

  void late(Patch patch) const {
    if (!has_late) return;
    const i64 step = residual_pitch;
    activate(given.activation, target + patch.pixel * pitch + patch.channel, pitch, patch.count,
             patch.channels, late_residual ? late_residual + patch.pixel * step + patch.channel : nullptr,
             step);
  }

 private:
  // Each stage goes through all the sums, which keeps them in registers. The last vector has `lanes`
  // channels.
  template <int Rows, int Vectors>
  void write(Floats (&sums)[Rows][Vectors], Patch patch, Pass pass, i64 lanes) const {
    const auto each = [&](auto f) {
      UNROLL for (int v = 0; v < Vectors; ++v) { UNROLL for (int r = 0; r < Rows; ++r) f(sums[r][v], v); }
    };
    const auto each_in = [&](auto* image, i64 step, auto f) {
      image += patch.pixel * step + patch.channel;
      UNROLL for (int r = 0; r < Rows; ++r, image += step) {
        asm("" : "+r"(image));  // Otherwise GCC keeps each pixel's offset on the stack.
        if (r >= patch.count) continue;
        UNROLL for (int v = 0; v < Vectors; ++v)
            f(sums[r][v], image + v * kWidth, v < Vectors - 1 ? kWidth : lanes);
      }
    };
    const auto add = [](Floats& sum, const float* from, i64 count) { sum += get(from, count); };
    if (!pass.first) each_in(target, pitch, add);
    if (pass.last) {
      const float *scale = scales + patch.channel, *shift = shifts + patch.channel;
      each([&](Floats& sum, int v) { sum = sum * get(scale + v * kWidth) + get(shift + v * kWidth); });
      if (early_residual) each_in(early_residual, residual_pitch, add);
      if (has_low) each([bound = splat(low)](Floats& sum, int) { sum = at_least(sum, bound); });
      if (has_high) each([bound = splat(high)](Floats& sum, int) { sum = at_most(sum, bound); });
    }
    each_in(target, pitch, [](Floats sum, float* to, i64 count) { put(to, sum, count); });
  }
};
