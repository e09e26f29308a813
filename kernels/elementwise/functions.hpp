// Elementary functions of vectors, each within a few units in the last place unless it says otherwise.
#pragma once

#include <cmath>

#include "simd/rows.hpp"

using Bits = Vec<uint32_t>;

// x86's max and min give their second operand if either is NaN.
#if defined(X86_AVX512)
inline Floats at_least(Floats v, Floats low) { return _mm512_max_ps(low, v); }
inline Floats at_most(Floats v, Floats high) { return _mm512_min_ps(high, v); }
inline Floats square_root(Floats v) { return _mm512_sqrt_ps(v); }
#else
inline Floats at_least(Floats v, Floats low) { return _mm256_max_ps(low, v); }
inline Floats at_most(Floats v, Floats high) { return _mm256_min_ps(high, v); }
inline Floats square_root(Floats v) { return _mm256_sqrt_ps(v); }
#endif
inline Floats clamp(Floats v, Floats low, Floats high) { return at_most(at_least(v, low), high); }
inline Floats clamp(Floats v, float low, float high) { return clamp(v, splat(low), splat(high)); }
inline Floats magnitude(Floats v) { return Floats(Bits(v) & 0x7fffffff); }

// All lanes combined, as a tree.
template <int Apart = kWidth / 2, class F>
inline float fold_lanes(Floats v, F combine) {
  using Swap = decltype([](int i) { return i ^ Apart; });
  v = combine(v, shuffle<Swap>(v, v));
  if constexpr (Apart > 1) return fold_lanes<Apart / 2>(v, combine);
  return v[0];
}
inline float total(Floats v) {
  return fold_lanes(v, [](Floats a, Floats b) { return a + b; });
}
// The lanes must hold no NaN.
inline float largest(Floats v) { return fold_lanes(v, at_least); }

// The first `count` lanes of v, and then those of `rest`.
inline Floats first_lanes(Floats v, i64 count, Floats rest = Floats{}) {
  return iota<float>() < int32_t(std::min(count, kWidth)) ? v : rest;
}

// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
inline Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest)) return first + x * polynomial(x, rest...);
  return splat(first);
}

constexpr float kRounder = 0x1.8p23f + 127;  // Adding it leaves a biased exponent in the lowest bits.
inline Floats power_of_two(Floats rounded) { return Floats(Bits(rounded) << 23); }

// e^x = 2^n * (1 + rest), for x within the bounds.
struct Exponential {
  Floats rounded, rest;  // The first is n + kRounder.
  explicit Exponential(Floats x) : rounded(x * 1.44269504f + kRounder) {
    const Floats n = rounded - kRounder, r = x - n * 0.693359375f + n * 2.12194440e-4f;
    rest = r + r * r * polynomial(r, 0.49999994f, 0.16666521f, 0.04166839f, 8.36871e-3f, 1.38146e-3f);
  }
  // For x from -88 to 89. It is 0 below -87.7, and infinite above 88.4.
  Floats value() const { return power_of_two(rounded) * (rest + 1); }
};

// These three give 0 where e^x is denormal.
inline Floats exp_nonpositive(Floats x) { return Exponential(at_least(x, splat(-88.f))).value(); }
inline Floats exp_normal(Floats x) { return Exponential(clamp(x, -88, 89)).value(); }
inline Floats exp_minus_one(Floats x) {  // for x up to 88
  const Exponential e(at_least(x, splat(-88.f)));
  return power_of_two(e.rounded) * e.rest + (power_of_two(e.rounded) - 1);
}

inline Floats exp(Floats x) {
  const Exponential e(clamp(x, -105, 89));
  const Floats n = e.rounded - kRounder, half = n * 0.5f + kRounder;
  return (e.rest + 1) * power_of_two(half) * power_of_two(n - (half - kRounder) + kRounder);
}

inline Floats log(Floats x) {
  constexpr int32_t kRootOfHalf = 0x3f3504f3;
  const auto is_denormal = x < 0x1p-126f;
  const Bits bits = Bits(is_denormal ? x * 0x1p23f : x) - kRootOfHalf;
  const Floats n = __builtin_convertvector((Vec<int32_t>(bits) >> 23) - (is_denormal & 23), Floats);
  const Floats m = Floats((bits & 0x7fffff) + kRootOfHalf) - 1;
  const Floats series = polynomial(m, -0.499999892f, 0.333333083f, -0.250015222f, 0.200030161f, -0.166111463f,
                                   0.141634565f, -0.132088204f, 0.130049271f, -0.078234287f);
  const Floats result = n * float(M_LN2) + (m + m * m * series);
  return x > 0 ? (x < INFINITY ? result : x) : (x == 0 ? splat(-INFINITY) : splat(NAN));
}

inline Floats log_one_plus(Floats x) {
  const Floats sum = 1 + x;
  return log(sum) + (x < 0x1p24f ? (x - (sum - 1)) / sum : Floats{});
}

// 2^x for x up to 0. It is 0 from -126.5 down.
inline Floats two_to(Floats x) {
  const Floats power = at_least(x, splat(-127.f)), rounded = power + kRounder;
  return power_of_two(rounded) * polynomial(power - (rounded - kRounder), 1, 0.693146978f, 0.24022242f,
                                            0.0555073376f, 9.671518e-3f, 1.32647425e-3f);
}

// The chance that a normal variable exceeds t >= 0, within 1e-7. The first series is its binary logarithm.
inline Floats normal_tail(Floats t) {
  return two_to(polynomial(t, -1, -1.15110521f, -0.459208197f, -0.0524961788f, 7.06342091e-3f,
                           -1.36937017e-4f, -1.86179955e-4f, 3.9377628e-5f, -2.83490733e-6f));
}

// Stores f(i) at each vector i before `end`. A series is one long chain of steps, so four go side by side.
template <class F>
inline void store_each(float* to, i64 end, F f) {
  i64 i = 0;
  for (; i + 3 * kWidth < end; i += 4 * kWidth) {
    const Floats results[] = {f(i), f(i + kWidth), f(i + 2 * kWidth), f(i + 3 * kWidth)};
    UNROLL for (int k = 0; k < 4; ++k) store(to + i + k * kWidth, results[k]);
  }
  for (; i < end; i += kWidth) store(to + i, f(i));
}

inline Floats erf(Floats x) {
  const Floats near = x * polynomial(x * x, 1.12837917f, -0.376126258f, 0.112835851f, -0.0268538111f,
                                     5.18832592e-3f, -8.01017702e-4f, 7.85380259e-5f);
  const Floats far = 1 - 2 * normal_tail(magnitude(x) * float(M_SQRT2));
  return x > 1 ? far : x < -1 ? -far : near;
}
