// The part of the source that a tile reads: in place where it can be, and otherwise as a copy in scratch
// memory.
#pragma once

#include "input_reader.hpp"
#include "width_pass.hpp"

namespace pooling {

// Rows of lanes, in the source or in scratch memory.
struct TileRows {
  LanePointer first;
  i64 row_step, slice_step;
  bool has_indices = false;
};

class TileSource {
 public:
  Span rows{};  // The columns are the width pass's.

  TileSource(const Call& call, const Tiling& tiling, const WidthPass& width_pass);

  // `same` says that the rows' weights are those of the last band.
  void select_rows(Span band, bool same);
  i64 row_lanes() const { return width_pass_.sources.size() * call_.channels; }

  // The tile in some slices, the first of them `offset` elements into `plane`. `reach` lanes can be read past
  // it. Its pointer is null if it cannot be read in place.
  TileRows in_place(i64 plane, i64 offset, i64 slices, i64 slice_step, i64 reach) const;
  // These make a dense copy, which lasts until the next one. They take the whole tile of some planes, the
  // tile at some depths of one plane, or some of its rows. The last two return how many of `most` they took.
  TileRows copy_planes(Span planes) const;
  i64 copy_depths(i64 plane, i64 first, i64 most) const;
  i64 copy_rows(i64 plane, i64 first, i64 most) const;
  LanePointer copy() const { return copy_ + tiling_.margin; }

 private:
  i64 corner(i64 row) const {
    return row * call_.strides.row + width_pass_.sources.begin * call_.strides.pixel;
  }
  LanePointer read(i64 plane, i64 depth, i64 first_row, i64 count, i64 step, LanePointer to) const;

  const Call& call_;
  const Tiling& tiling_;
  const WidthPass& width_pass_;
  const InputReader reader_;
  const LaneScratch copy_, row_weights_;
};

}  // namespace pooling
