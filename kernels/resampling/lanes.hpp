// What the resampling kernels add to the SIMD layer.
#pragma once

#include <cmath>

#include "interface.h"
#include "simd/convert.hpp"
#include "simd/parallel.hpp"

namespace resampling {

// a * b + c, for vectors of any width, with one rounding where the CPU has an instruction for that.
template <class V>
inline V multiply_add(V a, V b, V c) {
#if defined(X86_AVX512)
  if constexpr (std::is_same_v<V, Vec<float, 16>>) return _mm512_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Vec<double, 8>>) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(X86_AVX512) || defined(X86_AVX2)
  if constexpr (std::is_same_v<V, Vec<float, 8>>) return _mm256_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Vec<double, 4>>) return _mm256_fmadd_pd(a, b, c);
  if constexpr (std::is_same_v<V, Vec<float, 4>>) return _mm_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Vec<double, 2>>) return _mm_fmadd_pd(a, b, c);
#endif
  return a * b + c;
}

// a * b + c, rounded just as often as PyTorch's kernel rounds it.
template <class V>
inline V multiply_add_as_stock(bool fused, V a, V b, V c) {
  if (!fused) return a * b + c;
#if VECTOR_BYTES == 16
  for (int i = 0; i < kSize<V>; ++i) c[i] = std::fma(a[i], b[i], c[i]);
  return c;
#else
  return multiply_add(a, b, c);
#endif
}

template <class V>
inline V magnitude(V v) {
  using Bits = Vec<Int<LaneOf<V>>>;
  return V(Bits(v) & std::numeric_limits<LaneOf<Bits>>::max());
}

// Both give the bound where either is NaN.
template <class V>
inline V at_least(V v, V bound) {
  return v > bound ? v : bound;
}
template <class V>
inline V at_most(V v, V bound) {
  return v < bound ? v : bound;
}

// To the nearest whole number, ties to even, or else down.
template <bool Down, class V>
inline V rounded(V v) {
  [[maybe_unused]] constexpr bool kNarrow = sizeof(LaneOf<V>) == 4;
#if defined(X86_AVX512)
  if constexpr (kNarrow)
    return _mm512_roundscale_ps(v, _MM_FROUND_NO_EXC | Down);
  else
    return _mm512_roundscale_pd(v, _MM_FROUND_NO_EXC | Down);
#elif defined(X86_AVX2)
  if constexpr (kNarrow)
    return _mm256_round_ps(v, _MM_FROUND_NO_EXC | Down);
  else
    return _mm256_round_pd(v, _MM_FROUND_NO_EXC | Down);
#else
  constexpr LaneOf<V> kNoFraction = kNarrow ? 0x1p23 : 0x1p52;
  const V shift = v < 0 ? V{} - kNoFraction : V{} + kNoFraction;
  const V nearest = magnitude(v) < kNoFraction ? v + shift - shift : v;
  return Down ? (nearest > v ? nearest - 1 : nearest) : nearest;
#endif
}

template <class V, class A>
inline V broadcast(A value) {
  return value - V{};
}

// The first `count` lanes, or all if there are that many. The others are zero.
inline Vec<float> load_some(const float* from, i64 count) {
  if (count >= kLanes<float>) [[likely]]
    return load<Vec<float>>(from);
  return with_indices<kLanes<float>>([=](auto... i) { return Vec<float>{(i < count ? from[i] : 0)...}; });
}

// Stores the first `count` lanes, which are fewer than all.
template <class A, class V>
inline void store_some(A* to, V v, i64 count) {
#if defined(X86_AVX512)
  const unsigned mask = (1 << count) - 1;
  if constexpr (sizeof(A) == 8) return _mm512_mask_storeu_pd(to, mask, __m512d(v));
  if constexpr (sizeof(A) == 4) return _mm512_mask_storeu_ps(to, mask, __m512(v));
  if constexpr (sizeof(A) == 2) return _mm256_mask_storeu_epi16(to, mask, __m256i(v));
#endif
  const char* from = reinterpret_cast<const char*>(&v);
  unrolled<std::bit_width(unsigned(kSize<V>)) - 1>([&](int k) {
    const int n = kSize<V> / 2 >> k;
    if (count & n) std::memcpy(to, from, n * sizeof(A)), to += n, from += n * sizeof(A);
  });
}

// Copies `count` elements into a dense run in the type of the sums.
template <class T>
inline void read_run(const T* from, i64 stride, Real<T>* to, i64 count) {
  using A = Real<T>;
  if (stride == 1 && count >= kLanes<A>)
    return each_vector<kLanes<A>>({0, count}, [=](i64 i) { store(to + i, Cells<T, A>::load(from + i)); });
#pragma GCC unroll 2
  for (i64 i = 0; i < count; ++i) to[i] = to_real(from[i * stride]);
}

// Rounds the first `count` lanes, or all if there are no more, into elements of T.
template <class T, class V>
inline void store_elements(T* to, V v, i64 count) {
  const auto packed = Cells<T, Real<T>>::pack(v);
  if (count >= kSize<V>) [[likely]]
    return store(to, packed);
  store_some(to, bit_cast<Vec<std::conditional_t<sizeof(T) == 2, uint16_t, T>, kSize<V>>>(packed), count);
}

// How many of n terms to add in a row before a fresh partial sum, so that the error grows with about sqrt(n).
inline i64 terms_in_a_row(i64 n) { return n <= 16 ? 16 : i64(2) << std::bit_width(uint64_t(n)) / 2; }

constexpr i64 bytes_of(i64 dtype) {
  return dtype == DNNL_OPS_F64 ? 8 : dtype == DNNL_OPS_F32 ? 4 : dtype <= DNNL_OPS_F16 ? 2 : 1;
}

// Calls f with a value of the float type that `dtype` names.
template <class F>
inline void with_float_type(i64 dtype, F f) {
  if (dtype == DNNL_OPS_F32) return f(float{});
  if (dtype == DNNL_OPS_F64) return f(double{});
  dtype == DNNL_OPS_BF16 ? f(BFloat16{}) : f(Half{});
}

}  // namespace resampling
