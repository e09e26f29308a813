// Sums and maxima over a row of floats.
#pragma once

#include "elementwise/functions.hpp"

// Combines term(i, lanes) for all vectors of a row. The lanes past its end count as `neutral`.
template <class Term, class Combine>
inline Floats fold_row(Span row, Floats neutral, Term term, Combine combine) {
  Floats parts[4] = {neutral, neutral, neutral, neutral};
  i64 i = row.begin;
  for (; i + 4 * kWidth <= row.end; i += 4 * kWidth) {
    UNROLL for (int k = 0; k < 4; ++k) parts[k] = combine(parts[k], term(i + k * kWidth, kWidth));
  }
  for (; i < row.end; i += kWidth)
    parts[0] = combine(parts[0], first_lanes(term(i, row.end - i), row.end - i, neutral));
  return combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));
}

template <class Term>
inline double sum_row(i64 count, Term term) {
  constexpr i64 kRun = 128 * kWidth;
  double sum = 0;
  for (i64 i = 0; i < count; i += kRun)
    sum += total(
        fold_row({i, std::min(i + kRun, count)}, Floats{}, term, [](Floats a, Floats b) { return a + b; }));
  return sum;
}

// Passes over NaN.
template <class Term>
inline float largest_in_row(i64 count, Term term) {
  return largest(fold_row({0, count}, splat(-INFINITY), term, at_least));
}
