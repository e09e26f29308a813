// A small SIMD layer over the compiler's vector types. The build chooses the width.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

// The width decides which intrinsics a build uses, even if the user's flags allow wider ones.
#if VECTOR_BYTES == 64 && defined(__AVX512BW__)
#define X86_AVX512
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
#define X86_AVX2
#elif VECTOR_BYTES == 16 && defined(__SSE2__)
#define X86_SSE2
#endif
#ifdef __SSE2__
// GCC 12 warns about the vectors that its own intrinsics leave undefined on purpose.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

// A loop nest that is compiled on its own, with everything that it calls inlined. Its helpers must not be
// always_inline, or GCC leaves the lambdas that they call out of line.
#define KERNEL [[gnu::noinline, gnu::flatten]]

using i64 = int64_t;
using std::bit_cast;

template <class A, int N>
struct VectorOf {
  typedef A Type __attribute__((vector_size(N * sizeof(A))));
};
template <class A>
constexpr int kLanes = VECTOR_BYTES / sizeof(A);
template <class A, int N = kLanes<A>>
using Vec = typename VectorOf<A, N>::Type;
template <class V>
using LaneOf = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
constexpr int kSize = sizeof(V) / sizeof(LaneOf<V>);
// The signed integer as wide as A.
template <class A>
using Int = std::conditional_t<sizeof(A) == 8, int64_t, std::conditional_t<sizeof(A) == 4, int32_t, int16_t>>;
// Shuffles are cheap within a group of 16 bytes, and dearer across groups.
template <class A>
constexpr int kGroup = 16 / sizeof(A);

// Many x86 CPUs divide 32 bits several times faster than 64.
constexpr i64 quotient(i64 a, i64 b) { return (a | b) >> 32 ? a / b : uint32_t(a) / uint32_t(b); }
constexpr i64 ceil_div(i64 a, i64 b) { return quotient(a + b - 1, b); }
constexpr i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

// f(0, 1, ..., N - 1), each as a compile-time constant.
template <int N, class F>
constexpr auto with_indices(F f) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return f(std::integral_constant<int, I>{}...);
  }(std::make_integer_sequence<int, N>{});
}

// f(0), f(1), ..., f(N - 1), unrolled. Cheaper to compile than with_indices, where plain integers will do.
template <int N, class F>
inline void unrolled(F f) {
#pragma GCC unroll 32
  for (int i = 0; i < N; ++i) f(i);
}

template <class V>
inline V load(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
inline void store(void* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

// A kernel that reads a tile and then computes would leave the memory idle half of the time. So while it
// works at one address, it asks the second-level cache for what lies a tile further on.
constexpr i64 kPrefetchBytes = 16 * 1024;
inline void prefetch_ahead(const void* at, i64 bytes = kPrefetchBytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(intptr_t(at) + bytes), 0, 2);
}

template <class A>
inline Vec<A> splat(A value) {
  return with_indices<kLanes<A>>([=](auto... i) { return Vec<A>{(void(i), value)...}; });
}

template <class A>
inline Vec<Int<A>> iota() {
  return with_indices<kLanes<A>>([](auto... i) { return Vec<Int<A>>{Int<A>(i)...}; });
}

// Lane i of the result is lane Pattern{}(i) of a and b laid end to end.
template <class Pattern, class V>
inline V shuffle(V a, V b) {
  return with_indices<kSize<V>>([=](auto... i) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pattern{}(decltype(i)::value)...);
#else
    using I = Int<LaneOf<V>>;
    return __builtin_shuffle(a, b, Vec<I, kSize<V>>{I(Pattern{}(i))...});
#endif
  });
}

template <class V, class I>
inline V permute(V v, I lanes) {
#ifdef __clang__
  return with_indices<kSize<V>>([=](auto... i) { return V{v[lanes[int(i)] & (kSize<V> - 1)]...}; });
#else
  return __builtin_shuffle(v, lanes);
#endif
}

// Within each span of `Span` lanes: the even (or odd) runs of `Run` lanes of a, then those of b.
template <int Lanes, int Span, int Run, int Odd>
struct Unzip {
  constexpr int operator()(int i) const {
    const int from = (i % Span / Run * 2 + Odd) * Run + i % Run;
    return i / Span * Span + from % Span + from / Span * Lanes;
  }
};

// Within each group of 16 bytes: the even (or odd) lanes of a, then those of b.
template <int Odd, class V>
inline V unzip(V a, V b) {
  constexpr int kAll = kSize<V>, kSpan = kGroup<LaneOf<V>>;
  if constexpr (kSpan > 4) {  // No single instruction does it, but even and odd can share this first step.
    using Sort = decltype([](int i) { return i / kSpan * kSpan + i % 4 * 2 + i % kSpan / 4; });
    using Wide = Vec<int64_t>;
    return bit_cast<V>(unzip<Odd>(bit_cast<Wide>(shuffle<Sort>(a, a)), bit_cast<Wide>(shuffle<Sort>(b, b))));
  } else {
    return shuffle<Unzip<kAll, kSpan, 1, Odd>>(a, b);
  }
}

