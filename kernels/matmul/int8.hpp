// Products in int8, with a scale for each block of 64 values in a row of either factor.
//
// Without VNNI, x86 multiplies unsigned by signed bytes and adds neighbours into 16 bits, with saturation.
// Widening each such sum would halve the speed. So a block's scale is chosen to make 16 bits enough:
// - The magnitudes of two neighbours add up to at most 128. Times 255, that cannot saturate.
// - Each of the two sets of 32 values that meet in one 16-bit lane has a length of at most 181. By
//   Cauchy-Schwarz, their dot product is then within 181 * 181 < 2^15, so what wraps on the way comes back.
// The integer sums are exact, and the same with or without VNNI.
#pragma once

#include "tile.hpp"

namespace matmul {

struct Block {
  static constexpr i64 kValues = 64;
  int8_t values[kValues];
  float scale;    // NaN if a value was not finite
  int32_t start;  // cancels the 128 that makes the weights unsigned
};

// A panel holds for each block 16 steps of four unsigned bytes in each lane, and then the lanes' scales.
constexpr i64 kPanelBlockBytes = kColumns * (Block::kValues + sizeof(float));

// `factors` may be null.
void quantize(const float* row, const float* factors, i64 depth, Block* blocks);

// The rows are Blocks, and the depth counts them.
template <>
void multiply<Block>(const Tile& tile, i64 rows, i64 vectors);

}  // namespace matmul
