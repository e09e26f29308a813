// The kernels that apply the taps of one axis. They compute in float32, or in float64 if `wide`.
#pragma once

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

// The taps for a pass along adjacent elements, laid out for a vector of targets at a time. All its targets
// read windows of one size, so a window may hold elements that are no tap, with zero weights.
class Band {
 public:
  Band() = default;
  explicit Band(const TapTable& table);

  // The windows of a vector's targets start within one vector of sources, so that shuffles can pick them.
  // Such a pass reads, but ignores, up to a vector beyond its last source.
  bool permutes() const { return permutes_; }
  // Rows shorter than 16 bytes that cannot be permuted have no band.
  bool exists() const { return !blocks_.empty(); }
  Span window(i64 target) const { return {first_[target], first_[target] + blocks_[target / lanes_].size}; }
  // Steps and length are 1, and the targets start at a multiple of the lanes.
  void run(const TapTable& table, const Pass& pass) const;

 private:
  struct Block {
    i64 size, base, weights;  // of each window; the least `first_`; where its weights begin
  };
  template <class A>
  struct Kernels;

  void place_windows(const Taps& taps, i64 least_size);
  template <class A>
  void lay_out_weights(const Taps& taps, std::vector<A>& weights);

  i64 lanes_ = 1;
  bool permutes_ = false;
  std::vector<int32_t> first_;  // padded to whole vectors
  std::vector<Block> blocks_;
  std::vector<float> narrow_;
  std::vector<double> wide_;
};

}  // namespace resampling
