// Reflection padding, and its backward pass.
#include "pooling/kernels.hpp"
#include "simd/pages.hpp"

using namespace pooling;

namespace {

constexpr i64 kTaskCells = 8192;

// Output o of an axis shows input |o - padding|, folded back at the far end.
struct Mirror : DnnlOpsAxis {
  i64 source(i64 o) const {
    const i64 i = std::abs(o - padding);
    return i < input ? i : 2 * (input - 1) - i;
  }

  // The outputs fall into three runs: mirrored, straight, and mirrored again. In run r, output o shows input
  // origin(r) - o, or o - padding in the straight one.
  Span run(int r) const {
    const i64 ends[] = {0, std::clamp<i64>(padding, 0, output), std::clamp<i64>(padding + input, 0, output),
                        output};
    return {ends[r], ends[r + 1]};
  }
  i64 origin(int r) const { return r == 0 ? padding : padding + 2 * (input - 1); }

  // The inputs that run r shows.
  Span shown(int r) const {
    const Span o = run(r);
    return r == 1 ? Span{o.begin - padding, o.end - padding}
                  : Span{origin(r) - o.end + 1, origin(r) - o.begin + 1};
  }

  // The output of run r that shows input i.
  i64 showing(int r, i64 i) const { return r == 1 ? i + padding : origin(r) - i; }
};

Span common(Span a, Span b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

// Rows are often a few vectors long, where a call of memcpy would cost as much as the copy.
template <class T>
inline void copy_cells(T* to, const T* from, i64 count) {
  constexpr i64 kWidth = kLanes<T>;
  if (count < kWidth) {
    if (count > 0) std::memcpy(to, from, count * sizeof(T));
    return;
  }
  for (i64 i = 0; i < count - kWidth; i += kWidth) store(to + i, load<Vec<uint8_t>>(from + i));
  store(to + count - kWidth, load<Vec<uint8_t>>(from + count - kWidth));
}

// Calls visit(plane, depth, rows, columns), on several threads, for blocks that make up a tensor whose planes
// are `depths` by `height` by `width`.
template <class F>
void each_block(const Call& call, i64 depths, i64 height, i64 width, F visit) {
  const Pieces columns(width, kTaskCells / call.channels),
      rows(height, kTaskCells / (columns.size * call.channels));
  parallel(call, call.planes * depths * rows.count * columns.count, [&](Span tasks) {
    i64 column = tasks.begin % columns.count, row = tasks.begin / columns.count % rows.count;
    i64 depth = tasks.begin / columns.count / rows.count % depths,
        plane = tasks.begin / columns.count / rows.count / depths;
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      visit(plane, depth, rows[row], columns[column]);
      if (++column < columns.count) continue;
      column = 0;
      if (++row < rows.count) continue;
      row = 0;
      if (++depth == depths) depth = 0, ++plane;
    }
  });
}

// `channels` is a compile-time 1 for NCHW.
template <class T, class Channels>
KERNEL void pad_block(const T* source, T* target, const Mirror height, const Mirror width, Span rows,
                      Span columns, Channels channels) {
  const Span before = common(width.run(0), columns), straight = common(width.run(1), columns),
             after = common(width.run(2), columns);
  for (i64 h = rows.begin; h < rows.end; ++h) {
    const T* const from = source + height.source(h) * width.input * channels;
    T* const to = target + h * width.output * channels;
    const auto mirror = [&](Span run, i64 origin) {
      for (i64 o = run.begin; o < run.end; ++o)
        copy_cells(to + o * channels, from + (origin - o) * channels, channels);
    };
    mirror(before, width.origin(0));
    if (straight.size() > 0) {
      copy_cells(to + straight.begin * channels, from + (straight.begin - width.padding) * channels,
                 straight.size() * channels);
    }
    mirror(after, width.origin(2));
  }
}

template <class T, class Channels>
void pad(const Call& call, const Mirror depth, const Mirror height, const Mirror width, Channels channels) {
  each_block(call, depth.output, height.output, width.output, [&](i64 plane, i64 d, Span rows, Span columns) {
    const i64 from = (plane * depth.input + depth.source(d)) * height.input * width.input * channels;
    const i64 to = (plane * depth.output + d) * height.output * width.output * channels;
    pad_block(static_cast<const T*>(call.source) + from, static_cast<T*>(call.target) + to, height, width,
              rows, columns, channels);
  });
}

template <bool Adds, class T>
inline void accumulate(Real<T>* sums, const T* grads, i64 count) {
  using A = Real<T>;
  i64 i = 0;
  for (; i + kLanes<A> <= count; i += kLanes<A>) {
    store(sums + i,
          Adds ? load<Vec<A>>(sums + i) + Cells<T, A>::load(grads + i) : Cells<T, A>::load(grads + i));
  }
  for (; i < count; ++i) sums[i] = Adds ? sums[i] + to_real(grads[i]) : to_real(grads[i]);
}

// Adds the gradient of one output row to the sums of some columns. With Adds off, there are no sums yet.
template <bool Adds, class T, class Channels>
inline void unpad_row(Real<T>* sums, const T* grads, const Mirror& width, const Span* shown, Span columns,
                      Channels channels) {
  if (const Span run = shown[1]; run.size() > 0) {
    accumulate<Adds>(sums + (run.begin - columns.begin) * channels,
                     grads + (run.begin + width.padding) * channels, run.size() * channels);
  }
  const auto mirror = [&](Span run, i64 origin) {
    for (i64 w = run.begin; w < run.end; ++w) {
      accumulate<true>(sums + (w - columns.begin) * channels, grads + (origin - w) * channels, channels);
    }
  };
  mirror(shown[0], width.origin(0));
  mirror(shown[2], width.origin(2));
}

// `slices` are the output slices that show this input slice. `sums` is the block, `pitch` cells a row.
template <class T, class Channels>
KERNEL void unpad_block(Real<T>* sums, i64 pitch, const T* const* slices, int slice_count,
                        const Mirror height, const Mirror width, Span rows, Span columns, Channels channels) {
  const Span shown[] = {common(width.shown(0), columns), common(width.shown(1), columns),
                        common(width.shown(2), columns)};
  // The first straight run can stand in for the zeros, if it covers every cell.
  bool empty =
      slice_count && shown[1].size() == columns.size() && common(height.shown(1), rows).size() == rows.size();
  for (i64 h = 0; !empty && h < rows.size(); ++h)
    std::fill_n(sums + h * pitch, columns.size() * channels, Real<T>{});
  for (int slice = 0; slice < slice_count; ++slice) {
    for (int r : {1, 0, 2}) {
      const Span run = common(height.shown(r), rows);
      for (i64 h = run.begin; h < run.end; ++h) {
        const T* grads = slices[slice] + height.showing(r, h) * width.output * channels;
        Real<T>* row = sums + (h - rows.begin) * pitch;
        empty ? unpad_row<false>(row, grads, width, shown, columns, channels)
              : unpad_row<true>(row, grads, width, shown, columns, channels);
      }
      empty = false;
    }
  }
}

template <class T, class Channels>
void unpad(const Call& call, const Mirror depth, const Mirror height, const Mirror width, Channels channels) {
  each_block(call, depth.input, height.input, width.input, [&](i64 plane, i64 d, Span rows, Span columns) {
    const T* slices[3];
    int count = 0;
    for (int r : {1, 0, 2}) {
      if (common(depth.shown(r), {d, d + 1}).size() <= 0) continue;
      const i64 slice = plane * depth.output + depth.showing(r, d);
      slices[count++] = static_cast<const T*>(call.source) + slice * height.output * width.output * channels;
    }
    const i64 pitch = width.input * channels, cells = columns.size() * channels;
    T* target = static_cast<T*>(call.target) +
                ((plane * depth.input + d) * height.input + rows.begin) * pitch + columns.begin * channels;
    if constexpr (std::is_same_v<T, Real<T>>) {
      unpad_block(target, pitch, slices, count, height, width, rows, columns, channels);
    } else {
      const Scratch<Real<T>> sums(rows.size() * cells);
      unpad_block(sums.data(), cells, slices, count, height, width, rows, columns, channels);
      for (i64 h = 0; h < rows.size(); ++h) store_reals(target + h * pitch, &sums[h * cells], cells);
    }
  });
}

template <class F>
void with_mirrors(const DnnlOpsProblem& problem, F f) {
  const Mirror depth{problem.axes[0]}, height{problem.axes[1]}, width{problem.axes[2]};
  if (problem.channels == 1) return f(depth, height, width, std::integral_constant<i64, 1>{});
  f(depth, height, width, problem.channels);
}

}  // namespace

static void reflect_forward(const DnnlOpsProblem& problem, const Call& call) {
  with_any_type(problem.dtype, [&]<class T>(T) {
    using Bits = std::conditional_t<sizeof(T) == 1, int8_t, Int<T>>;
    with_mirrors(problem, [&](auto... shape) { pad<Bits>(call, shape...); });
  });
}

static void reflect_backward(const DnnlOpsProblem& problem, const Call& call) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    with_mirrors(problem, [&](auto... shape) { unpad<T>(call, shape...); });
  });
}

extern "C" DNNL_OPS_EXPORT int dnnl_ops_reflect(const DnnlOpsProblem* problem, const void* source,
                                                void* target, void*, int threads) {
  const Call call(*problem, source, target, nullptr, threads);
  prefer_huge_pages(target, call.target_elements() * element_bytes(call.dtype));
  try {
    (call.backward ? reflect_backward : reflect_forward)(*problem, call);
  } catch (const std::bad_alloc&) {
    return 1;
  }
  return 0;
}
