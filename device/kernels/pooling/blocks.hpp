// Windows of 2 or 4 columns that tile one channel exactly, forward and backward, in one pass over memory.
#pragma once

#include "simd/parallel.hpp"
#include "strips.hpp"

// The windows, as the forward pass sees them. A line is one row of windows: it spans `rows` input rows.
struct Blocks {
  static constexpr i64 kMostRows = 4, kTaskCells = 4096;
  i64 depths, heights, width;  // of the output
  i64 stride, rows;
  i64 input_width, input_pixels;
  i64 depth_step, height_step, row_offsets[kMostRows];  // in input cells

  // Going forward, input cells may be left over at the end of an axis.
  static bool suit(const Call& call) {
    const auto tiles = [](const Axis& axis) {
      return axis.transposed() ? axis.tiles_input() && axis.sources() * axis.kernel() == axis.targets()
                               : axis.tiles_input();
    };
    const i64 rows = call.depth.kernel() * call.height.kernel(), stride = call.width.kernel();
    return call.channels == 1 && tiles(call.depth) && tiles(call.height) && tiles(call.width) &&
           (stride == 2 || stride == 4) && (rows == 1 || rows == kMostRows || rows == stride);
  }

  explicit Blocks(const Call& call)
      : depths(call.depth.outputs()),
        heights(call.height.outputs()),
        width(call.width.outputs()),
        stride(call.width.kernel()),
        rows(call.depth.kernel() * call.height.kernel()),
        input_width(call.width.inputs()),
        input_pixels(call.depth.inputs() * call.height.inputs() * input_width),
        depth_step(call.depth.kernel() * call.height.inputs() * input_width),
        height_step(call.height.kernel() * input_width) {
    for (i64 r = 0; r < rows; ++r) {
      row_offsets[r] =
          (r / call.height.kernel() * call.height.inputs() + r % call.height.kernel()) * input_width;
    }
  }

  // Calls run(stride, rows, lines, columns) on several threads, with the first two as compile-time constants.
  template <class F>
  void share(const Call& call, F run) const {
    const i64 lines = call.planes * depths * heights;
    const i64 pieces = lines >= 256 ? 1 : std::max<i64>(width / kTaskCells, 1);
    parallel(call, lines * pieces, [&](Span tasks) {
      const auto some = [&](Span some_lines, Span columns) {
        const auto with = [&]<int S, int R>() {
          if (stride == S && rows == R)
            run(std::integral_constant<int, S>{}, std::integral_constant<int, R>{}, some_lines, columns);
        };
        with.template operator()<2, 1>(), with.template operator()<2, 2>(), with.template operator()<2, 4>();
        with.template operator()<4, 1>(), with.template operator()<4, 4>();
      };
      if (pieces == 1) return some(tasks, {0, width});
      for (i64 task = tasks.begin; task < tasks.end; ++task) {
        some({task / pieces, task / pieces + 1},
             {task % pieces * width / pieces, (task % pieces + 1) * width / pieces});
      }
    });
  }

  // Calls f(line, plane, pixel): the line's first window starts at that pixel of the plane at that cell.
  template <class F>
  void each_line(Span lines, F f) const {
    i64 height = lines.begin % heights, depth = lines.begin / heights % depths;
    i64 plane = lines.begin / heights / depths * input_pixels,
        pixel = depth * depth_step + height * height_step;
    for (i64 line = lines.begin; line < lines.end; ++line) {
      f(line, plane, pixel);
      pixel += height_step;
      if (++height < heights) continue;
      if (++depth == depths) depth = 0, plane += input_pixels;
      height = 0, pixel = depth * depth_step;
    }
  }
};

