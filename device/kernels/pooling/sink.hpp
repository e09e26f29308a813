// Turns finished items into output cells: the division of an average, the indices of a maximum.
#pragma once

#include <cmath>

#include "axis.hpp"
#include "reductions.hpp"
#include "simd/convert.hpp"

// Some rows of the output. A row's last vector may spill into what is written next, which makes narrow rows
// as cheap as whole vectors. A kernel works on its own copy, which can then stay in registers.
template <class Op, class T>
struct Sink {
  using Lane = typename Op::Lane;
  using Item = typename Op::Item;

  T* values;
  char* indices;
  int index_bytes;
  i64 rows = 1, width = 0, pitch = 0;
  i64 room = 0;  // how many cells from `values` on belong to this task, if its rows are adjacent
  // An average is multiplied by `factor`, unless there are divisors: then it is divided by their product.
  Lane factor = 1;
  const Lane* row_divisors = nullptr;
  const Lane* column_divisors = nullptr;
  bool* saw_nan;
  Vec<Int<Lane>> nans = {};

  // Multiplying is cheaper, and will do if the reciprocal is so close that every exact quotient stays exact.
  // Otherwise the mean of ones could miss 1.
  static bool divides(const Call& call) {
    return Op::kSums && !call.width.transposed() && (!call.divisor || divides_by(Lane(call.divisor)));
  }
  static bool divides_by(Lane divisor) {
    return std::abs(std::fma(1 / divisor, divisor, Lane(-1))) >= std::numeric_limits<Lane>::epsilon() / 4;
  }

  Sink(const Call& call, bool* saw_nan)
      : values(static_cast<T*>(call.target)),
        indices(static_cast<char*>(call.indices)),
        index_bytes(call.index_bytes),
        saw_nan(saw_nan) {
    if (Op::kSums && call.divisor) factor = 1 / Lane(call.divisor);
  }

  void skip(i64 cells) {
    values += cells, room -= cells;
    if constexpr (Op::kFindsIndices) indices += cells * index_bytes;
  }

  Vec<Lane> scale(i64 row) const { return splat(row_divisors ? row_divisors[row] : factor); }

  // `divisors` gives the column divisors, and is called only if there are any.
  template <class F>
  Item scaled(Item item, Vec<Lane> scale, F divisors) const {
    if constexpr (Op::kSums)
      item.part[0] = row_divisors ? item.part[0] / (scale * divisors()) : item.part[0] * scale;
    return item;
  }

  void put(i64 at, Item item) {
    if constexpr (Op::kFindsIndices) nans |= item.part[0] != item.part[0];
    prefetch_ahead(values + at, kPrefetchBytes / 2);
    if constexpr (Op::kFindsIndices) prefetch_ahead(index_at(at), kPrefetchBytes / 2);
    put_at(values + at, index_at(at), index_bytes, item);
  }

  void put_some(i64 at, Item item, i64 count) {
    if constexpr (Op::kFindsIndices) nans |= item.part[0] != item.part[0];
    put_some_at(values + at, index_at(at), index_bytes, item, count);
  }

  // A kernel calls this when it is done with its copy.
  void close() const {
    if constexpr (Op::kFindsIndices) *saw_nan |= any(nans);
  }

  // Calls write_row(row, put) for each row in order. put(i, item) writes a vector at cell i of that row.
  template <class F>
  void write(F write_row) const {
    Sink s = *this;
    for (i64 row = 0, start = 0; row < s.rows; ++row, start += s.pitch) {
      const i64 last_whole = std::max(s.room - start, s.width) - Op::kWidth;
      const Vec<Lane> scale = s.scale(row);
      write_row(row, [&](i64 i, Item item) {
        item = s.scaled(item, scale, [&] { return load<Vec<Lane>>(s.column_divisors + i); });
        __builtin_expect(i <= last_whole, 1) ? s.put(start + i, item)
                                             : s.put_some(start + i, item, s.width - i);
      });
    }
    s.close();
  }

  // The same, where compute(row, i) gives the vector at cell i.
  template <class F>
  void write_vectors(F compute) const {
    write([&, cells = width](i64 row, auto put) {
      i64 i = 0;
      do put(i, compute(row, i));
      while ((i += Op::kWidth) < cells);
    });
  }

 private:
  char* index_at(i64 at) const { return Op::kFindsIndices ? indices + at * index_bytes : nullptr; }

  static void put_at(T* value, char* index, int index_bytes, Item item) {
    if constexpr (!Op::kSums && std::is_same_v<Lane, float> &&
                  std::is_same_v<T, BFloat16>) {  // Rounding would turn some NaNs into 0.
      store(value, upper_halves(bit_cast<Vec<uint32_t>>(item.part[0])));
    } else {
      store(value, Cells<T, Lane>::pack(item.part[0]));
    }
    if constexpr (Op::kFindsIndices) {
      const auto raw = bit_cast<Vec<Int<Lane>>>(item.part[1]), none = splat<Int<Lane>>(-1);
      const auto found = raw > none ? raw : none;
      if (__builtin_expect(index_bytes == sizeof(Lane), 1)) {
        store(index, found);
      } else if constexpr (sizeof(Lane) == 8) {
        store(index, __builtin_convertvector(found, Vec<int32_t, Op::kWidth>));
      } else {
        store_widened(index, found);
      }
    }
  }

  [[gnu::noinline, gnu::cold]] static void put_some_at(T* value, char* index, int index_bytes, Item item,
                                                       i64 count) {
    T values[Op::kWidth];
    char indices[Op::kWidth * 8];
    put_at(values, indices, index_bytes, item);
    std::memcpy(value, values, count * sizeof(T));
    if constexpr (Op::kFindsIndices) std::memcpy(index, indices, count * index_bytes);
  }
};
