// The pass along the width, for one band of columns at a time: its tables, and the calls of its kernel.
#pragma once

#include "reduce_rows.hpp"
#include "tiling.hpp"
#include "width_kernels.hpp"

namespace pooling {

// A wide window with a stride of 1, as a few shifted rows. Each level combines `radix` neighbouring blocks of
// the level before, so the cost grows with the logarithm of the width.
struct Ladder {
  static constexpr int kMostLevels = 20, kMostTaps = RowReducer::kMostTaps * kMostLevels;
  struct Level {
    i64 radix, block;
  } levels[kMostLevels];
  struct Tap {
    i64 level, shift;
  } taps[kMostTaps];
  i64 level_count = 0, tap_count = 0;

  void build(i64 kernel, i64 tap_step, bool sums);
};

class WidthPass {
 public:
  Span targets{}, sources{};
  bool overhangs = false;  // whether the kernel will read padding
  i64 lead = 0;            // lanes of padding before the first real element of a row

  WidthPass(const Call& call, const Tiling& tiling, const RowReducer& reducer);

  // The scratch memory that reduce() needs, in lanes.
  i64 ladder_lanes() const { return ladder_.level_count * ladder_apart(); }
  // For each lane of a source row: its column if the call finds indices, and its weight if it is weighted.
  const int32_t* tags() const { return call_.finds_indices() ? tags_.data() : nullptr; }
  LanePointer weights() const { return weights_; }
  // For each lane of an output row, if the windows' divisors differ.
  LanePointer divisors() const { return divisors_; }

  // Moves to another band. Returns whether its rows differ in shape from the last one's.
  bool select(Span band);
  // `first` is the first real element of the first row.
  void reduce(LanePointer first, i64 pitch, i64 twin, LanePointer ladder, const Output& output) const;

 private:
  i64 ladder_apart() const { return ladder_rows_ * tiling_.pitch + tiling_.margin; }
  void fill_divisors(LanePointer table, Span outputs, bool reciprocals) const;
  template <class I>
  void list_windows();
  void slide(WidthJob job, LanePointer ladder, Output output) const;

  const Call& call_;
  const Tiling& tiling_;
  const RowReducer& reducer_;
  const i64 copies_;  // of each window in the tables
  const i64 listed_;
  Scratch<int32_t> starts_, tags_;  // The starts are followed by as many lengths.
  LaneScratch table_, weights_, divisors_;
  Ladder ladder_;
  i64 ladder_rows_ = 0, taps_ = 0;
  WidthKernel* kernel_ = nullptr;
  bool inner_ = false;
};

}  // namespace pooling
