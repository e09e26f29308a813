// Copies a box of the source into scratch memory, as dense lanes. This is how a kernel that is compiled for
// its lanes alone reads 16-bit floats, bytes and strided views: a tile at a time, within the cache.
#pragma once

#include <array>
#include <initializer_list>

#include "call.hpp"

namespace pooling {

class InputReader {
 public:
  struct Extent {
    i64 count, stride;
  };
  // Each element is multiplied by the factor, its row's weight and its column's weight.
  struct Weights {
    double factor;
    LanePointer rows, columns;
  };

  InputReader(const Call& call, i64 lane_bytes);

  // Whether the source's elements are lanes already.
  bool holds_lanes() const { return holds_lanes_; }
  LanePointer in_place(i64 element) const {
    return LanePointer{static_cast<char*>(const_cast<void*>(call_.source)), element_bytes(call_.dtype)} +
           element;
  }

  // The box starts at element `start`, and has at most five extents, the outermost first. These functions may
  // write a vector past what they return, which is the end of the copy.
  LanePointer read(i64 start, std::initializer_list<Extent> box, LanePointer to) const;
  // The same box, of at most four extents, from each of some planes. `start` counts from a plane's start.
  LanePointer read_planes(Span planes, i64 start, const std::array<Extent, 4>& box, LanePointer to) const;
  LanePointer read_weighted(i64 start, Extent rows, i64 width, const Weights& weights, LanePointer to) const {
    read_rows_(call_, start, rows, width, &weights, to.bytes);
    return to + rows.count * width;
  }

 private:
  LanePointer read(i64 start, const Extent* extents, int count, LanePointer to) const;

  const Call& call_;
  bool holds_lanes_;
  void (*read_rows_)(const Call&, i64 start, Extent rows, i64 width, const Weights*, void* to);
};

}  // namespace pooling
