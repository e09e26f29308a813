// Windows of 2 or 4 columns that tile one channel exactly, forward and backward, in one pass over memory.
#include "kernels.hpp"
#include "output_writer.hpp"

namespace pooling {

namespace {

constexpr i64 kMostRows = 8, kTaskOutputs = 4096;

// The windows, as the forward pass sees them. A line is one row of windows: it spans `rows` input rows.
struct Lines {
  i64 depths, heights, width;  // of the output
  i64 rows;
  // In the input, as elements of the tensor and as pixels of a plane.
  struct Steps {
    i64 elements, pixels;
  } depth_step, height_step, row_offsets[kMostRows];
  DnnlOpsStrides strides;

  explicit Lines(const Call& call)
      : depths(call.depth.outputs()),
        heights(call.height.outputs()),
        width(call.width.outputs()),
        rows(call.depth.kernel() * call.height.kernel()),
        strides(call.strides) {
    const i64 row = call.width.inputs(), slice = call.height.inputs() * row, kernel = call.height.kernel();
    if (call.backward) strides = {call.planes, 0, call.depth.inputs() * slice, slice, row, 1};
    const auto steps = [&](i64 d, i64 h) {
      return Steps{d * strides.depth + h * strides.row, d * slice + h * row};
    };
    depth_step = steps(call.depth.kernel(), 0), height_step = steps(0, kernel);
    for (i64 r = 0; r < rows; ++r) row_offsets[r] = steps(r / kernel, r % kernel);
  }

  i64 start(i64 line) const {
    const i64 slice = line / heights, plane = slice / depths;
    return plane / strides.planes_per_batch * strides.batch +
           plane % strides.planes_per_batch * strides.plane + slice % depths * depth_step.elements +
           line % heights * height_step.elements;
  }

  // Calls run(lines, columns) on several threads, with lines that lie in one batch.
  void share(const Call& call, FunctionRef<void(Span, Span)> run) const {
    const i64 count = call.planes * depths * heights, batch = strides.planes_per_batch * depths * heights;
    const i64 pieces = count >= 256 ? 1 : std::max<i64>(width / kTaskOutputs, 1);
    parallel(call, count * pieces, [&](Span tasks) {
      for (i64 task = tasks.begin, end; task < tasks.end; task = end) {
        end = pieces == 1 ? std::min(round_up(task + 1, batch), tasks.end) : task + 1;
        const i64 line = task / pieces, piece = task % pieces;
        run({line, line + end - task}, {piece * width / pieces, (piece + 1) * width / pieces});
      }
    });
  }

