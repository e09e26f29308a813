// Windows of 3 by 3 on one channel, along the height and the width at once.
#pragma once

#include "output_writer.hpp"

namespace pooling {

// The tile's rows are whole rows. They may be read a vector before their start, and this many lanes after
// their end.
constexpr i64 kWindow3x3Reach = 2 * VECTOR_BYTES;

struct Window3x3Job {
  LanePointer source;  // the first of `real_rows`
  i64 twin;            // 0 if the source has no indices
  i64 slices, slice_step, row_step;
  i64 rows;  // of the output, in each slice
  i64 top;   // the first window's first row, which may be padding
  Span real_rows;
  i64 padding, width;
};

void pool_window3x3(const Call& call, const Window3x3Job& job, const Output& output);

}  // namespace pooling
