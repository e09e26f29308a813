#include "tile.hpp"

#include <array>

#include "simd/transpose.hpp"

namespace matmul {
namespace {

template <int Rows, int Vectors, bool Fetches>
KERNEL void multiply_tile(const Tile& tile) {
  const float* rows[Rows];
  UNROLL for (int r = 0; r < Rows; ++r) rows[r] = tile.rows[r];
  const float* panel = tile.panel;
  const i64 pitch = tile.panel_pitch, ahead_step = tile.ahead_step;
  intptr_t ahead = reinterpret_cast<intptr_t>(tile.ahead);
  for (i64 k = 0; k < tile.depth;) {
    Floats sums[Rows][Vectors] = {};
    const i64 end = std::min(k + kRun, tile.depth);
    do {
      if constexpr (Fetches) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        if constexpr (kVectors > 2)
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + ahead_step), 0, 2);
        ahead += kVectors / 2 * ahead_step;
      }
      Floats columns[Vectors];
      UNROLL for (int v = 0; v < Vectors; ++v) columns[v] = get(panel + v * kWidth);
      UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats element = splat(rows[r][k]);
        UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += element * columns[v];
      }
      panel += pitch;
    } while (++k < end);
    float* to = tile.sums;
    const float* from = k > kRun ? to : tile.start;
    const i64 to_pitch = tile.sums_pitch, from_pitch = k > kRun ? to_pitch : tile.start_pitch;
    UNROLL for (int r = 0; r < Rows; ++r, to += to_pitch, from += from_pitch) {
      UNROLL for (int v = 0; v < Vectors; ++v) store(to + v * kWidth, get(from + v * kWidth) + sums[r][v]);
    }
  }
}

}  // namespace

void multiply(const Tile& tile, i64 rows, i64 vectors) {
  // Only whole panels fetch ahead, and count as one more width.
  static constexpr auto kTable = with_indices<kRows*(kVectors + 1)>([](auto... i) {
    return std::array{
        &multiply_tile<decltype(i)::value % kRows + 1, std::min(decltype(i)::value / kRows + 1, kVectors),
                       decltype(i)::value / kRows == kVectors>...};
  });
  kTable[(vectors - 1 + (vectors == kVectors && tile.ahead_step)) * kRows + rows - 1](tile);
}

KERNEL void pack_columns(const float* const* runs, i64 count, i64 depth, float* panel, i64 pitch) {
  for (i64 first = 0; first < count; first += kWidth) {
    cover(depth, [=](i64 k, i64 lanes) {
      Floats square[kWidth];
      UNROLL for (int i = 0; i < kWidth; ++i) square[i] =
          first + i < count && runs[first + i] ? get(runs[first + i] + k, lanes) : Floats{};
      transpose(square);
      UNROLL for (int i = 0; i < kWidth; ++i) {
        if (i < lanes) store(panel + (k + i) * pitch + first, square[i]);
      }
    });
  }
}

}  // namespace matmul