  // Calls f(line, at, pixel): the line's first window starts `at` elements after the first line's.
  template <class F>
  void each(Span lines, F f) const {
    i64 height = lines.begin % heights, depth = lines.begin / heights % depths;
    i64 at = 0, pixel = depth * depth_step.pixels + height * height_step.pixels;
    i64 plane = -depth * depth_step.elements - height * height_step.elements;
    for (i64 line = lines.begin; line < lines.end; ++line) {
      f(line, at, pixel);
      at += height_step.elements, pixel += height_step.pixels;
      if (++height < heights) continue;
      if (++depth == depths) depth = 0, plane += strides.plane;
      height = 0, at = plane + depth * depth_step.elements, pixel = depth * depth_step.pixels;
    }
  }
};

// R is the number of rows, or 0 for any. A line of less than a vector spills into the next.
template <int S, int R, class Op, class T>
KERNEL void pool_lines(const void* first_line, const Output& output, const Lines& shape, Span some,
                       Span columns) {
  using Lane = typename Op::Lane;
  const Lines lines = shape;
  Writer<Op, T> writer(output);
  const Vec<Lane> scale = writer.scale(0);
  const i64 last_whole = some.end * lines.width - Op::kWidth;
  lines.each(some, [&](i64 line, i64 at, i64 pixel) {
    each_vector<Op::kWidth>(columns, [&](i64 i) {
      const T* const source = static_cast<const T*>(first_line) + at + i * S;
      const auto elements = [&](Lines::Steps row, int j) {
        return Op::mark(Op::lift(Cells<T, Lane>::load(source + row.elements + j * Op::kWidth)),
                        iota<Lane>() + Int<Lane>(row.pixels + j * Op::kWidth));
      };
      typename Op::Item parts[S];
      unrolled<S>([&](int j) { parts[j] = elements({0, 0}, j); });
      for (i64 r = 1; r < (R ? R : lines.rows); ++r)
        unrolled<S>([&](int j) { parts[j] = Op::combine(parts[j], elements(lines.row_offsets[r], j)); });
      const auto item = in_order<S>(combine_runs<Op, S>([&](int j) { return parts[j]; }));
      writer.put(line * lines.width + i,
                 writer.scaled(Op::mark(item, splat(Int<Lane>(pixel + i * S))), scale), last_whole,
                 lines.width);
    });
  });
  writer.close();
}

// Vector J of a row's elements, each showing the lane of its window.
template <int S, int J, class V>
inline V stretch(V v) {
  return shuffle<decltype([](int i) { return (J * kSize<V> + i) / S; })>(v, v);
}

// Where the first of some lines starts.
struct Buffers {
  const void *grads, *indices;
  void* target;
};

// The backward pass of a maximum with indices of type I, or of an average if I is void.
template <int S, int R, class T, class I>
KERNEL void unpool_lines(const Call& call, const Buffers& buffers, const Lines& shape, Span some,
                         Span columns) {
  constexpr i64 kWidth = kLanes<float>;
  const Lines lines = shape;
  const T* const grads = static_cast<const T*>(buffers.grads);
  T* const target = static_cast<T*>(buffers.target);
  [[maybe_unused]] const I* const indices = static_cast<const I*>(buffers.indices);
  [[maybe_unused]] const float factor = std::is_void_v<I> ? 1 / float(call.divisor) : 1;
  auto all_inside = splat<int32_t>(-1);
  lines.each(some, [&](i64 line, i64 at, i64 pixel) {
    each_vector<kWidth>(columns, [&](i64 i) {
      Vec<float> grad = Cells<T, float>::load(grads + (line - some.begin) * lines.width + i);
      Vec<uint32_t> found = {};  // from the window's start
      Vec<int32_t> inside = {};
      if constexpr (std::is_void_v<I>) {
        grad *= factor;
      } else {
        found = Vec<uint32_t>(load_indices<float>(indices + (line - some.begin) * lines.width + i)) -
                Vec<uint32_t>(iota<float>() * S) - uint32_t(pixel + i * S);
      }
      with_indices<S>([&](auto... j) {
        const Vec<float> shares[] = {stretch<S, j>(grad)...};
        const Vec<uint32_t> rows[] = {stretch<S, j>(found) - Vec<uint32_t>(iota<float>() % S)...};
        for (i64 r = 0; r < (R ? R : lines.rows); ++r) {
          const uint32_t offset = lines.row_offsets[r].pixels;
          inside |= (found - offset) / S == 0;
          unrolled<S>([&](int k) {
            const Vec<float> elements = std::is_void_v<I> ? shares[k] : rows[k] == offset ? shares[k] : 0;
            T* const to = target + at + i * S + offset + k * kWidth;
            prefetch_ahead(to, kPrefetchBytes / 2);
            store(to, Cells<T, float>::pack(elements));
          });
        }
      });
      if constexpr (std::is_same_v<I, int64_t>) all_inside &= inside;
    });
  });
  if (call.checks_indices() && !any(~all_inside & (iota<float>() < int32_t(columns.size()))))
    call.gradients_placed += some.size() * columns.size();
}

}  // namespace

// Going forward, input elements may be left over at the end of an axis.
bool takes_nonoverlapping(const Call& call) {
  const auto tiles = [](const Axis& axis) {
    return axis.tiles_input() && (!axis.transposed() || axis.sources() * axis.kernel() == axis.targets());
  };
  if (!kSpecialKernels || call.lane_bytes == 8 || call.channels > 1 || !call.has_dense_rows()) return false;
  if (!tiles(call.depth) || !tiles(call.height) || !tiles(call.width)) return false;
  const i64 stride = call.width.kernel(), rows = call.depth.kernel() * call.height.kernel();
  if ((stride != 2 && stride != 4) || rows > kMostRows || (call.has_bytes() && call.finds_indices()))
    return false;
  if (call.width.outputs() >= call.lanes()) return true;
  // Lines of less than a vector reach past their ends, so the last ones go through a copy.
  if (call.backward) return call.depth.kernel() == 1 && 4 * call.width.outputs() > call.lanes();
  return call.dense && call.depth.kernel() * call.height.sources() * call.width.sources() <= 64 * 1024;
}

void run_nonoverlapping(const Call& call) {
  const Lines lines(call);
  const i64 stride = call.width.kernel(), bytes = element_bytes(call.dtype);
  decltype(&pool_lines<2, 2, Max<float>, float>) kernel = nullptr;
  with_reduction(call, [&]<class Op>(Op) {
    if constexpr (kTuned<Op>) {
      kernel = with_storage<Op>(call, [&]<class T>(T) {
        return stride == 4       ? pool_lines<4, 0, Op, T>
               : lines.rows == 2 ? pool_lines<2, 2, Op, T>
                                 : pool_lines<2, 0, Op, T>;
      });
    }
  });
  const Output output(call);
  const char* const source = static_cast<const char*>(call.source);
  const i64 reach = lines.row_offsets[lines.rows - 1].elements + stride * call.lanes();
  lines.share(call, [&](Span some, Span columns) {
    i64 end = some.end;
    while (end > some.begin && lines.start(end - 1) + reach > call.source_extent) --end;
    if (end > some.begin)
      kernel(source + lines.start(some.begin) * bytes, output, lines, {some.begin, end}, columns);
    if (end == some.end) return;
    const i64 start = lines.start(end), left = (call.source_extent - start) * bytes;
    const Scratch<char> copy(left + stride * VECTOR_BYTES);
    std::memset(std::copy_n(source + start * bytes, left, copy.data()), 0, stride * VECTOR_BYTES);
    kernel(copy.data(), output, lines, {end, some.end}, columns);
  });
}

void run_nonoverlapping_backward(const Call& call) {
  const Lines lines(call);
  decltype(&unpool_lines<2, 2, float, void>) unpool = nullptr;
  with_float_type(call.dtype, [&]<class T>(T) {
    if constexpr (kSpecialKernels && sizeof(T) < 8) {
      const auto kernel_for = [&]<class I>(I*) {
        return call.width.kernel() == 4 ? unpool_lines<4, 0, T, I>
               : lines.rows == 2        ? unpool_lines<2, 2, T, I>
                                        : unpool_lines<2, 0, T, I>;
      };
      unpool = call.sums()             ? kernel_for(static_cast<void*>(nullptr))
               : call.index_bytes == 4 ? kernel_for(static_cast<int32_t*>(nullptr))
                                       : kernel_for(static_cast<int64_t*>(nullptr));
    }
  });
  const i64 bytes = element_bytes(call.dtype), window = call.width.kernel() * lines.rows;
  const auto buffers_of = [&](i64 line) {
    const i64 at = line * lines.width;
    return Buffers{static_cast<const char*>(call.source) + at * bytes,
                   static_cast<const char*>(call.indices) + at * call.index_bytes,
                   static_cast<char*>(call.target) + lines.start(line) * bytes};
  };
  lines.share(call, [&](Span some, Span columns) {
    const i64 end =
        lines.width >= kFloats ? some.end : std::max(some.end - kFloats / lines.width, some.begin);
    unpool(call, buffers_of(some.begin), lines, {some.begin, end}, columns);
    if (end == some.end) return;
    const Buffers last = buffers_of(end);
    const i64 count = (some.end - end) * lines.width;
    float grads[2 * kFloats] = {}, target[2 * kFloats * 4 * kMostRows];
    i64 indices[2 * kFloats] = {};
    std::memcpy(grads, last.grads, count * bytes);
    if (call.index_bytes) std::memcpy(indices, last.indices, count * call.index_bytes);
    unpool(call, {grads, indices, target}, lines, {end, some.end}, columns);
    std::memcpy(last.target, target, count * window * bytes);
  });
}

}  // namespace pooling
