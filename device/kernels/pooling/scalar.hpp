// One output at a time, with no scratch memory: for windows too large to tile, and the index of a NaN.
#pragma once

#include <cmath>

#include "axis.hpp"
#include "simd/convert.hpp"

template <class Op, class T>
void pool_one(const Call& call, i64 output) {
  const Axis* axes[] = {&call.depth, &call.height, &call.width};
  Window windows[3];
  double divisor = 1;
  i64 rest = output / call.channels;
  for (int a = 2; a >= 0; rest /= axes[a--]->targets()) {
    windows[a] = axes[a]->window(rest % axes[a]->targets());
    if (Op::kSums && !Op::kMarks) divisor *= axes[a]->divisor(rest % axes[a]->targets());
  }
  const T* plane = static_cast<const T*>(call.source) + rest * call.source_pixels() * call.channels +
                   output % call.channels;
  const auto position = [&](int a, i64 tap) { return windows[a].start + tap * axes[a]->tap_step(); };

  // Last cell first: stock takes the first of equal cells, but the last NaN, and that ends the search.
  double result = Op::kSums ? 0 : -HUGE_VAL;
  i64 found = -1;
  [&] {
    for (i64 d = windows[0].taps - 1; d >= 0; --d) {
      for (i64 h = windows[1].taps - 1; h >= 0; --h) {
        const i64 row = (position(0, d) * call.height.sources() + position(1, h)) * call.width.sources();
        double sum = 0;
        for (i64 w = windows[2].taps - 1; w >= 0; --w) {
          const double cell = to_real(plane[(row + position(2, w)) * call.channels]);
          if constexpr (Op::kSums) {
            sum += Op::kMarks ? cell / call.width.divisor(position(2, w)) : cell;
          } else if (!(cell < result)) {
            result = cell, found = row + position(2, w);
            if (cell != cell) return;
          }
        }
        if constexpr (Op::kSums) {
          result += Op::kMarks
                        ? sum / (call.depth.divisor(position(0, d)) * call.height.divisor(position(1, h)))
                        : sum;
        }
      }
    }
  }();
  if constexpr (Op::kSums) result /= call.divisor ? call.divisor : divisor;
  static_cast<T*>(call.target)[output] = to_cell<T>(Real<T>(result));
  if constexpr (Op::kFindsIndices) {
    if (call.index_bytes == 4) static_cast<int32_t*>(call.indices)[output] = found;
    if (call.index_bytes == 8) static_cast<int64_t*>(call.indices)[output] = found;
  }
}
