#include "input_reader.hpp"

#include "kernels.hpp"

namespace pooling {

namespace {

constexpr i64 kGathered = 256;

template <class T, class A>
KERNEL void read_rows(const Call& call, i64 start, InputReader::Extent rows, i64 width,
                      const InputReader::Weights* weights, void* lanes) {
  const T* from = static_cast<const T*>(call.source) + start;
  const T* const end = static_cast<const T*>(call.source) + call.source_extent;
  A* to = static_cast<A*>(lanes);
  const auto each_vector_of_row = [&](auto finish) {
    i64 i = 0;
    for (; i < width - kLanes<A>; i += kLanes<A>) {
      prefetch_ahead(from + i, kPrefetchBytes / 2);
      store(to + i, finish(Cells<T, A>::load(from + i), i));
    }
    const i64 left = end - (from + i);
    store(to + i, finish(left >= kLanes<A> ? Cells<T, A>::load(from + i) : load_some<A>(from + i, left), i));
  };
  if (width == 1 && !weights) {
    i64 row = 0;
    if constexpr (std::is_same_v<T, A>) {
      for (; row + kLanes<A> <= rows.count; row += kLanes<A>) {
        const T* const first = from + row * rows.stride;
        if (rows.stride == 2 && first + 2 * kLanes<A> <= end) {
          store(to + row, shuffle<Unzip<kLanes<A>, kLanes<A>, 1, 0>>(load<Vec<A>>(first),
                                                                     load<Vec<A>>(first + kLanes<A>)));
        } else {
          unrolled<kLanes<A>>([&](int i) { to[row + i] = first[i * rows.stride]; });
        }
      }
      for (; row < rows.count; ++row) to[row] = from[row * rows.stride];
    }
    for (; row < rows.count; row += kGathered) {  // Converted a while after they are stored, which is faster.
      T elements[kGathered];
      const i64 count = std::min(kGathered, rows.count - row);
      store(elements + (count - 1) / kLanes<A> * kLanes<A>, Vec<uint8_t, kLanes<A> * sizeof(T)>{});
#pragma GCC unroll 4
      for (i64 i = 0; i < count; ++i) elements[i] = from[(row + i) * rows.stride];
      for (i64 i = 0; i < count; i += kLanes<A>) store(to + row + i, Cells<T, A>::load(elements + i));
    }
    return;
  }
  for (i64 row = 0; row < rows.count; ++row, from += rows.stride, to += width) {
    if constexpr (!std::is_integral_v<T> && !std::is_integral_v<A>) {
      if (weights) {
        const A weight = A(weights->factor) * weights->rows.as<A>()[row], *columns = weights->columns.as<A>();
        each_vector_of_row([=](Vec<A> v, i64 i) { return v * (weight * load<Vec<A>>(columns + i)); });
        continue;
      }
    }
    each_vector_of_row([](Vec<A> v, i64) { return v; });
  }
}

}  // namespace

InputReader::InputReader(const Call& call, i64 lane_bytes)
    : call_(call), holds_lanes_(element_bytes(call.dtype) >= 4) {
  read_rows_ = with_any_type(call.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) <= 2) {
      if (lane_bytes == 2) return read_rows<T, int16_t>;
    }
    return read_rows<T, Real<T>>;
  });
}

LanePointer InputReader::read(i64 start, std::initializer_list<Extent> box, LanePointer to) const {
  Extent merged[6] = {{1, 1}};  // the innermost first
  int count = 1;
  for (const Extent* extent = box.end(); extent-- != box.begin();) {
    if (extent->count == 0) return to;
    if (Extent& inner = merged[count - 1]; extent->stride == inner.count * inner.stride) {
      inner.count *= extent->count;
    } else if (extent->count > 1) {
      merged[count++] = *extent;
    }
  }
  if (count == 1) merged[count++] = {1, 0};
  return read(start, merged, count, to);
}

LanePointer InputReader::read_planes(Span planes, i64 start, const std::array<Extent, 4>& box,
                                     LanePointer to) const {
  for (i64 first = planes.begin, end; first < planes.end; first = end) {
    end = std::min(call_.batch_end(first), planes.end);
    to = read(call_.plane_start(first) + start,
              {{end - first, call_.strides.plane}, box[0], box[1], box[2], box[3]}, to);
  }
  return to;
}

LanePointer InputReader::read(i64 start, const Extent* extents, int count, LanePointer to) const {
  const Extent outer = extents[count - 1];
  if (count == 2) {
    read_rows_(call_, start, outer, extents[0].count, nullptr, to.bytes);
    return to + outer.count * extents[0].count;
  }
  for (i64 i = 0; i < outer.count; ++i) to = read(start + i * outer.stride, extents, count - 1, to);
  return to;
}

}  // namespace pooling
