// A strip is one vector of output columns. Going down it, each input row is reduced along the width once and
// kept in a register while windows need it. The long loop runs over rows, so narrow planes cost no more.
#include "window3x3.hpp"

#include "kernels.hpp"

namespace pooling {

namespace {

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
    (inside && !HasIndices ? strip<S, HasIndices, HasIndices, Op>
                           : strip<S, true, HasIndices, Op>)(job, output, column);
  }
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
      (job.twin ? strips<2, kIndices, Op> : strips<2, false, Op>)(job, output);
    }
  });
}

}  // namespace pooling
