// Cuts a pooling problem into tiles whose partial results stay in the first-level cache.
#pragma once

#include "kernels.hpp"

namespace pooling {

// A slice is one depth of one output plane. A tile is some columns of some rows of one slice, or several
// whole slices.
struct Tiling {
  static constexpr i64 kTileBytes = 12 * 1024;

  Tiling(const Call& call, Kernel kernel);
  i64 tiles() const { return columns.count * slices.count * rows.count; }

  Kernel kernel;
  bool padded;       // whether rows in scratch memory have their padding written out
  bool shares_rows;  // whether tall, overlapping windows share their partial results
  bool has_depth;
  bool in_place;  // whether the passes can read the source itself, at least away from its ends
  Pieces columns, rows, slices;
  i64 pitch;          // of a row in scratch memory, in lanes
  i64 margin;         // lanes that may be read before the first row and after the last
  i64 source_rows;    // the most that one slice of a tile reads
  i64 copied_lanes;   // the room for a copy of the source
  bool copies_tiles;  // whether that holds a whole tile, or only some taps at a time
  bool fits;          // whether the scratch memory stays within its bound
};

}  // namespace pooling
