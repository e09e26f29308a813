// The kernels that apply the taps of one axis. They compute in float32, or in float64 if `wide`.
#pragma once

#include <memory>

#include "taps.hpp"

namespace resampling {

// `count` like problems, a pitch apart. In each, neighbours along the axis are a step apart, and each is a
// run of `length` adjacent elements.
struct Pass {
  const void* from;
  void* to;
  Span targets;  // `to` points at the first of these,
  i64 origin;    // and `from` at this source.
  i64 from_step, to_step, length;
  i64 count, from_pitch, to_pitch;
  i64 from_ahead = 0,
      to_ahead = 0;  // in bytes: what to prefetch, where it is a tensor and not scratch memory
};

// The taps with their weights in the type of the sums.
struct TapTable {
  Taps taps;
  bool wide = false;
  std::vector<float> narrow;

  TapTable() = default;
  TapTable(Taps taps, bool wide);
};

// Adds whole runs: rows for the height, slices for the depth, and pixels for a channels_last width.
void add_runs(const TapTable& table, const Pass& pass);

// The taps for a pass along adjacent elements, laid out for a vector of targets at a time. Steps and length
// are 1, and a pass's targets start at a multiple of the lanes.
class Band {
 public:
  virtual ~Band() = default;
  // The sources that must be there for this target.
  virtual Span window(i64 target) const = 0;
  // How far beyond its last source it may read. It ignores what is there.
  virtual i64 overread_bytes() const = 0;
  void run(const TapTable& table, Pass pass) const;

 private:
  // Fills the first `rows` of the pass. False if a sum was not finite, and may differ from that of the taps.
  virtual bool fill(const Pass& pass, i64 rows) const = 0;
};

// Picks the taps out of registers. Null if they lie too far apart for that.
std::unique_ptr<Band> shuffled_band(const TapTable& table);
// A short dot product for each target. Null if the row is shorter than 16 bytes.
std::unique_ptr<Band> dotted_band(const TapTable& table);

// The vectors of a pass's targets. A partial one goes first, so that it can spill into what is written later.
template <i64 Lanes>
class Blocks {
 public:
  explicit Blocks(const Pass& pass)
      : rows_(pass.count), whole_(pass.targets.size() / Lanes), rest_(pass.targets.size() % Lanes) {
    if (rest_ && pass.to_pitch == pass.targets.size())
      spilling_ = rows_ - ceil_div(Lanes - rest_, pass.to_pitch);
  }

  // Calls fill(block, lanes, whole_rows). In the rows from `whole_rows` on, only that many lanes may be
  // stored.
  void each(auto fill) const {
    for (i64 turn = rest_ ? -1 : 0; turn < whole_; ++turn)
      fill(turn < 0 ? whole_ : turn, rest_, turn < 0 ? spilling_ : rows_);
  }

 private:
  i64 rows_, whole_, rest_, spilling_ = 0;
};

}  // namespace resampling
