// One kernel goes down strips of columns. Another goes along the rows, if those are long and the stride is 2.
#include "window3x3.hpp"

#include "kernels.hpp"

namespace pooling {

namespace {

// A strip is one vector of output columns. Going down it, each input row is reduced along the width once and
// kept in a register while windows need it. The long loop runs over rows, so narrow planes cost no more.
// With Edge, some taps lie outside their row, or the row is narrower than a vector.
template <int S, bool Edge, bool HasIndices, class Op>
KERNEL void strip(const Window3x3Job& what, const Output& output, const i64 column) {
  using Lane = typename Op::Lane;
  using Item = typename Op::Item;
  using Index = Int<Lane>;
  const Window3x3Job job = what;
  Writer<Op> writer(output);
  const i64 left = column * S - job.padding;
  const auto lanes = S == 1 ? iota<Lane>() : unzip<0>(iota<Lane>(), iota<Lane>() + Index(Op::kWidth));
  const Index first = -std::min<i64>(left, 0), end = std::min<i64>(job.width - left, 4 * Op::kWidth);
  const i64 last_whole = writer.width < Op::kWidth ? writer.room - Op::kWidth : writer.room;

  i64 to = column, line = 0;
  for (i64 slice = 0; slice < job.slices; ++slice) {
    i64 row = job.top - job.real_rows.begin, from = slice * job.slice_step + row * job.row_step + left;
    [[maybe_unused]] Vec<Index> origin = splat(Index(job.top * job.width + left));
    const auto elements = [&](i64 i) {
      const Lane* const at = job.source.as<Lane>() + from + i;
      return HasIndices ? Op::load(at, job.twin) : Op::lift(load<Vec<Lane>>(at));
    };
    const auto next_row = [&] {
      Item item = Op::identity();
      if (uint64_t(row) < uint64_t(job.real_rows.size())) [[likely]] {
        unrolled<S>([&](int i) { prefetch_ahead(job.source.as<Lane>() + from + i * Op::kWidth); });
        item = reduce<Op, 3>([&](int t) {
          const auto columns = lanes + Index(t);
          const Item tap = Op::mark(S == 1   ? elements(t)
                                    : t == 1 ? unzip_items<1>(elements(0), elements(Op::kWidth))
                                             : unzip_items<0>(elements(t), elements(t + Op::kWidth)),
                                    columns);
          return Edge ? masked<Op>((columns >= first) & (columns < end), tap) : tap;
        });
        item = Op::mark(item, origin);
      }
      ++row, from += job.row_step;
      if constexpr (Op::kFindsIndices) origin += Index(job.width);
      return item;
    };
    Item above = next_row(), middle = S == 1 ? next_row() : above;
    for (const i64 stop = line + job.rows; line < stop; ++line, to += writer.pitch) {
      if constexpr (S == 2) middle = next_row();
      const Item below = next_row();
      const Item item =
          writer.scaled(in_order<S>(Op::combine(middle, below, above)), writer.scale(line), column);
      Edge ? writer.put(to, item, last_whole, writer.width) : writer.put(to, item);
      above = S == 1 ? middle : below, middle = below;
    }
  }
  writer.close();
}

template <int S, bool HasIndices, class Op>
void strips(const Window3x3Job& job, const Output& output) {
  for (i64 next = 0; next < output.width; next += Op::kWidth) {
    const i64 column = std::max<i64>(std::min(next, output.width - Op::kWidth), 0),
              left = column * S - job.padding;
    const bool inside =
        left >= 0 && left + (Op::kWidth - 1) * S + 3 <= job.width && output.width >= Op::kWidth;
    constexpr bool kAlwaysEdge = HasIndices || S == 2;
    (inside ? strip<S, kAlwaysEdge, HasIndices, Op> : strip<S, true, HasIndices, Op>)(job, output, column);
  }
}

// A stride of 2 reads four elements for each that it writes, so it keeps to memory's order. Three rows are
// combined first. A window is then a pair of columns, and the second of the pair before.
template <bool HasIndices, class Op>
KERNEL void halve_rows(const Window3x3Job& what, const Output& output) {
  using Lane = typename Op::Lane;
  using Item = typename Op::Item;
  using Index = Int<Lane>;
  constexpr int kWidth = Op::kWidth;
  const Window3x3Job job = what;
  const i64 first = 1 - job.padding, last_row = job.real_rows.size() - 1, width = output.width;
  const auto pairs = iota<Lane>() * Index(2) + Index(first);
  i64 slice = 0, count = 0;
  Writer<Op>(output).write([&](i64, auto put) {
    // A row of padding is read as the nearest real one, which changes no maximum and which a sum leaves out.
    const i64 top = job.top - job.real_rows.begin + 2 * count;
    const Lane* rows[3];
    Vec<Index> tags[3], is_real[3];
    unrolled<3>([&](int t) {
      const i64 row = t ? std::min(top + t, last_row) : std::max<i64>(top, 0);
      rows[t] = job.source.as<Lane>() + slice * job.slice_step + row * job.row_step;
      tags[t] = splat(Index((job.real_rows.begin + row) * job.width)),
      is_real[t] = splat(Index(-(row == top + t)));
    });
    if (++count == job.rows) count = 0, ++slice;
    const auto down = [&](i64 column) {
      return reduce<Op, 3>([&](int t) {
        const Lane* const at = rows[t] + column;
        if constexpr (Op::kSums) return Op::lift(bit_cast<Vec<Lane>>(load<Vec<Index>>(at) & is_real[t]));
        return Op::mark(HasIndices ? Op::load(at, job.twin) : Op::lift(load<Vec<Lane>>(at)), tags[t]);
      });
    };
    Item before = first ? down(first - kWidth) : Op::identity();
    for (i64 i = 0; i < width; i += kWidth) {
      unrolled<4>([&](int j) { prefetch_ahead(rows[1 + j / 2] + 2 * i + j % 2 * kWidth); });
      const Item low = down(first + 2 * i), high = down(first + 2 * i + kWidth);
      const auto columns = pairs + Index(2 * i), next = columns + Index(1);
      const Item even = masked<Op>(columns < Index(job.width),
                                   Op::mark(shuffle_items<Unzip<kWidth, kWidth, 1, 0>>(low, high), columns));
      const Item odd = masked<Op>(next < Index(job.width),
                                  Op::mark(shuffle_items<Unzip<kWidth, kWidth, 1, 1>>(low, high), next));
      put(i, Op::combine(shuffle_items<Delayed<kWidth, 1>>(before, odd), even, odd));
      before = odd;
    }
  });
}

}  // namespace

// Rows that are very long leave too few of them in the cache, and have little overhead to save.
bool takes_window3x3(const Call& call) {
  const Axis &height = call.height, &width = call.width;
  const bool square = height.kernel() == 3 && height.extent() == 3 && width.kernel() == 3 &&
                      width.extent() == 3 && height.stride() == width.stride();
  return kSpecialKernels && call.lane_bytes < 8 && call.channels == 1 && square &&
         (width.stride() == 1 || (width.stride() == 2 && !call.backward)) && width.sources() <= 1024;
}

void pool_window3x3(const Call& call, const Window3x3Job& job, const Output& output) {
  with_reduction(call, [&]<class Op>(Op) {
    if constexpr (kTuned<Op>) {
      constexpr bool kIndices = Op::kFindsIndices;
      if (call.width.stride() == 1)
        return (job.twin ? strips<1, kIndices, Op> : strips<1, false, Op>)(job, output);
      if (output.width <= 2 * Op::kWidth)
        return (job.twin ? strips<2, kIndices, Op> : strips<2, false, Op>)(job, output);
      (job.twin ? halve_rows<kIndices, Op> : halve_rows<false, Op>)(job, output);
    }
  });
}

}  // namespace pooling
