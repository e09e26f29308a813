// What the filters' inner loops need beyond the SIMD layer.
#pragma once

#include "simd/vector.hpp"

#define UNROLLED _Pragma("GCC unroll 16")

namespace filters {

// f(0), ..., f(N - 1). GCC unrolls a loop too late to give registers to the arrays that it indexes.
template <int N, class F>
inline void repeat(F f) {
  [&]<int... I>(std::integer_sequence<int, I...>) { (f(I), ...); }(std::make_integer_sequence<int, N>{});
}

// Rows in memory.
template <class A>
struct Rows {
  A* first;
  i64 pitch;
  Rows from(i64 row, i64 column = 0) const { return {first + row * pitch + column, pitch}; }
};

// Memory to fetch into the cache meanwhile, in step with the targets. It need not exist.
struct Ahead {
  intptr_t source = 0, target = 0;

  template <int Bytes>
  void fetch() {
    for (intptr_t* at : {&source, &target}) {
      if (!*at) continue;
      UNROLLED for (int i = 0; i < Bytes; i += 64) __builtin_prefetch(reinterpret_cast<void*>(*at + i));
      *at += Bytes;
    }
  }
};

template <class V>
inline V multiply_add(V a, V b, V c) {
#if defined(X86_AVX512)
  if constexpr (sizeof(LaneOf<V>) == 4)
    return _mm512_fmadd_ps(a, b, c);
  else
    return _mm512_fmadd_pd(a, b, c);
#elif defined(X86_AVX2)
  if constexpr (sizeof(LaneOf<V>) == 4)
    return _mm256_fmadd_ps(a, b, c);
  else
    return _mm256_fmadd_pd(a, b, c);
#else
  return a * b + c;
#endif
}

template <class A>
inline void store_head(A* to, Vec<A> v, i64 count) {
#if defined(X86_AVX512)
  _mm512_mask_storeu_ps(to, (1 << count * sizeof(A) / 4) - 1, bit_cast<__m512>(v));
#elif defined(X86_AVX2)
  _mm256_maskstore_ps(reinterpret_cast<float*>(to), __m256i(iota<A>() < Int<A>(count)), bit_cast<__m256>(v));
#else
  std::memcpy(to, &v, count * sizeof(A));
#endif
}

// Lanes outside the mask are zero, and their memory is not touched.
template <class A>
inline Vec<A> load_where(Vec<Int<A>> mask, const A* from) {
#if defined(X86_AVX512)
  return bit_cast<Vec<A>>(_mm512_maskz_loadu_ps(_mm512_movepi32_mask(__m512i(mask)), from));
#elif defined(X86_AVX2)
  return bit_cast<Vec<A>>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(mask)));
#else
  A lanes[kLanes<A>];
  for (int i = 0; i < kLanes<A>; ++i) lanes[i] = mask[i] ? from[i] : 0;
  return load<Vec<A>>(lanes);
#endif
}

// Makes the compiler hold a value in a register. It would rather load it again for each use.
template <class V>
inline V held(V value) {
#if defined(X86_AVX512) || defined(X86_AVX2) || defined(X86_SSE2)
  asm("" : "+v"(value));
#endif
  return value;
}

// Makes the compiler step a pointer. It would rather keep every row's offset, and run out of registers.
template <class P>
inline P opaque(P place) {
  asm("" : "+r"(place));
  return place;
}

// The elements from 1 on, given those from 0 on and those from 2 on. No lane leaves its group of 16 bytes.
template <class V>
inline V between(V from0, V from2) {
  constexpr int kSpan = kGroup<LaneOf<V>>;
  return shuffle<decltype([](int i) { return i % kSpan < kSpan / 2 ? i + 1 : kSize<V> + i - 1; })>(from0,
                                                                                                   from2);
}

// Lane i of the result is lane `lanes[i]` of a and b laid end to end.
template <class V, class I>
inline V pick(V a, V b, I lanes) {
#if defined(X86_AVX512)
  if constexpr (sizeof(LaneOf<V>) == 4) return _mm512_permutex2var_ps(a, __m512i(lanes), b);
#endif
  return lanes < kSize<V> ? permute(a, lanes) : permute(b, lanes);
}

}  // namespace filters
