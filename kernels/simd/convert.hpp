// Storage types, and their conversion to and from the lanes that a kernel computes in.
#pragma once

#include <limits>

#include "simd/vector.hpp"

enum class BFloat16 : uint16_t {};
enum class Half : uint16_t {};

template <class T>
constexpr bool kIsShortFloat = std::is_enum_v<T>;
// The type that sums of T are taken in.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Loads unsigned integers into lanes of twice their width.
template <class Wide, class Narrow>
inline Vec<Wide> load_widened(const void* from) {
  const auto narrow = load<Vec<Narrow, kLanes<Wide>>>(from);
#if defined(X86_AVX512)
  if constexpr (sizeof(Narrow) == 2) return Vec<Wide>(_mm512_cvtepu16_epi32(__m256i(narrow)));
  if constexpr (sizeof(Narrow) == 1) return Vec<Wide>(_mm512_cvtepu8_epi16(__m256i(narrow)));
#elif defined(X86_AVX2)
  if constexpr (sizeof(Narrow) == 2) return Vec<Wide>(_mm256_cvtepu16_epi32(__m128i(narrow)));
  if constexpr (sizeof(Narrow) == 1) return Vec<Wide>(_mm256_cvtepu8_epi16(__m128i(narrow)));
#endif
  return __builtin_convertvector(narrow, Vec<Wide>);
}

// Stores 32-bit lanes as 64-bit integers.
inline void store_widened(void* to, Vec<int32_t> v) {
  char* const bytes = static_cast<char*>(to);
#if defined(X86_AVX512)
  store(bytes, _mm512_cvtepi32_epi64(_mm512_castsi512_si256(__m512i(v))));
  store(bytes + VECTOR_BYTES, _mm512_cvtepi32_epi64(_mm512_extracti64x4_epi64(__m512i(v), 1)));
#elif defined(X86_AVX2)
  store(bytes, _mm256_cvtepi32_epi64(_mm256_castsi256_si128(__m256i(v))));
  store(bytes + VECTOR_BYTES, _mm256_cvtepi32_epi64(_mm256_extracti128_si256(__m256i(v), 1)));
#else
  store(bytes, __builtin_convertvector(v, Vec<int64_t, kLanes<int32_t>>));
#endif
}

// Loads indices of either width into lanes as wide as A.
template <class A, class I>
inline Vec<Int<A>> load_indices(const I* from) {
  using Lanes = Vec<Int<A>>;
  if constexpr (sizeof(I) > sizeof(A)) {
    return shuffle<Unzip<kLanes<A>, kLanes<A>, 1, 0>>(load<Lanes>(from), load<Lanes>(from + kLanes<I>));
  } else {
    return __builtin_convertvector(load<Vec<I, kLanes<A>>>(from), Lanes);
  }
}

// The upper halves of 32-bit lanes.
inline Vec<uint16_t, kLanes<float>> upper_halves(Vec<uint32_t> v) {
#if defined(X86_AVX2)
  const __m256i halves = __m256i(v >> 16);
  return Vec<uint16_t, 8>(
      _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
#else
  return __builtin_convertvector(v >> 16, Vec<uint16_t, kLanes<float>>);
#endif
}

// These three take one number or a vector of them: U holds the bits of F.

// Rounds to nearest even, into the upper half. A NaN survives, as its lower half is zero in our sums.
template <class U>
inline U round_to_bfloat16(U bits) {
  return bits + 0x7fff + ((bits >> 16) & 1);
}

template <class F, class U>
inline F half_to_float(U half) {
  constexpr uint32_t kRebias = 112 << 23;
  const U exponent = half & 0x7c00, normal = ((half & 0x7fff) << 13) + kRebias;
  const U subnormal = bit_cast<U>(bit_cast<F>(normal + (1 << 23)) - 0x1p-14f);
  const U magnitude = exponent == 0 ? subnormal : exponent == 0x7c00 ? normal + kRebias : normal;
  return bit_cast<F>(magnitude | (half & 0x8000) << 16);
}

template <class U, class F>
inline U float_to_half(F value) {
  const U bits = bit_cast<U>(value), magnitude = bits & 0x7fffffff, infinity = U{} + 0x7c00;
  const U normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const U subnormal = bit_cast<U>(bit_cast<F>(magnitude) + 0.5f) - 0x3f000000;  // the addition rounds
  const U special = magnitude > 0x7f800000 ? infinity + 0x200 : infinity;
  return (magnitude >= 143 << 23 ? special : magnitude < 113 << 23 ? subnormal : normal) | (bits >> 31) << 15;
}

template <class T>
inline Real<T> to_real(T cell) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return bit_cast<float>(uint32_t(cell) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
#ifdef __F16C__
    return _cvtsh_ss(uint16_t(cell));
#else
    return half_to_float<float>(uint32_t(cell));
#endif
  } else {
    return cell;
  }
}

// Only a maximum is ever stored as an integer, and -inf then stands for a window with no cell.
template <class T>
inline T to_cell(Real<T> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return T(round_to_bfloat16(bit_cast<uint32_t>(value)) >> 16);
  } else if constexpr (std::is_same_v<T, Half>) {
    return T(float_to_half<uint32_t>(value));
  } else if constexpr (std::is_integral_v<T>) {
    return T(std::max<float>(value, std::numeric_limits<T>::min()));
  } else {
    return value;
  }
}