// A vector whose group g is the 16 bytes at address(g).
template <class A, class F>
inline Vec<A> load_groups(F address) {
  [[maybe_unused]] const auto group = [&](int g) { return load<Vec<float, 4>>(address(g)); };
#if defined(X86_AVX512)
  const __m512 low = _mm512_insertf32x4(_mm512_castps128_ps512(group(0)), group(1), 1);
  return bit_cast<Vec<A>>(_mm512_insertf32x4(_mm512_insertf32x4(low, group(2), 2), group(3), 3));
#elif defined(X86_AVX2)
  return bit_cast<Vec<A>>(_mm256_insertf128_ps(_mm256_castps128_ps256(group(0)), group(1), 1));
#else
  Vec<A> v;
  for (int g = 0; g < VECTOR_BYTES / 16; ++g)
    std::memcpy(reinterpret_cast<char*>(&v) + 16 * g, address(g), 16);
  return v;
#endif
}

template <class V>
inline bool any(V mask) {
  const auto words = bit_cast<Vec<uint64_t>>(mask);
  return with_indices<kLanes<uint64_t>>([=](auto... i) { return (words[int(i)] | ...) != 0; });
}

template <class V>
inline i64 sum_lanes(V integers) {
  i64 sum = 0;
  for (int i = 0; i < kSize<V>; ++i) sum += integers[i];
  return sum;
}

// These two do their work in the lanes where a equals b. With AVX-512's masks that is one instruction.
template <class I, class V>
inline V add_where_equal(I a, I b, V sum, V more) {
#if defined(X86_AVX512)
  if constexpr (sizeof(LaneOf<V>) == 4)
    return _mm512_mask_add_ps(sum, _mm512_cmpeq_epi32_mask(__m512i(a), __m512i(b)), sum, more);
#endif
  return sum + (a == b ? more : V{});
}

template <class V, class U>
inline U least_where_equal(V a, V b, U least, U offer) {
#if defined(X86_AVX512)
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return U(_mm512_mask_min_epu32(__m512i(least), _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), __m512i(least),
                                   __m512i(offer)));
  }
#endif
  offer |= U(a != b);
  return offer < least ? offer : least;
}

// The larger of each pair of lanes, and NaN if any operand is. x86's own max gives its second operand when
// either is NaN, so the last operand needs no test, and one comparison tests the two others.
template <class V>
inline V maximum(V a, V b) {
  return a > b ? a : b;
}
template <class V>
inline V maximum(V a, V b, V c) {
  return maximum(maximum(a, b), c);
}

#if defined(X86_AVX512)
#define FLOAT_MAXIMUM(V, s)                                                       \
  inline V maximum(V a, V b) {                                                    \
    return _mm512_mask_max_##s(a, _mm512_cmp_##s##_mask(a, a, _CMP_ORD_Q), a, b); \
  }                                                                               \
  inline V maximum(V a, V b, V c) { return maximum(maximum(a, b), c); }
#elif defined(X86_AVX2)
#define FLOAT_MAXIMUM(V, s)                                                                            \
  inline V maximum(V a, V b) {                                                                         \
    return _mm256_or_##s(_mm256_max_##s(a, b), _mm256_cmp_##s(a, a, _CMP_UNORD_Q));                    \
  }                                                                                                    \
  inline V maximum(V a, V b, V c) {                                                                    \
    return _mm256_or_##s(_mm256_max_##s(_mm256_max_##s(a, b), c), _mm256_cmp_##s(a, b, _CMP_UNORD_Q)); \
  }
#elif defined(X86_SSE2)
#define FLOAT_MAXIMUM(V, s)                                                                    \
  inline V maximum(V a, V b) { return _mm_or_##s(_mm_max_##s(a, b), _mm_cmpunord_##s(a, a)); } \
  inline V maximum(V a, V b, V c) {                                                            \
    return _mm_or_##s(_mm_max_##s(_mm_max_##s(a, b), c), _mm_cmpunord_##s(a, b));              \
  }
#else
#define FLOAT_MAXIMUM(V, s)                                           \
  inline V maximum(V a, V b) { return ((a > b) | (a != a)) ? a : b; } \
  inline V maximum(V a, V b, V c) { return maximum(maximum(a, b), c); }
#endif
FLOAT_MAXIMUM(Vec<float>, ps)
FLOAT_MAXIMUM(Vec<double>, pd)
