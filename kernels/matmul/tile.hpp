// The inner loop of linear layers, batched products and attention: a few rows times a panel of columns.
#pragma once

#include "simd/rows.hpp"

namespace matmul {

// The sums of a tile fill three quarters of the registers.
constexpr int kRows = 6, kVectors = VECTOR_BYTES == 64 ? 4 : 2;
constexpr i64 kColumns = kVectors * kWidth;
// So many products are summed before they join the rest, which keeps the error of a long sum small.
constexpr i64 kRun = 128;

// sums = start + rows * panel
struct Tile {
  const float* rows[kRows];
  const float* panel;
  i64 panel_pitch, depth;
  const float* start;
  i64 start_pitch;
  float* sums;
  i64 sums_pitch;
  // Memory to fetch meanwhile: two lines for each step in depth, `ahead_step` bytes apart.
  const void* ahead = nullptr;
  i64 ahead_step = 0;
};

alignas(64) inline constexpr float kZeros[kColumns] = {};

void multiply(const Tile& tile, i64 rows, i64 vectors);

// The rows of the next tile. Four and four keep the multipliers busier than six and two.
inline i64 next_rows(i64 left) { return left > kRows + 3 ? kRows : left > kRows ? (left + 1) / 2 : left; }

// Lays `count` runs of `depth` elements side by side, as the lanes of [depth, pitch]. A null run is zeros,
// and so are those that fill the last vector.
void pack_columns(const float* const* runs, i64 count, i64 depth, float* panel, i64 pitch);

}  // namespace matmul
