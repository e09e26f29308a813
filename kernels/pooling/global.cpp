// Global pooling on one channel, and windows with long rows. Each plane or window is reduced to a
// vector, and then a vector's worth of those to one.
#include "kernels.hpp"
#include "output_writer.hpp"
#include "reduce_rows.hpp"

namespace pooling {

namespace {

// Where planes are too few to share out, each is cut into segments, up to about kLeastTasks in all.
constexpr i64 kLeastSegment = 4096;
constexpr i64 kPlanesAtOnce = 64, kSideBySide = 4;

template <class Op, class T>
inline typename Op::Item load_elements(const T* plane, i64 at) {
  using Lane = typename Op::Lane;
  return Op::mark(Op::lift(Cells<T, Lane>::load(plane + at)), iota<Lane>() + Int<Lane>(at));
}

// The last vector of a span ends where the span does. A sum leaves out the lanes that it has had already.
template <class Op, class T>
inline typename Op::Item load_last_elements(const T* plane, i64 end, i64 fresh) {
  using Lane = typename Op::Lane;
  const auto item = load_elements<Op>(plane, end - Op::kWidth);
  return Op::kSums ? masked<Op>(iota<Lane>() >= Int<Lane>(Op::kWidth - fresh), item) : item;
}

// Reduces the same span of `count` planes that lie `step` apart. It may write up to kSideBySide - 1 more
// items.
template <class Op, class T>
KERNEL void reduce_planes(const void* source, i64 count, i64 step, Span span, void* results) {
  constexpr i64 kWidth = Op::kWidth, kChunk = 5 * kWidth;
  const T* const first = static_cast<const T*>(source);
  auto* const items = static_cast<typename Op::Item*>(results);
  const i64 last_whole = span.begin + (span.size() - 1) / kWidth * kWidth;
  // Several planes at once hide the latency of each one's chain. If each has pages of its own, they also keep
  // more reads from memory in flight. So do the five parts of a longer span.
  const bool has_pages = span.size() * sizeof(T) >= 4096, has_parts = span.size() * sizeof(T) >= 4 * 4096;
  if (kTuned<Op> && count > 1 && span.size() <= (has_pages ? 256 : 16) * kWidth) {
    for (i64 p = 0; p < count; p += kSideBySide) {
      const T* planes[kSideBySide];
      typename Op::Item some[kSideBySide];
      unrolled<kSideBySide>([&](int j) {
        planes[j] = first + std::min(p + j, count - 1) * step;
        some[j] = load_last_elements<Op>(planes[j], span.end, span.end - last_whole);
      });
      for (i64 at = span.begin; at < last_whole; at += kWidth)
        unrolled<kSideBySide>(
            [&](int j) { some[j] = Op::combine(load_elements<Op>(planes[j], at), some[j]); });
      unrolled<kSideBySide>([&](int j) { items[p + j] = some[j]; });
    }
    return;
  }
  const i64 chunks = (span.size() - 1) / kChunk;
  const i64 advance = has_parts ? kWidth : kChunk, apart = has_parts ? chunks * kWidth : kWidth;
  for (i64 p = 0; p < count; ++p) {
    const T* const plane = first + p * step;
    auto item = reduce<Op>(chunks, [=](i64 chunk) {
      return reduce<Op, 5>(
          [=](int t) { return load_elements<Op>(plane, span.begin + chunk * advance + t * apart); });
    });
    for (i64 at = span.begin + chunks * kChunk; at < last_whole; at += kWidth)
      item = Op::combine(load_elements<Op>(plane, at), item);
    items[p] = Op::combine(load_last_elements<Op>(plane, span.end, span.end - last_whole), item);
  }
}

// Lane i of the result combines all the lanes of items[i].
template <class Op, int Groups = VECTOR_BYTES / 16>
inline typename Op::Item combine_lanes(const typename Op::Item* items) {
  constexpr int kSpan = kGroup<typename Op::Lane>, kAll = Op::kWidth;
  if constexpr (Groups == 1) {
    return combine_runs<Op, kSpan>([&](int j) { return items[j]; });
  } else {
    const auto a = combine_lanes<Op, Groups / 2>(items),
               b = combine_lanes<Op, Groups / 2>(items + Groups / 2 * kSpan);
    return Op::combine(shuffle_items<Unzip<kAll, kAll, kSpan, 0>>(a, b),
                       shuffle_items<Unzip<kAll, kAll, kSpan, 1>>(a, b));
  }
}

template <class Op>
KERNEL void write_planes(void* results, const Output& output) {
  auto* const items = static_cast<typename Op::Item*>(results);
  for (i64 i = output.width; i % Op::kWidth; ++i) items[i] = Op::identity();
  Writer<Op>(output).write_vectors([=](i64, i64 i) { return combine_lanes<Op>(items + i); });
}

auto reducer_for(const Call& call) {
  return with_reduction(call, [&]<class Op>(Op) {
    return with_storage<Op>(call, []<class T>(T) { return reduce_planes<Op, T>; });
  });
}

auto writer_for(const Call& call) {
  return with_reduction(call, []<class Op>(Op) { return write_planes<Op>; });
}

}  // namespace

// Indices are those of the first row, so a call that finds them has no other.
bool takes_long_windows(const Call& call) {
  const Axis& width = call.width;
  const bool one_row = call.source_pixels() == width.sources();
  return !call.backward && call.channels == 1 && call.has_dense_rows() && width.tap_step() == 1 &&
         (!call.finds_indices() ||
          (one_row && !call.has_bytes() && call.depth.is_identity() && call.height.is_identity())) &&
         width.window(0).taps >= 64 && width.window(width.targets() - 1).taps >= call.lanes();
}

void run_long_windows(const Call& call) {
  const auto reduce = reducer_for(call);
  const auto write = writer_for(call);
  const RowReducer reducer(call);
  const Axis &depth = call.depth, &height = call.height, &width = call.width;
  const i64 item = call.lanes() * call.parts(), bytes = element_bytes(call.dtype);
  parallel(call, call.target_elements(), [&](Span share) {
    const LaneScratch items((2 * kPlanesAtOnce + kSideBySide) * item, call.lane_bytes),
        divisors(kPlanesAtOnce, call.lane_bytes);
    const LanePointer row_items = items + kPlanesAtOnce * item;
    const auto reduce_window = [&](i64 plane, Window depths, Window rows, Window columns, LanePointer to) {
      const Span span{columns.start, columns.start + columns.taps};
      const auto row_at = [&](i64 d, i64 h) {
        return call.plane_address(plane) +
               bytes * ((depths.start + d * depth.tap_step()) * call.strides.depth +
                        (rows.start + h * height.tap_step()) * call.strides.row);
      };
      if (depths.taps * rows.taps == 1) return reduce(row_at(0, 0), 1, 0, span, to.bytes);
      const auto next_rows = [&](i64 first, i64 most, RowJob& job) {
        const i64 d = quotient(first, rows.taps), h = first - d * rows.taps;
        const i64 count = std::min({most, rows.taps - h, kPlanesAtOnce - 1});
        reduce(row_at(d, h), count, height.tap_step() * call.strides.row, span, (row_items + item).bytes);
        job.source = row_items + item;
        return count;
      };
      const RowReducer::Loader loader(next_rows);
      reducer.run({.width = item, .from = {0, 0, item}, .target = to}, depths.taps * rows.taps, row_items,
                  &loader);
    };
    for (i64 i = 0; call.has_divisors() && i < kPlanesAtOnce; ++i) divisors.set_real(i, 1);
    const i64 line = share.begin / width.targets();
    i64 w = share.begin % width.targets(), h = line % height.targets();
    i64 d = line / height.targets() % depth.targets(), plane = share.begin / call.target_pixels();
    for (i64 first = share.begin; first < share.end; first += kPlanesAtOnce) {
      Output output(call);
      output.skip(first), output.width = std::min(kPlanesAtOnce, share.end - first), output.room = 0;
      if (call.has_divisors()) output.column_divisors = divisors;
      for (i64 i = 0; i < output.width; ++i) {
        reduce_window(plane, depth.window(d), height.window(h), width.window(w), items + i * item);
        if (call.has_divisors())
          divisors.set_real(i, depth.divisor(d) * height.divisor(h) * width.divisor(w));
        if (++w < width.targets()) continue;
        if (w = 0; ++h < height.targets()) continue;
        if (h = 0; ++d == depth.targets()) d = 0, ++plane;
      }
      write(items.bytes, output);
    }
  });
}

bool takes_global(const Call& call) {
  return !call.backward && call.has_dense_planes() && call.source_pixels() >= call.lanes() &&
         !(call.has_bytes() && call.finds_indices());
}

void run_global(const Call& call) {
  const auto reduce = reducer_for(call);
  const auto write = writer_for(call);
  const i64 pixels = call.source_pixels(), item = call.lanes() * call.parts();
  const auto finish = [&, whole = Output(call)](LanePointer items, Span planes) {
    Output output = whole;
    output.skip(planes.begin), output.width = planes.size(), output.room = 0;
    write(items.bytes, output);
  };

  const Pieces segments(pixels,
                        std::max(kLeastSegment, ceil_div(pixels, ceil_div(kLeastTasks, call.planes))));
  if (segments.count == 1) {
    return parallel(call, call.planes, [&](Span share) {
      const LaneScratch items((kPlanesAtOnce + kSideBySide) * item, call.lane_bytes);
      for (i64 first = share.begin; first < share.end; first += kPlanesAtOnce) {
        const Span planes{first, std::min(first + kPlanesAtOnce, share.end)};
        for (i64 p = first, end; p < planes.end; p = end) {
          end = std::min(call.batch_end(p), planes.end);
          reduce(call.plane_address(p), end - p, call.strides.plane, {0, pixels},
                 (items + (p - first) * item).bytes);
        }
        finish(items, planes);
      }
    });
  }

  const i64 tasks = call.planes * segments.count, room = round_up(call.planes, call.lanes());
  const LaneScratch parts((tasks + 2 * room) * item, call.lane_bytes);
  parallel(call, tasks, [&](Span share) {
    for (i64 i = share.begin; i < share.end; ++i)
      reduce(call.plane_address(i / segments.count), 1, 0, segments[i % segments.count],
             (parts + i * item).bytes);
  });
  parallel(call, 1, [&](Span) {
    const RowJob job{.rows = call.planes,
                     .width = call.lanes(),
                     .from = {0, segments.count * item, item},
                     .to = {0, item},
                     .source = parts,
                     .target = parts + tasks * item,
                     .twin = call.lanes(),
                     .source_has_indices = true};
    RowReducer(call).run(job, segments.count, job.target + room * item);
    finish(job.target, {0, call.planes});
  });
}

}  // namespace pooling
