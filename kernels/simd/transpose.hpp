// Transposes a square of floats that is held in vectors.
#pragma once

#include "simd/vector.hpp"

// In each set of `Count` rows that lie `Apart`, the even runs of each pair go first and the odd ones last.
template <int Count, int Apart, int All>
inline void deal_rows(Vec<float> (&rows)[All]) {
  constexpr int kSpan = Apart == 1 ? kGroup<float> : All;
  Vec<float> dealt[All];
  unrolled<All>([&](int row) {
    const int place = row / Apart % Count, pair = row + (place % (Count / 2) * 2 - place) * Apart;
    dealt[row] = place < Count / 2 ? shuffle<Unzip<All, kSpan, Apart, 0>>(rows[pair], rows[pair + Apart])
                                   : shuffle<Unzip<All, kSpan, Apart, 1>>(rows[pair], rows[pair + Apart]);
  });
  unrolled<All>([&](int row) { rows[row] = dealt[row]; });
}

template <int All>
inline void transpose(Vec<float> (&rows)[All]) {
  constexpr int kSpan = kGroup<float>;
  deal_rows<kSpan, 1>(rows), deal_rows<kSpan, 1>(rows);
  if constexpr (All >= 2 * kSpan) deal_rows<All / kSpan, kSpan>(rows);
  if constexpr (All >= 4 * kSpan) deal_rows<All / kSpan, kSpan>(rows);
}
