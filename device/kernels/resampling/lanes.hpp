// What the resampling kernels add to the SIMD layer.
#pragma once

#include "interface.h"
#include "simd/convert.hpp"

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

template <class V, class A>
inline V broadcast(A value) {
  return value - V{};
}

// Stores the first `count` lanes, which are fewer than all.
template <class A, class V>
inline void store_some(A* to, V v, i64 count) {
  A lanes[kSize<V>];
  store(lanes, v);
  const A* from = lanes;
#pragma GCC unroll 8
  for (int n = kSize<V> / 2; n; n /= 2)
    if (count & n) std::memcpy(to, from, n * sizeof(A)), to += n, from += n;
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
