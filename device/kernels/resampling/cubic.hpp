// The two pieces of Keys' cubic, for distances below 1 and from 1 to 2, in PyTorch's order of operations.
// They cancel to nearly zero, so another order would give other weights.
#pragma once

namespace resampling {

template <class V, class MultiplyAdd>
inline V cubic_near(V x, V a, MultiplyAdd fma) {
  return fma(fma(a + 2, x, -(a + 3)) * x, x, V{} + 1);
}

template <class V, class MultiplyAdd>
inline V cubic_far(V x, V a, MultiplyAdd fma) {
  return fma(fma(fma(a, x, -5 * a), x, 8 * a), x, -4 * a);
}

}  // namespace resampling
