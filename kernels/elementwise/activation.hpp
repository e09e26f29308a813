// Activations. Each gives NaN for NaN, as PyTorch's do.
#pragma once

#include <cmath>

#include "elementwise.h"
#include "simd/rows.hpp"

// x86's max and min give their second operand if either is NaN.
inline Floats clamp(Floats v, Floats low, Floats high) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
  return _mm512_min_ps(high, _mm512_max_ps(low, v));
#elif defined(__AVX2__) && VECTOR_BYTES == 32
  return _mm256_min_ps(high, _mm256_max_ps(low, v));
#else
  v = low > v ? low : v;
  return high < v ? high : v;
#endif
}
inline Floats clamp(Floats v, float low, float high) { return clamp(v, splat(low), splat(high)); }

// e^x = power * (1 + rest), where the power is one of two. It is 0 below -87.7, and infinite above 88.4.
struct Exponential {
  Floats power, rest;
  explicit Exponential(Floats x) {
    constexpr float kRounder = 0x1.8p23f + 127;  // Adding it leaves a biased exponent in the lowest bits.
    x = clamp(x, -88.f, 89.f);
    const Floats rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
    const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    power = bit_cast<Floats>(bit_cast<Vec<uint32_t>>(rounded) << 23);
    rest =
        r +
        r * r * (0.49999994f + r * (0.16666521f + r * (0.04166839f + r * (8.36871e-3f + r * 1.38146e-3f))));
  }
  Floats value() const { return power * (rest + 1); }
  Floats minus_one() const { return power * rest + (power - 1); }  // for x up to 88
};

inline Floats logistic_times(Floats x, Floats factor) { return factor / (1 + Exponential(-x).value()); }

// Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
inline Floats gelu(Floats x) {
  const Floats t = 1 / (1 + (x < 0 ? -x : x) * (0.3275911f * float(M_SQRT1_2)));
  const Floats series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const Floats tail = 0.5f * series * Exponential(-0.5f * x * x).value();
  return x * (x < 0 ? tail : 1 - tail);
}

// Calls use(f), where f maps a vector.
template <class Use>
inline void with_activation(const PlanActivation& activation, Use use) {
  const Floats alpha = splat(float(activation.alpha)), beta = splat(float(activation.beta));
  switch (activation.kind) {
    case PLAN_CLAMP:
      return use([=](Floats x) { return clamp(x, alpha, beta); });
    case PLAN_LEAKY_RELU:
      return use([=](Floats x) { return x > 0 ? x : x * alpha; });
    case PLAN_HARDSWISH:
      return use([](Floats x) { return x * (clamp(x + 3, 0, 6) * (1.f / 6)); });
    case PLAN_HARDSIGMOID:
      return use([](Floats x) { return clamp(x + 3, 0, 6) * (1.f / 6); });
    case PLAN_SIGMOID:
      return use([](Floats x) { return logistic_times(x, splat(1.f)); });
    case PLAN_SILU:
      return use([](Floats x) { return logistic_times(x, x); });
    case PLAN_TANH:
      return use([](Floats x) {
        const Floats e = Exponential(2 * clamp(x, -10, 10)).minus_one();
        return e / (e + 2);
      });
    case PLAN_GELU:
      return use([](Floats x) { return gelu(x); });
    case PLAN_GELU_TANH:
      return use([](Floats x) { return logistic_times(x * (1.59576912f + 0.0713548163f * x * x), x); });
    case PLAN_ELU:
      return use([=](Floats x) { return x > 0 ? x : alpha * Exponential(x).minus_one(); });
    case PLAN_MISH:
      return use([](Floats x) {
        const Floats e = Exponential(clamp(x, -INFINITY, 20)).value(), n = e * (e + 2);
        return x * (n / (n + 2));
      });
  }
}

// Maps `rows` runs of `count` elements in place, and then adds `residual` to them, if there is one.
void activate(const PlanActivation& activation, float* data, i64 pitch, i64 rows, i64 count,
              const float* residual = nullptr, i64 residual_pitch = 0);
