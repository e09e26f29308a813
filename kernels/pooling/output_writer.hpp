// Turns finished items into output elements: the division of an average, the dtype, the indices of a maximum.
#pragma once

#include "reductions.hpp"

namespace pooling {

// Some rows of the output. A row's last vector may spill into what is written next, which makes narrow rows
// as cheap as whole vectors.
struct Output {
  Output(const Call& call, char* values, char* indices) : call(&call), values(values), indices(indices) {}
  explicit Output(const Call& call)
      : Output(call, static_cast<char*>(call.target), static_cast<char*>(call.indices)) {
    if (call.sums()) call.divisor ? divide_by(call.divisor) : void(divides = !call.backward);
  }

  void divide_by(i64 divisor);
  void skip(i64 elements) {
    values += elements * element_bytes(call->dtype), room -= elements;
    if (indices) indices += elements * call->index_bytes;
  }

  const Call* call;
  char *values, *indices;
  i64 rows = 1, width = 0, pitch = 0;
  i64 room = 0;  // how many elements from `values` on belong to this task, if its rows are adjacent
  // An average is multiplied or divided by `scale`. With tables, it is divided by the product of their
  // entries.
  bool divides = false;
  double scale = 1;
  LanePointer row_divisors, column_divisors;
};

// Stores the first `count` lanes of a vector, in any dtype. Indices have the lanes' size.
void store_some(const Call& call, char* value, char* index, Vec<float> values, Vec<float> indices, i64 count,
                i64 lane_bytes);

// A kernel's own copy of an Output, which can stay in registers. T is the storage type, or void for a kernel
// that serves them all: a branch that always goes one way costs less than compiling it for each.
template <class Op, class T = void>
struct Writer {
  using Lane = typename Op::Lane;
  using Item = typename Op::Item;

  const Call& call;
  char *const values, *const indices;
  const i64 dtype, index_bytes, rows, width, pitch, room;
  const bool divides;
  const Lane factor;
  const Lane *const row_divisors, *const column_divisors;
  Vec<Int<Lane>> nans = {};

  explicit Writer(const Output& o)
      : call(*o.call),
        values(o.values),
        indices(o.indices),
        dtype(call.dtype),
        index_bytes(call.index_bytes),
        rows(o.rows),
        width(o.width),
        pitch(o.pitch),
        room(o.room),
        divides(o.divides),
        factor(o.scale),
        row_divisors(o.row_divisors.as<Lane>()),
        column_divisors(o.column_divisors.as<Lane>()) {}

  Vec<Lane> scale(i64 row) const { return splat(Op::kSums && row_divisors ? row_divisors[row] : factor); }

  Item scaled(Item item, Vec<Lane> scale, i64 column = 0) const {
    if constexpr (Op::kSums) {
      if (!divides) [[likely]]
        return {item.part[0] * scale};
      return {item.part[0] / (column_divisors ? scale * load<Vec<Lane>>(column_divisors + column) : scale)};
    }
    return item;
  }

  void put(i64 at, Item item) {
    if constexpr (!std::is_void_v<T>) {
      put_as<T>(at, item.part[0]);
    } else if constexpr (sizeof(Lane) == 8) {
      put_as<double>(at, item.part[0]);
    } else if constexpr (sizeof(Lane) == 2) {
      if (dtype < DNNL_OPS_U8) {
        put_bits<2>(at, unkey_short_floats(item.part[0], dtype == DNNL_OPS_F16));
      } else {
        put_bits<1>(at, unkey_bytes(item.part[0], dtype == DNNL_OPS_I8));
      }
    } else if (dtype == DNNL_OPS_F32) [[likely]] {
      put_as<float>(at, item.part[0]);
    } else if (dtype == DNNL_OPS_BF16) {
      put_as<BFloat16>(at, item.part[0]);
    } else if (!Op::kFindsIndices || dtype == DNNL_OPS_F16) {
      put_as<Half>(at, item.part[0]);
    } else if constexpr (Op::kFindsIndices) {
      dtype == DNNL_OPS_U8 ? put_as<uint8_t>(at, item.part[0]) : put_as<int8_t>(at, item.part[0]);
    }
    if constexpr (Op::kFindsIndices) {
      nans |= item.part[0] != item.part[0];
      const auto raw = bit_cast<Vec<Int<Lane>>>(item.part[1]), none = splat<Int<Lane>>(-1);
      const auto found = raw > none ? raw : none;
      char* const index = indices + at * index_bytes;
      prefetch_ahead(index, kPrefetchBytes / 2);
      if (index_bytes == sizeof(Lane)) [[likely]] {
        store(index, found);
      } else if constexpr (sizeof(Lane) == 8) {
        store(index, __builtin_convertvector(found, Vec<int32_t, Op::kWidth>));
      } else {
        store_widened(index, found);
      }
    }
  }

  // A whole vector if it starts at `last_whole` or before, and otherwise `count` elements.
  void put(i64 at, Item item, i64 last_whole, i64 count) {
    if (at <= last_whole) [[likely]]
      return put(at, item);
    store_some(call, values + at * element_bytes(dtype),
               Op::kFindsIndices ? indices + at * index_bytes : nullptr, bit_cast<Vec<float>>(item.part[0]),
               bit_cast<Vec<float>>(item.part[Op::kParts - 1]), count, sizeof(Lane));
  }

  // A kernel whose indices of NaNs may be wrong calls this when it is done.
  void close() const {
    if constexpr (Op::kFindsIndices) {
      if (any(nans)) call.needs_mending = true;
    }
  }

  // Calls write_row(row, put) for each row in order. put(i, item) writes a vector at element i of that row.
  template <class F>
  void write(F write_row) {
    for (i64 row = 0, start = 0; row < rows; ++row, start += pitch) {
      const i64 last_whole = std::max(room, start + width) - Op::kWidth;
      const Vec<Lane> row_scale = scale(row);
      write_row(row,
                [&](i64 i, Item item) { put(start + i, scaled(item, row_scale, i), last_whole, width - i); });
    }
    close();
  }

  // The same, where compute(row, i) gives the vector at element i.
  template <class F>
  void write_vectors(F compute) {
    write([&](i64 row, auto put) {
      i64 i = 0;
      do put(i, compute(row, i));
      while ((i += Op::kWidth) < width);
    });
  }

 private:
  template <int Bytes, class V>
  void put_bits(i64 at, V bits) const {
    prefetch_ahead(values + at * Bytes, kPrefetchBytes / 2);
    store(values + at * Bytes, bits);
  }

  template <class U>
  void put_as(i64 at, Vec<Lane> lanes) const {
    if constexpr (!Op::kSums && std::is_same_v<Lane, float> && std::is_same_v<U, BFloat16>) {
      put_bits<2>(at, upper_halves(bit_cast<Vec<uint32_t>>(lanes)));  // Rounding would turn some NaNs into 0.
    } else {
      put_bits<sizeof(U)>(at, Cells<U, Lane>::pack(lanes));
    }
  }
};

}  // namespace pooling
