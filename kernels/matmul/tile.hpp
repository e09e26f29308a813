// The inner loop of linear layers, batched products and attention: a few rows times a panel of columns.
#pragma once

#include "simd/convert.hpp"
#include "simd/rows.hpp"

namespace matmul {

// The sums of a tile fill three quarters of the registers.
constexpr int kRows = 6, kVectors = VECTOR_BYTES == 64 ? 4 : 2;
constexpr i64 kColumns = kVectors * kWidth, kLine = 64;
// So many products are summed before they join the rest, which keeps the error of a long sum small.
constexpr i64 kRun = 128;

// Few rows can take several panels at once. That hides the latency of the sums, and memory delivers several
// streams faster than one.
constexpr int most_panels(i64 rows) { return rows == 1 ? 4 : rows <= 3 ? 2 : 1; }

// Two bfloat16 that follow each other in depth. Both factors can be made of these.
enum class Pair : uint32_t {};

// sums = start + rows * panels
struct Tile {
  const void* rows[kRows];
  const void* panel;
  i64 depth;
  const float* start;
  i64 start_pitch;
  float* sums;
  i64 sums_pitch;
  i64 panel_pitch = kColumns;  // in cells, from one step in depth to the next
  i64 panel_bytes = 0;         // from one panel to the next
  // Memory to fetch meanwhile, `ahead_step` bytes further for each line that the tile reads of its panel.
  const void* ahead = nullptr;
  i64 ahead_step = 0;
};

alignas(64) inline constexpr float kZeros[most_panels(1) * kColumns] = {};

// `vectors` are those of one panel or of most_panels(rows). Only floats and Pairs can take part of a panel.
// A panel of BFloat16 holds Pairs too, and is multiplied with rows of floats.
template <class Cell = float>
void multiply(const Tile& tile, i64 rows, i64 vectors);

// The rows of the next tile. Four and four keep the multipliers busier than six and two.
inline i64 next_rows(i64 left) { return left > kRows + 3 ? kRows : left > kRows ? (left + 1) / 2 : left; }

// The vectors of the next tile.
inline i64 next_vectors(i64 rows, i64 left) {
  return left >= most_panels(rows) * kVectors ? most_panels(rows) * kVectors : std::min<i64>(left, kVectors);
}

// Lays `count` runs of `depth` elements side by side, as the lanes of [depth, pitch]. A null run is zeros,
// and so are those that fill the last vector.
void pack_columns(const float* const* runs, i64 count, i64 depth, float* panel, i64 pitch);

}  // namespace matmul
