// The weights of a correlation, read anew on each call, and the test for an outer product.
#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "correlation.hpp"
#include "simd/convert.hpp"

namespace filters {

// For each target channel, a bias and then its taps. One row stands for all if they are equal.
template <class A>
struct Weights {
  i64 rows, taps;
  std::vector<A> values;

  Weights(i64 rows, i64 taps) : rows(rows), taps(taps), values(rows * (1 + taps)) {}
  A* operator[](i64 row) { return values.data() + row * (1 + taps); }
  const A* operator[](i64 row) const { return values.data() + row * (1 + taps); }
};

template <class T>
Weights<Real<T>> read_weights(const Correlation& c, const DnnlOpsFilterWeights& given) {
  const auto& [depth, height, width] = c.axes;
  Weights<Real<T>> weights(c.channels(), c.inputs * c.window());
  bool all_equal = true;
  for (i64 row = 0; row < weights.rows; ++row) {
    Real<T>* to = weights[row];
    *to++ = given.bias ? to_real(static_cast<const T*>(given.bias)[row]) : 0;
    for (i64 channel = row * c.inputs; channel < (row + 1) * c.inputs; ++channel) {
      const T* from = static_cast<const T*>(given.weight) + c.weight_offset + channel * c.weight_channel_step;
      for (i64 z = 0; z < depth.taps; ++z)
        for (i64 y = 0; y < height.taps; ++y)
          for (i64 x = 0; x < width.taps; ++x)
            *to++ = to_real(from[z * depth.weight_step + y * height.weight_step + x * width.weight_step]);
    }
    all_equal = all_equal && !std::memcmp(weights[0], weights[row], (1 + weights.taps) * sizeof *to);
  }
  if (all_equal) weights.values.resize(1 + weights.taps), weights.rows = 1;
  return weights;
}

template <class A>
bool is_finite(const Weights<A>& weights) {
  return std::ranges::all_of(weights.values, [](A value) { return std::isfinite(value); });
}

// A sum of n terms may be off by this many roundings, each half an epsilon of the terms' magnitudes.
inline double allowed_roundings(i64 n) { return 8 + 2 * std::sqrt(double(n)); }

// Every float is an odd number times a power of two. This gives the odd number, or zero for zero.
inline uint32_t odd_part(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const uint32_t significand = (bits & 0x7fffff) | (bits & 0x7f800000 ? 0x800000 : 0);
  return significand ? significand >> std::countr_zero(significand) : 0;
}

// Writes a vector for each axis, whose outer product is `window` if any vectors' is.
//
// They are the lines through the largest weight. Dividing each by its greatest common divisor, not by that
// weight, finds exact factors where they exist, as for [1 4 6 4 1] / 256. The first pass carries the scale
// and the later factors are at most 1, so that they never magnify an underflow.
inline void guess_factors(const std::array<i64, 3>& taps, const float* window,
                          std::array<float*, 3> factors) {
  const i64 steps[3] = {taps[kHeight] * taps[kWidth], taps[kWidth], 1};
  const float* const pivot = std::max_element(window, window + taps[kDepth] * steps[kDepth],
                                              [](float a, float b) { return std::abs(a) < std::abs(b); });
  const int first_pass = taps[kDepth] > 1 ? kDepth : kHeight;
  double rest = 1;
  for (int a = kWidth; a >= kDepth; --a) {
    const i64 place = (pivot - window) / steps[a] % taps[a];
    const float* const line = pivot - place * steps[a];
    double divisor = rest;
    if (a > first_pass && *pivot != 0) {
      uint32_t common = 0;
      for (i64 k = 0; k < taps[a] && common != 1; ++k)
        common = std::gcd(common, odd_part(line[k * steps[a]]));
      int exponent;
      std::frexp(*pivot / double(common), &exponent);
      divisor = std::ldexp(double(common), exponent);
      rest *= *pivot / divisor;
    }
    for (i64 k = 0; k < taps[a]; ++k) factors[a][k] = a < first_pass ? 1 : line[k * steps[a]] / divisor;
  }
}

// Whether passes with these factors keep the bound on the error of a sum. The product may differ from a
// weight by what the passes' own rounding leaves of that bound. So a zero stays a zero and a sign a sign,
// and infinities spread as they do in the whole window. Integers must be matched exactly.
inline bool is_product(const std::array<i64, 3>& taps, const float* window, std::array<float*, 3> factors) {
  const i64 count = taps[kDepth] * taps[kHeight] * taps[kWidth];
  double roundings = allowed_roundings(count);
  for (i64 n : taps) roundings -= n > 1 ? std::min<double>(n, allowed_roundings(n)) : 0;
  const bool whole = std::all_of(window, window + count, [](float w) { return w == std::trunc(w); });
  const double tolerance = whole ? 0 : roundings * std::numeric_limits<float>::epsilon() / 2;
  for (i64 z = 0; z < taps[kDepth]; ++z)
    for (i64 y = 0; y < taps[kHeight]; ++y)
      for (i64 x = 0; x < taps[kWidth]; ++x, ++window) {
        const double product = double(factors[kDepth][z]) * factors[kHeight][y] * factors[kWidth][x];
        if (!(std::abs(product - *window) <= tolerance * std::abs(*window))) return false;
      }
  return true;
}

// The weights of the three passes, if every channel's window is an outer product. The last adds the bias.
inline std::optional<std::array<Weights<float>, 3>> factorize(const Correlation& c,
                                                              const Weights<float>& weights) {
  const std::array<i64, 3> taps = {c.axes[kDepth].taps, c.axes[kHeight].taps, c.axes[kWidth].taps};
  std::array<Weights<float>, 3> passes = {
      {{weights.rows, taps[kDepth]}, {weights.rows, taps[kHeight]}, {weights.rows, taps[kWidth]}}};
  for (i64 row = 0; row < weights.rows; ++row) {
    const std::array<float*, 3> factors = {passes[0][row] + 1, passes[1][row] + 1, passes[2][row] + 1};
    guess_factors(taps, weights[row] + 1, factors);
    if (!is_product(taps, weights[row] + 1, factors)) return std::nullopt;
    passes[kWidth][row][0] = weights[row][0];
  }
  return passes;
}

}  // namespace filters
