// Walks the rows of several strided tensors together.
#pragma once

#include <array>

#include "simd/parallel.hpp"

// The offsets of one row after another, where `sizes` and `strides` are those of the `Rank` outer dimensions.
template <int Rank, int Tensors>
class Walk {
 public:
  Walk(const i64* sizes, std::array<const i64*, Tensors> strides, i64 row)
      : sizes_(sizes), strides_(strides) {
    for (int d = Rank - 1; row; row /= sizes[d--]) move(d, row % sizes[d]);
  }
  static i64 rows(const i64* sizes) {
    i64 count = 1;
    for (int d = 0; d < Rank; ++d) count *= sizes[d];
    return count;
  }
  i64 operator[](int tensor) const { return offsets_[tensor]; }
  void advance() {
    for (int d = Rank - 1; d >= 0; --d) {
      if (index_[d] + 1 < sizes_[d]) return move(d, 1);
      move(d, -index_[d]);
    }
  }

 private:
  void move(int d, i64 by) {
    index_[d] += by;
    for (int t = 0; t < Tensors; ++t) offsets_[t] += by * strides_[t][d];
  }
  const i64* sizes_;
  std::array<const i64*, Tensors> strides_;
  i64 index_[Rank] = {}, offsets_[Tensors] = {};
};
