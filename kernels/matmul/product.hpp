// The inner loop of dense convolutions: a few rows of a matrix times one panel of weights.
#pragma once

#include <array>
#include <cmath>

#include "simd/rows.hpp"

// The sums of a tile fill three quarters of the registers.
constexpr int kTileRows = 6, kTileVectors = VECTOR_BYTES == 64 ? 4 : 2;
constexpr i64 kPanel = kTileVectors * kWidth;

struct Product {
  const float* rows;
  i64 pitch;
  const float* panel;  // [depth, vectors]
  i64 depth;
  // Memory to fetch meanwhile, `ahead_step` bytes further for each step in depth.
  const void* ahead;
  i64 ahead_step;
  // A row may lie in several runs of `depth` elements, as a window does in an image.
  i64 runs = 1, run_step = 0;
};

template <int Rows, int Vectors>
inline void multiply(const Product& product, Floats (&sums)[Rows][Vectors]) {
  UNROLL for (int r = 0; r < Rows; ++r) { UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = Floats{}; }
  const i64 pitch = product.pitch, ahead_step = product.ahead_step;
  const float* panel = product.panel;
  [[maybe_unused]] Floats others[Rows] = {};
  intptr_t ahead = reinterpret_cast<intptr_t>(product.ahead);
  i64 run = 0;
  do {
    const float *upper = product.rows + run * product.run_step, *lower = Rows > 3 ? upper + 3 * pitch : upper;
    const float* end = upper + product.depth;
    if constexpr (Vectors == 1) {  // So few sums would each wait for their last product.
      for (; end - upper >= 2; upper += 2, lower += 2, panel += 2 * kWidth) {
        const Floats even = get(panel), odd = get(panel + kWidth);
        UNROLL for (int r = 0; r < Rows; ++r) {
          const float* pair = (r < 3 ? upper : lower) + r % 3 * pitch;
          sums[r][0] += splat(pair[0]) * even, others[r] += splat(pair[1]) * odd;
        }
      }
    }
    if (Vectors > 1 && upper == end) __builtin_unreachable();
    for (; upper != end; ++upper, ++lower, panel += Vectors * kWidth) {
      if constexpr (Vectors > 1) __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      ahead += ahead_step;
      Floats weights[Vectors];
      UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = get(panel + v * kWidth);
      UNROLL for (int r = 0; r < Rows; ++r) {
        // Not one expression: under UBSan, GCC 12 miscompiles a subscript of a conditional.
        const float* const row = r < 3 ? upper : lower;
        const Floats element = splat(row[r % 3 * pitch]);
        UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += element * weights[v];
      }
    }
  } while (++run < product.runs);
  if constexpr (Vectors == 1) {
    UNROLL for (int r = 0; r < Rows; ++r) sums[r][0] += others[r];
  }
}

// The rows of the next tile. Four and four keep the multipliers busier than six and two.
inline int tile_rows(i64 left) {
  return left > kTileRows + 3 ? kTileRows : left > kTileRows ? (left + 1) / 2 : left;
}

// Tile<rows, vectors>::run, for sizes that are known only at run time. It is static, because GCC would
// share one table between files whose anonymous Tiles have the same name.
template <template <int, int> class Tile>
static auto tile_function(int rows, int vectors) {
  static constexpr auto kTable = with_indices<kTileRows * kTileVectors>([](auto... i) {
    return std::array{
        &Tile<decltype(i)::value / kTileVectors + 1, decltype(i)::value % kTileVectors + 1>::run...};
  });
  return kTable[(rows - 1) * kTileVectors + vectors - 1];
}

// Threads as a grid over the rows and the panels of a product. Each reads all the weights of its panels, and
// prepares all of its rows: `panel_cost` is the first in rows' worth of work, and `row_cost` the second in
// panels'.
struct Grid {
  i64 down = 1, across = 1;
  Grid(int threads, i64 rows, i64 panels, double row_cost, double panel_cost) {
    double least = INFINITY;
    for (i64 parts = 1; parts <= std::min<i64>(threads, panels); ++parts) {
      const i64 bands = std::min(threads / parts, rows);
      const double cost = (ceil_div(rows, bands) + panel_cost) * (ceil_div(panels, parts) + row_cost);
      if (cost < least) least = cost, down = bands, across = parts;
    }
  }
};
