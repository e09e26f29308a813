// The two pieces of Keys' cubic, for distances below 1 and from 1 to 2, in PyTorch's order of operations.
// They cancel to nearly zero, so another order would give other weights.
#pragma once

namespace resampling {

// `fma` and `last` give a * b + c, rounded as PyTorch's compiled kernel rounds it at that step.
template <class V>
inline V cubic_near(V x, V a, auto fma, auto last) {
  return last(fma(a + 2, x, -(a + 3)) * x, x, V{} + 1);
}

template <class V>
inline V cubic_far(V x, V a, auto fma, auto last) {
  return last(fma(fma(a, x, -5 * a), x, 8 * a), x, -4 * a);
}

inline constexpr auto kRoundTwice = [](auto a, auto b, auto c) { return a * b + c; };

}  // namespace resampling
