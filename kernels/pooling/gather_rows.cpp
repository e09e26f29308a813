// The backward pass of a maximum on one channel, for windows of 1 or 3 columns with a stride of 1,
// or of 3 with a stride of 2.
//
// Each vector of input elements asks the outputs that cover it whether they chose it. The forward pass's own
// indices need no masks: a tap that runs off its row reads a window at the far end of another, which cannot
// have chosen this element.
#include "kernels.hpp"

namespace pooling {

namespace {

constexpr i64 kMostListed = 4096;

// The output rows that cover one input row, by their first elements within the plane.
struct Covering {
  int32_t count, starts[3];
};

Covering covering(const Call& call, i64 line) {
  const i64 depth = quotient(line, call.height.targets());
  const Window depths = call.depth.window(depth),
               rows = call.height.window(line - depth * call.height.targets());
  Covering found{};
  for (i64 d = depths.start; d < depths.start + depths.taps; ++d) {
    for (i64 h = rows.start; h < rows.start + rows.taps; ++h)
      found.starts[found.count++] = (d * call.height.sources() + h) * call.width.sources();
  }
  return found;
}

// The same sums in the same order, where vectors would reach past a tensor or into another thread's rows.
template <class T, class I>
[[gnu::noinline]] i64 gather_elements(const Call& call, T* target, i64 pixel, i64 plane,
                                      const Covering& rows) {
  i64 placed = 0;
  for (i64 column = 0; column < call.width.targets(); ++column) {
    const Window columns = call.width.window(column);
    float sum = 0;
    for (i64 r = 0; r < rows.count; ++r) {
      float row = 0;
      for (i64 at = plane + rows.starts[r] + columns.start, stop = at + columns.taps; at < stop; ++at) {
        if (static_cast<const I*>(call.indices)[at] == pixel + column)
          row += to_real(static_cast<const T*>(call.source)[at]), ++placed;
      }
      sum += row;
    }
    target[column] = to_cell<T>(sum);
  }
  return placed;
}

template <int Half>
inline Vec<float> zip(Vec<float> even, Vec<float> odd) {
  return shuffle<decltype([](int i) { return Half * kFloats / 2 + i / 2 + i % 2 * kFloats; })>(even, odd);
}

// With 64-bit indices, it returns how many gradients it placed.
template <int K, int S, class T, class I>
KERNEL i64 gather_lines(const Call& call, Span lines, const Covering* listed, i64 listed_count) {
  constexpr int kTaps = ceil_div(K, S);
  constexpr bool kChecks = sizeof(I) == 8;
  const i64 width = call.width.targets(), pixels = call.target_pixels(), outputs = call.source_pixels();
  const i64 lead =
      call.width.padding() - kTaps + 1;  // Column c may lie in the windows from (c + lead) / S on.
  const i64 end = call.source_elements(), windows = call.width.sources(),
            reach = windows + kFloats + 2 * kTaps;
  const T* const grads = static_cast<const T*>(call.source);
  const I* const indices = static_cast<const I*>(call.indices);
  T* const target = static_cast<T*>(call.target);
  i64 plane = lines.begin * width / pixels * outputs, pixel = lines.begin * width % pixels, placed = 0;
  Vec<int32_t> counted = {};
  for (i64 to = lines.begin * width, stop = lines.end * width, entry = 0; to < stop; to += width) {
    const Covering& rows = listed[entry];
    const i64 count = rows.count;
    // A narrow row spills into the next.
    if (to + S * kFloats > stop ||
        (count && (plane + rows.starts[0] < kTaps || plane + rows.starts[count - 1] + reach > end)))
        [[unlikely]] {
      placed += gather_elements<T, I>(call, target + to, pixel, plane, rows);
    } else {
      int32_t done = 0;
      each_vector<S * kFloats>({0, width}, [&](i64 column) {
        const auto columns = iota<float>() * S + int32_t(column);
        const i64 first = (column + lead) >> (S - 1);
        Vec<float> sums[S] = {};  // of the even columns, then of the odd ones
        Vec<int32_t> found[S] = {};
        for (i64 r = 0; r < count; ++r) {
          Vec<float> row[S] = {};
          unrolled<kTaps>([&](int t) {
            const i64 at = plane + rows.starts[r] + first + t;
            auto chosen = load_indices<float>(indices + at);
            if constexpr (kChecks)
              chosen |= Vec<uint32_t>(iota<float>() + int32_t(first + t)) >= uint32_t(windows);
            const Vec<float> grad = Cells<T, float>::load(grads + at);
            unrolled<S>([&](int p) {
              const auto elements = columns + int32_t(pixel + p);
              row[p] = add_where_equal(chosen, elements, row[p], grad), found[p] += chosen == elements;
            });
          });
          unrolled<S>([&](int p) { sums[p] += row[p]; });
        }
        if constexpr (kChecks) {
          unrolled<S>(
              [&](int p) { counted -= found[p] & (columns + p >= done) & (columns + p < int32_t(width)); });
          done = column + S * kFloats;
        }
        prefetch_ahead(target + to + column, kPrefetchBytes / 4);
        store(target + to + column, Cells<T, float>::pack(S == 1 ? sums[0] : zip<0>(sums[0], sums[S - 1])));
        if constexpr (S == 2)
          store(target + to + column + kFloats, Cells<T, float>::pack(zip<1>(sums[0], sums[1])));
      });
    }
    if (++entry == listed_count) entry = 0;
    if ((pixel += width) == pixels) pixel = 0, plane += outputs;
  }
  return placed + sum_lanes(counted);
}

template <class T, class I>
auto gather_lines_for(const Axis& width) {
  return width.kernel() == 1   ? gather_lines<1, 1, T, I>
         : width.stride() == 1 ? gather_lines<3, 1, T, I>
                               : gather_lines<3, 2, T, I>;
}

}  // namespace

bool takes_gather_rows(const Call& call) {
  const Axis& width = call.width;
  const bool narrow =
      (width.kernel() == 3 && width.extent() == 3 && width.stride() <= 2) || width.is_identity();
  return kSpecialKernels && call.lane_bytes == 4 && call.channels == 1 && narrow &&
         width.targets() >= 12 * width.stride() && call.depth.most_taps() * call.height.most_taps() <= 3;
}

void run_gather_rows(const Call& call) {
  decltype(&gather_lines<1, 1, float, int32_t>) kernel = nullptr;
  with_float_type(call.dtype, [&]<class T>(T) {
    if constexpr (kSpecialKernels && sizeof(T) < 8)
      kernel = call.index_bytes == 4 ? gather_lines_for<T, int32_t>(call.width)
                                     : gather_lines_for<T, int64_t>(call.width);
  });
  const i64 lines = call.depth.targets() * call.height.targets();
  parallel(call, call.planes * lines, [&](Span share) {
    // A thread lists only the rows that it needs, and at most a few thousand at a time.
    const i64 step = lines <= kMostListed ? share.size() : kMostListed;
    const i64 count = std::min({share.size(), lines, kMostListed});
    const Scratch<Covering> listed(count);
    for (i64 first = share.begin; first < share.end; first += step) {
      for (i64 i = 0; i < count; ++i) listed[i] = covering(call, (first + i) % lines);
      call.gradients_placed += kernel(call, {first, std::min(first + step, share.end)}, listed.data(), count);
    }
  });
}

}  // namespace pooling
