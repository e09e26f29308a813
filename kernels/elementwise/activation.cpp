#include "activation.hpp"

KERNEL void activate(const PlanActivation& activation, float* data, i64 pitch, i64 rows, i64 count,
                     const float* residual, i64 residual_pitch) {
  if (pitch == count && (!residual || residual_pitch == count)) count *= std::exchange(rows, 1);
  with_activation(activation, [=](auto f) {
    for (i64 row = 0; row < rows; ++row) {
      float* at = data + row * pitch;
      const auto result = [=](i64 i, i64 lanes) {
        const Floats v = f(get(at + i, lanes));
        return residual ? v + get(residual + row * residual_pitch + i, lanes) : v;
      };
      // The last vector may overlap the one before, so it is read first.
      const i64 last = std::max<i64>(count - kWidth, 0);
      const Floats end = result(last, count);
      for (i64 i = 0; i < last; i += kWidth) store(at + i, result(i, kWidth));
      put(at + last, end, count);
    }
  });
}
