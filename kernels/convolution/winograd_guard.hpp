// Says which outputs Winograd's method may write.
//
// Its rounding error follows the magnitudes in a whole tile, but an output's error is promised relative to
// the terms of its own window. So the guard estimates both, from each pixel's magnitude and a profile of the
// weights. An output whose window is too faint for its tile is summed directly.
#pragma once

#include <vector>

#include "epilogue.hpp"

class WinogradGuard {
 public:
  WinogradGuard(const PlanConvolution& p, const float* source);

  // Bit 4 * y + x is set for each output of this tile that must be summed directly. It is fastest in order.
  unsigned refused(const Pixel& tile);

 private:
  void move_to(const Pixel& tile);
  void measure(const float* pixels, i64 count, float* to) const;
  float* line(i64 plane, i64 y) { return lines_.data() + (plane * 6 + y) * 3 * columns_; }

  const PlanConvolution& p_;
  const float* source_;
  const i64 columns_;
  // Under one row of tiles, with its padding: [kernel depth, 6, 3, columns]. The three are each pixel's mass,
  // its energy, and the noise that it brings to a tile.
  std::vector<float> lines_;
  i64 plane_ = -1, row_ = -1;
};
