// Stores some lanes of a vector side by side.
#pragma once

#include <array>

#include "simd/vector.hpp"

// Stores the 32-bit lanes of `a` and of `b` that `keep` selects, and returns how many those are. It may write
// whole vectors.
template <class A, class B>
inline int store_selected(Vec<int32_t> keep, A* to_a, Vec<A> a, B* to_b, Vec<B> b) {
#if defined(X86_AVX512)
  const __mmask16 bits = _mm512_movepi32_mask(__m512i(keep));
  store(to_a, _mm512_mask_compress_epi32(__m512i(a), bits, __m512i(a)));
  store(to_b, _mm512_mask_compress_epi32(__m512i(b), bits, __m512i(b)));
  return __builtin_popcount(bits);
#elif defined(X86_AVX2)
  static constexpr auto kOrders = [] {  // for each mask, its lanes' numbers in 4 bits each
    std::array<uint32_t, 256> orders{};
    for (int bits = 0; bits < 256; ++bits) {
      for (int lane = 7; lane >= 0; --lane)
        orders[bits] = bits >> lane & 1 ? orders[bits] << 4 | lane : orders[bits];
    }
    return orders;
  }();
  const int bits = _mm256_movemask_ps(__m256(keep));
  const auto order = splat<int32_t>(kOrders[bits]) >> iota<float>() * 4;
  store(to_a, permute(a, order)), store(to_b, permute(b, order));
  return __builtin_popcount(bits);
#else
  int count = 0;
  for (int i = 0; i < kLanes<A>; count -= keep[i++]) to_a[count] = a[i], to_b[count] = b[i];
  return count;
#endif
}