// Cells<T, A>::load(const T*) gives a vector of A, and ::pack turns one back into that many cells of T.
template <class T, class A>
struct Cells {
  static Vec<A> load(const T* from) { return ::load<Vec<A>>(from); }
  static Vec<A> pack(Vec<A> v) { return v; }
};

template <>
struct Cells<BFloat16, float> {
  static Vec<float> load(const BFloat16* from) {
    return bit_cast<Vec<float>>(load_widened<uint32_t, uint16_t>(from) << 16);
  }
  static auto pack(Vec<float> v) { return upper_halves(round_to_bfloat16(bit_cast<Vec<uint32_t>>(v))); }
};

template <>
struct Cells<Half, float> {
#if defined(X86_AVX512)
  static Vec<float> load(const Half* from) { return _mm512_cvtph_ps(::load<__m256i>(from)); }
  static auto pack(Vec<float> v) { return _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
#elif defined(X86_AVX2)
  static Vec<float> load(const Half* from) { return _mm256_cvtph_ps(::load<__m128i>(from)); }
  static auto pack(Vec<float> v) { return _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
#else
  static Vec<float> load(const Half* from) {
    return half_to_float<Vec<float>>(load_widened<uint32_t, uint16_t>(from));
  }
  static auto pack(Vec<float> v) { return upper_halves(float_to_half<Vec<uint32_t>>(v) << 16); }
#endif
};

template <std::integral T>
struct Cells<T, float> {
  using Bytes = Vec<T, kLanes<float>>;
  using Shorts = Vec<int16_t, kLanes<float>>;  // Compilers vectorise these conversions only a step at a time.
  static Vec<float> load(const T* from) {
    const Shorts shorts = __builtin_convertvector(::load<Bytes>(from), Shorts);
    return __builtin_convertvector(__builtin_convertvector(shorts, Vec<int32_t>), Vec<float>);
  }
  static Bytes pack(Vec<float> v) {
    const Vec<float> least = splat<float>(std::numeric_limits<T>::min());
    const auto whole = __builtin_convertvector(v > least ? v : least, Vec<int32_t>);
    return __builtin_convertvector(__builtin_convertvector(whole, Shorts), Bytes);
  }
};

// A maximum of short cells is taken on 16-bit keys that sort as the cells do, with the least cell at
// INT16_MIN. That gives twice the lanes of float, and NaN, which sorts last, costs nothing.
inline Vec<uint16_t> flip_negatives(Vec<uint16_t> bits) {
  return bits ^ (Vec<uint16_t>(Vec<int16_t>(bits) >> 15) >> 1);
}
// The negative NaNs lie below -inf. Subtracting their count wraps them round to the top.
constexpr uint16_t negative_nans(bool half) { return half ? 0x3ff : 0x7f; }
inline Vec<uint16_t> unkey_short_floats(Vec<int16_t> keys, bool half) {
  return flip_negatives(Vec<uint16_t>(keys) + negative_nans(half));
}
inline auto unkey_bytes(Vec<int16_t> keys, bool is_signed) {
  return __builtin_convertvector(Vec<uint16_t>(keys) ^ uint16_t(is_signed << 7),
                                 Vec<uint8_t, kLanes<int16_t>>);
}

template <class T>
  requires kIsShortFloat<T>
struct Cells<T, int16_t> {
  static constexpr bool kHalf = std::is_same_v<T, Half>;
  static Vec<int16_t> load(const T* from) {
    return Vec<int16_t>(flip_negatives(::load<Vec<uint16_t>>(from)) - negative_nans(kHalf));
  }
  static auto pack(Vec<int16_t> keys) { return unkey_short_floats(keys, kHalf); }
};

template <std::integral T>
  requires(sizeof(T) == 1)
struct Cells<T, int16_t> {
  static constexpr uint16_t kSign = std::is_signed_v<T> ? 0x80 : 0;
  static Vec<int16_t> load(const T* from) {
    return Vec<int16_t>(load_widened<uint16_t, uint8_t>(from) ^ uint16_t(0x8000 | kSign));
  }
  static auto pack(Vec<int16_t> keys) { return unkey_bytes(keys, std::is_signed_v<T>); }
};

// For the last cells of a tensor, where a whole vector would reach past its end.
template <class A, class T>
[[gnu::noinline, gnu::cold]] Vec<A> load_some(const T* from, i64 count) {
  T cells[kLanes<A>] = {};
  for (i64 i = 0; i < count; ++i) cells[i] = from[i];
  return Cells<T, A>::load(cells);
}

// Rounds `count` sums into cells, a vector at a time where there are enough.
template <class T>
inline void store_reals(T* to, const Real<T>* from, i64 count) {
  using A = Real<T>;
  if (count < kLanes<A>) {
    for (i64 i = 0; i < count; ++i) to[i] = to_cell<T>(from[i]);
    return;
  }
  for (i64 next = 0; next < count; next += kLanes<A>) {
    const i64 i = std::min(next, count - kLanes<A>);
    store(to + i, Cells<T, A>::pack(load<Vec<A>>(from + i)));
  }
}
