// Loads from a different offset for each lane. The CPU's own gathers are slower than these separate loads on
// AMD's cores, and on those of Intel's that have the microcode against Downfall.
#pragma once

#include "lanes.hpp"

namespace resampling {

// A vector whose piece p is the `Bytes` at address(p).
template <class A, int Bytes, class F>
inline Vec<A> load_pieces(F address) {
  if constexpr (Bytes == 16) {
    return load_groups<A>(address);
  } else {
    using Piece = std::conditional_t<Bytes == 8, double, float>;
    return Vec<A>(
        with_indices<kLanes<Piece>>([=](auto... p) { return Vec<Piece>{load<Piece>(address(p))...}; }));
  }
}

// For each of some starts: to[start][k] holds element k of the run at each lane's offset. A run is from one
// lane's width to 16 bytes.
template <int Run, int Starts, class T>
inline void gather_runs(const T* const (&starts)[Starts], const Int<Real<T>>* offsets,
                        Vec<Real<T>> (&to)[Starts][Run]) {
  using A = Real<T>;
  constexpr int kWords = Run * sizeof(T) / sizeof(A), kInGroup = kGroup<A> / kWords;
  Vec<A> words[Starts][kWords];
  unrolled<kWords>([&](int j) {
    unrolled<Starts>([&](int s) {
      words[s][j] = load_pieces<A, Run * sizeof(T)>(
          [&](int p) { return starts[s] + offsets[p / kInGroup * kGroup<A> + j * kInGroup + p % kInGroup]; });
    });
  });
  unrolled<Starts>([&](int s) {
    unrolled<kWords / 2>([&](int) {
      Vec<A> dealt[kWords];
      unrolled<kWords / 2>([&](int j) {
        dealt[j] = unzip<0>(words[s][2 * j], words[s][2 * j + 1]);
        dealt[j + kWords / 2] = unzip<1>(words[s][2 * j], words[s][2 * j + 1]);
      });
      unrolled<kWords>([&](int j) { words[s][j] = dealt[j]; });
    });
    unrolled<Run>([&](int k) {
      if constexpr (kIsShortFloat<T>) {
        const auto both = Vec<uint32_t>(words[s][k / 2]), upper = k % 2 ? both & 0xffff0000 : both << 16;
        const auto halves = upper_halves(upper);
        to[s][k] =
            std::is_same_v<T, Half> ? Cells<T, A>::load(reinterpret_cast<const T*>(&halves)) : Vec<A>(upper);
      } else {
        to[s][k] = words[s][k];
      }
    });
  });
}

// Kept in memory, offsets are loaded one by one, where the compiler would extract each from a register.
template <class I>
inline const LaneOf<I>* lanes_in_memory(const I& vector) {
  auto lanes = reinterpret_cast<const LaneOf<I>*>(&vector);
  asm volatile("" : "+r"(lanes) : "m"(vector));
  return lanes;
}

template <class T>
inline Vec<Real<T>> gather(const T* from, const Int<Real<T>>* offsets) {
  using A = Real<T>;
  if constexpr (kIsShortFloat<T>) {
    using Shorts = Vec<uint16_t, kLanes<A>>;
    const auto bits =
        with_indices<kLanes<A>>([=](auto... i) { return Shorts{uint16_t(from[offsets[i]])...}; });
    return Cells<T, A>::load(reinterpret_cast<const T*>(&bits));
  } else {
    return load_pieces<A, sizeof(A)>([=](int i) { return from + offsets[i]; });
  }
}

}  // namespace resampling