// With Narrow, a line is less than a vector, and spills into the next.
template <int S, int R, bool Narrow, class Op, class T>
KERNEL void pool_blocks(const TensorRows<Op, T> source, const Sink<Op, T>& output, const Blocks& shape,
                        Span lines, Span columns) {
  using Lane = typename Op::Lane;
  const Blocks blocks = shape;
  Sink<Op, T> sink = output;
  const Vec<Lane> scale = sink.scale(0);
  blocks.each_line(lines, [&](i64 line, i64 plane, i64 pixel) {
    const auto pool = [&](i64 i, auto load) {
      auto item = in_order<S>(combine_runs<Op, S>([&](int j) {
        return reduce<Op, R>([&](int r) {
          const i64 offset = (r ? blocks.row_offsets[r] : 0) + j * Op::kWidth;
          const auto cells = load(plane + pixel + i * S + offset);
          if constexpr (Op::kFindsIndices)
            return Op::mark(cells, bit_cast<Vec<Lane>>(iota<Lane>() + Int<Lane>(offset)));
          return cells;
        });
      }));
      if constexpr (Op::kFindsIndices)
        item = Op::mark(item, bit_cast<Vec<Lane>>(splat(Int<Lane>(pixel + i * S))));
      return sink.scaled(item, scale, [] { return splat(Lane(1)); });
    };
    const i64 to = line * blocks.width;
    if constexpr (Narrow) {
      const auto item = pool(0, [&](i64 at) { return source.load_last(at); });
      to + Op::kWidth <= lines.end* blocks.width ? sink.put(to, item) : sink.put_some(to, item, blocks.width);
    } else {
      each_vector<Op::kWidth>(
          columns, [&](i64 i) { sink.put(to + i, pool(i, [&](i64 at) { return source.load(at); })); });
    }
  });
  sink.close();
}

// Returns whether an index needs mending.
template <class Op, class T>
bool pool_blocks(const Call& call) {
  const Blocks blocks(call);
  const T* const input = static_cast<const T*>(call.source);
  const TensorRows<Op, T> source{input, input + call.source_cells()};
  const typename Op::Lane divisor = call.divisor;
  std::atomic<bool> saw_nan = false;
  blocks.share(call, [&](auto s, auto r, Span lines, Span columns) {
    bool nan = false;
    Sink<Op, T> sink(call, &nan);
    if (sink.divides(call)) sink.row_divisors = &divisor;
    blocks.width < Op::kWidth ? pool_blocks<s, r, true>(source, sink, blocks, lines, columns)
                              : pool_blocks<s, r, false>(source, sink, blocks, lines, columns);
    if (nan) saw_nan = true;
  });
  return saw_nan;
}

// Vector j of a row's cells, each showing the lane of its window.
template <int S, int J, class V>
inline V stretch(V v) {
  return shuffle<decltype([](int i) { return (J * kSize<V> + i) / S; })>(v, v);
}

// The backward pass of a maximum with indices of type I, or of an average if I is void.
template <int S, int R, class T, class I>
KERNEL void unpool_blocks(const Call& call, const Blocks& shape, Span lines, Span columns) {
  constexpr i64 kWidth = kLanes<float>;
  const Blocks blocks = shape;
  const T* const grads = static_cast<const T*>(call.source);
  T* const target = static_cast<T*>(call.target);
  [[maybe_unused]] const I* const indices = static_cast<const I*>(call.indices);
  [[maybe_unused]] const float factor = std::is_void_v<I> ? 1 / float(call.divisor) : 1;
  blocks.each_line(lines, [&](i64 line, i64 plane, i64 pixel) {
    each_vector<kWidth>(columns, [&](i64 i) {
      Vec<float> grad = Cells<T, float>::load(grads + line * blocks.width + i);
      [[maybe_unused]] Vec<int32_t> found;
      if constexpr (std::is_void_v<I>) {
        grad *= factor;
      } else {
        found = load_indices<float>(indices + line * blocks.width + i) - int32_t(pixel + i * S);
      }
      const auto write = [&](auto r, auto j) {
        const i64 offset = (r ? blocks.row_offsets[r] : 0) + j * kWidth;
        Vec<float> cells = stretch<S, j>(grad);
        if constexpr (!std::is_void_v<I>)
          cells = stretch<S, j>(found) == iota<float>() + int32_t(offset) ? cells : 0;
        store(target + plane + pixel + i * S + offset, Cells<T, float>::pack(cells));
      };
      with_indices<R * S>([&](auto... n) {
        (write(std::integral_constant<int, n / S>{}, std::integral_constant<int, n % S>{}), ...);
      });
    });
  });
}

// Returns whether the problem was one for this kernel.
template <class T, class I>
bool unpool_blocks(const Call& call) {
  if constexpr (sizeof(T) < 8) {
    if (!Blocks::suit(call) || call.width.outputs() < kLanes<float>) return false;
    const Blocks blocks(call);
    blocks.share(call, [&](auto s, auto r, Span lines, Span columns) {
      unpool_blocks<s, r, T, I>(call, blocks, lines, columns);
    });
  }
  return sizeof(T) < 8;
}
