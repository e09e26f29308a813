// Small square windows on one channel, along the height and the width at once.
//
// A strip is one vector of output columns. Going down it, each input row is reduced along the width once and
// kept in a register while windows need it. The long loop runs over rows, so narrow planes cost no more.
#pragma once

#include "fold.hpp"
#include "sink.hpp"

template <class Lane>
struct StripTile {
  i64 slices, slice_step, row_step;
  i64 rows;        // of the output, in each slice
  i64 top;         // the first window's first row, which may be padding
  Span real_rows;  // the source starts at the first of these
  i64 padding, width;
  const Lane *row_weights, *column_weights;  // of a weighted sum, from the first real row and column
};

// combine_runs leaves short runs of outputs, ordered by group first. This puts them in order.
template <int Stride, class Item>
inline Item in_order(Item item) {
  if constexpr (Stride == 1) return item;
  using Run = Vec<std::conditional_t<Stride == 2, double, float>>;
  using Order = decltype([](int i) { return i % (VECTOR_BYTES / 16) * Stride + i / (VECTOR_BYTES / 16); });
  return each_part(
      [](auto v) { return bit_cast<decltype(v)>(shuffle<Order>(bit_cast<Run>(v), bit_cast<Run>(v))); }, item);
}

// Tap t of a vector of windows that start `Stride` cells apart, where load(i) reads from cell i on.
template <class Op, int Stride, class F>
inline typename Op::Item strided_tap(F load, int t) {
  if constexpr (Stride == 1) return load(t);
  const auto a = load(t / 2 * 2), b = load(t / 2 * 2 + Op::kWidth);
  return t % 2 ? each_part([](auto x, auto y) { return unzip<1>(x, y); }, a, b)
               : each_part([](auto x, auto y) { return unzip<0>(x, y); }, a, b);
}

// With Edge, some taps lie outside their row, or the row is narrower than a vector.
template <int K, int S, bool Edge, class Op, class T, class Source>
KERNEL void strip(const Source source, const Sink<Op, T>& output, const StripTile<typename Op::Lane>& shape,
                  const i64 column) {
  using Lane = typename Op::Lane;
  using Item = typename Op::Item;
  using Index = Int<Lane>;
  const StripTile tile = shape;
  Sink<Op, T> sink = output;
  const i64 left = column * S - tile.padding;
  const auto lanes = S == 1 ? iota<Lane>() : unzip<0>(iota<Lane>(), iota<Lane>() + Index(Op::kWidth));
  const Index first = -std::min<i64>(left, 0), end = std::min<i64>(tile.width - left, 4 * Op::kWidth);
  const auto divisors = sink.row_divisors ? load<Vec<Lane>>(sink.column_divisors + column) : Vec<Lane>{};
  const i64 last_whole = sink.width < Op::kWidth ? sink.room - Op::kWidth : sink.room;

  constexpr bool kWeighted = Op::kSums && Op::kMarks;

  i64 to = column, line = 0;
  for (i64 slice = 0; slice < tile.slices; ++slice) {
    i64 row = tile.top - tile.real_rows.begin, from = slice * tile.slice_step + row * tile.row_step + left;
    [[maybe_unused]] Vec<Index> origin = splat(Index(tile.top * tile.width + left));
    const auto next_row = [&] {
      Item item = Op::identity();
      if (uint64_t(row) < uint64_t(tile.real_rows.size())) [[likely]] {
        with_indices<S>([&](auto... i) { (source.prefetch(from + i * Op::kWidth), ...); });
        item = reduce<Op, K>([&](int t) {
          const auto cells = lanes + Index(t);
          Item tap = strided_tap<Op, S>([&](i64 i) { return source.load(from + i); }, t);
          if constexpr (Op::kFindsIndices) tap = Op::mark(tap, bit_cast<Vec<Lane>>(cells));
          if constexpr (kWeighted) tap = Op::mark(tap, load<Vec<Lane>>(tile.column_weights + left + t));
          return Edge ? masked<Op>((cells >= first) & (cells < end), tap) : tap;
        });
        if constexpr (Op::kFindsIndices) item = Op::mark(item, bit_cast<Vec<Lane>>(origin));
        if constexpr (kWeighted) item = Op::mark(item, splat(tile.row_weights[row]));
      }
      ++row, from += tile.row_step;
      if constexpr (Op::kFindsIndices) origin += Index(tile.width);
      return item;
    };
    Item window[K];
    with_indices<K - S>([&](auto... i) { ((window[S + i] = next_row()), ...); });
    for (const i64 stop = line + tile.rows; line < stop; ++line, to += sink.pitch) {
      with_indices<K - S>([&](auto... i) { ((window[i] = window[S + i]), ...); });
      with_indices<S>([&](auto... i) { ((window[K - S + i] = next_row()), ...); });
      const Item item = sink.scaled(in_order<S>(reduce<Op, K>([&](int t) { return window[t]; })),
                                    sink.scale(line), [&] { return divisors; });
      __builtin_expect(!Edge || to <= last_whole, 1) ? sink.put(to, item)
                                                     : sink.put_some(to, item, sink.width);
    }
  }
  sink.close();
}

// The tile's rows are whole rows. The source may be read kStripReach cells before its start and after its
// end.
constexpr i64 kStripReach = 2 * VECTOR_BYTES;

template <int K, int S, class Op, class T, class Source>
void strips(Source source, const Sink<Op, T>& sink, const StripTile<typename Op::Lane>& tile) {
  for (i64 next = 0; next < sink.width; next += Op::kWidth) {
    const i64 column = std::max<i64>(std::min(next, sink.width - Op::kWidth), 0),
              left = column * S - tile.padding;
    const bool inside =
        left >= 0 && left + (Op::kWidth - 1) * S + K <= tile.width && sink.width >= Op::kWidth;
    inside ? strip<K, S, false>(source, sink, tile, column) : strip<K, S, true>(source, sink, tile, column);
  }
}
