// Combines whole rows, lane by lane. Every pass but the one along the width is made of this.
#pragma once

#include "call.hpp"

namespace pooling {

// target[plane][row][i] = the combination of source[plane][row][tap][i] over the taps, and of
// carry[plane][row][i] if there is a carry. Rows are read in whole vectors, and the lanes past their ends are
// written as the identity.
struct RowJob {
  struct Steps {
    i64 plane = 0, row = 0, tap = 0;
  };
  i64 planes = 1, rows = 1, width = 0;
  Steps from, to;  // through the source, and through the target and the carry
  LanePointer source, target, carry;

  // The rest is for indices, which lie `twin` lanes after their values.
  i64 twin = 0;
  bool source_has_indices = false;
  i64 tag = 0;  // added to the index of the first tap of the first row
  Steps tag_steps;
  const int32_t* column_tags = nullptr;
};

class RowReducer {
 public:
  static constexpr int kMostTaps = 5;  // in one pass
  // Points the job's source and tag at tap `first`, and returns how many taps it finds there: 1 to `most`.
  using Loader = FunctionRef<i64(i64 first, i64 most, RowJob& job)>;

  explicit RowReducer(const Call& call);

  // Any number of taps. A sum of more than sum_block(0) needs `spare`, laid out as the target is.
  void run(const RowJob& job, i64 taps, LanePointer spare, const Loader* load = nullptr) const;
  // Adds partial results, laid out as the job's target is, to its carry, or copies them.
  void merge(LanePointer rows, RowJob job) const;
  // Sets `count` lanes, rounded up to whole vectors, to the identity.
  void clear(LanePointer lanes, i64 twin, i64 count) const { clear_(lanes.bytes, twin, count); }

 private:
  void chain(RowJob job, Span taps, const Loader* load) const;
  void passes(RowJob& job, i64 taps) const;

  bool sums_;
  int most_taps_;
  void (*loops_[2][kMostTaps])(const RowJob&);  // by source_has_indices, and by taps
  void (*clear_)(void* lanes, i64 twin, i64 count);
};

}  // namespace pooling
