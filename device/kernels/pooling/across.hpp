// The kernels of the last pass, which reduces rows of scratch memory along the width into the output.
#pragma once

#include "strips.hpp"

template <class Op>
struct Rows : ScratchRows<Op> {
  i64 pitch;
};

// Stride 1, with any number of channels: each tap is the row itself, shifted. K is 0 for any `count`.
template <int K, class Op, class T>
KERNEL void shifted_taps(const Rows<Op> rows, const Sink<Op, T>& sink, const i64* shifts, i64 count) {
  if constexpr (K == 0) {
    sink.write_vectors([=](i64 row, i64 i) {
      return reduce<Op>(count, [&](i64 t) { return rows.load(row * rows.pitch + i + shifts[t]); });
    });
  } else {
    i64 held[K];
    std::copy_n(shifts, K, held);
    sink.write_vectors([&](i64 row, i64 i) {
      return reduce<Op, K>([&](int t) { return rows.load(row * rows.pitch + i + held[t]); });
    });
  }
}

// One channel, with a stride of 2. K is 0 for any `count`.
template <int K, class Op, class T>
KERNEL void unzipped_taps(const Rows<Op> rows, const Sink<Op, T>& sink, i64 count) {
  sink.write_vectors([=](i64 row, i64 i) {
    const auto at = [&](i64 cell) { return rows.load(row * rows.pitch + i * 2 + cell); };
    if constexpr (K == 0) {
      return in_order<2>(reduce<Op>(
          count, [&](i64 t) { return strided_tap<Op, 2>([&](i64 cell) { return at(cell + t); }, 0); }));
    } else {
      return in_order<2>(reduce<Op, K>([&](int t) { return strided_tap<Op, 2>(at, t); }));
    }
  });
}

// The windows of a row, listed for the kernels below. Each says what it keeps in `lanes`.
template <class Op>
struct WindowTable {
  const int32_t* starts;
  const int32_t* taps;
  const Int<typename Op::Lane>* lanes;
  i64 most_taps;
};

// One channel, any windows: each window is read 16 bytes at a time into a group of its own. For output i,
// `lanes` holds the window's length less each lane's place in the group, where that group is loaded.
template <bool Short, class Op, class T>
KERNEL void grouped_taps(const Rows<Op> rows, const Sink<Op, T>& sink, const WindowTable<Op> table) {
  using Lane = typename Op::Lane;
  constexpr int kSpan = kGroup<Lane>;
  const i64 chunks = ceil_div(table.most_taps, kSpan);
  sink.write_vectors([=](i64 row, i64 i) {
    return combine_runs<Op, kSpan>([&](int j) {
      const auto left = load<Vec<Int<Lane>>>(table.lanes + i * kSpan + j * Op::kWidth);
      const auto chunk = [&](i64 c) {
        const Lane* first = rows.lanes + row * rows.pitch + c * kSpan;
        const auto part = [&](int p) {
          return load_groups<Lane>(
              [&](int g) { return first + p * rows.twin + table.starts[i + g * kSpan + j]; });
        };
        const auto item = with_indices<Op::kParts>([&](auto... p) { return typename Op::Item{part(p)...}; });
        return masked<Op>(left > Int<Lane>(c * kSpan), item);
      };
      if constexpr (Short) return chunk(0);
      return reduce<Op>(chunks, chunk);
    });
  });
}

// Few channels, more outputs than cells: a vector's windows all start within one vector of the row. For each
// vector, `lanes` holds their starts from the first one's, then their lengths. K is 0 for any length.
template <int K, class Op, class T>
KERNEL void spread_taps(const Rows<Op> rows, const Sink<Op, T>& sink, const WindowTable<Op> table,
                        i64 channels) {
  using Lanes = Vec<Int<typename Op::Lane>>;
  sink.write_vectors([=](i64 row, i64 i) {
    const auto starts = load<Lanes>(table.lanes + 2 * i),
               taps = load<Lanes>(table.lanes + 2 * i + Op::kWidth);
    const auto tap = [&](i64 t) {
      const auto cells = rows.load(row * rows.pitch + table.starts[i] + t * channels);
      return masked<Op>(taps > LaneOf<Lanes>(t),
                        each_part([&](auto v) { return permute(v, starts); }, cells));
    };
    if constexpr (K == 0) {
      return reduce<Op>(table.most_taps, tap);
    } else {
      return reduce<Op, K>(tap);
    }
  });
}

// Any windows, with channels so few that each group of 16 bytes takes a pixel. `lanes` holds each window's
// length, once for each lane of its group.
template <class Op, class T>
KERNEL void packed_taps(const Rows<Op> rows, const Sink<Op, T>& sink, const WindowTable<Op> table,
                        i64 channels, i64 tap_step) {
  constexpr int kSpan = kGroup<float>, kPixels = Op::kWidth / kSpan;
  Vec<int32_t> close_up;
  for (int lane = 0; lane < Op::kWidth; ++lane)
    close_up[lane] = lane / int(channels) * kSpan + lane % int(channels);
  sink.write([=, cells = sink.width](i64 row, auto put) {
    for (i64 pixel = 0, to = 0; to < cells; pixel += kPixels, to += kPixels * channels) {
      const auto taps = load<Vec<int32_t>>(table.lanes + pixel * kSpan);
      const float* first[kPixels];
      with_indices<kPixels>(
          [&](auto... g) { ((first[g] = rows.lanes + row * rows.pitch + table.starts[pixel + g]), ...); });
      const auto item = reduce<Op>(table.most_taps, [&](i64 t) {
        const auto part = [&](int p) {
          return load_groups<float>([&](int g) { return first[g] + p * rows.twin + t * tap_step; });
        };
        return masked<Op>(taps > int32_t(t),
                          with_indices<Op::kParts>([&](auto... p) { return typename Op::Item{part(p)...}; }));
      });
      put(to, each_part([&](auto v) { return permute(v, close_up); }, item));
    }
  });
}

// Any windows, a pixel at a time, with its channels in the lanes.
template <class Op, class T>
KERNEL void pixel_taps(const Rows<Op> rows, const Sink<Op, T>& sink, const WindowTable<Op> table,
                       i64 channels, i64 tap_step) {
  sink.write([=, cells = sink.width](i64 row, auto put) {
    for (i64 pixel = 0, to = 0; to < cells; ++pixel, to += channels) {
      const i64 from = row * rows.pitch + table.starts[pixel], taps = table.taps[pixel];
      const auto each_vector = [&](auto reduce_taps) {
        for (i64 c = 0; c < channels; c += Op::kWidth) {
          put(to + c, reduce_taps([&](i64 t) { return rows.load(from + t * tap_step + c); }));
        }
      };
      if (kTuned<Op, T> && taps >= 1 && taps <= 4) {
        with_constant<4>(taps, [&](auto k) { each_vector([&](auto tap) { return reduce<Op, k>(tap); }); });
      } else {
        each_vector([&](auto tap) { return reduce<Op>(taps, tap); });
      }
    }
  });
}
