// Products of two matrices as they lie. A task is a band of rows times some panels, which it packs in turn.
#include "layers/copy.hpp"
#include "matmul.h"
#include "simd/pages.hpp"
#include "simd/stealing.hpp"
#include "tile.hpp"

namespace matmul {
namespace {

constexpr i64 kBandRows = 240, kChunk = 4 * kRun, kCopyPitch = kChunk + 16;

struct Task {
  const PlanBmm& p;
  const float *left, *right, *bias;
  float* target;
  i64 rows, columns;
  float* const panel = workspace((kChunk + kBandRows + 1) * kColumns + kBandRows * kCopyPitch);
  // The last panel's sums and bias, if it would reach past the target. Then the rows, if they have gaps.
  float *const edge = panel + kChunk * kColumns, *const edge_bias = edge + kBandRows * kColumns;
  float* const copies = edge_bias + kColumns;

  KERNEL void pack(const float* from, i64 count, i64 depth) const {
    const i64 down = p.right[2], across = p.right[3];
    if (down == 1 && across != 1) {
      const float* runs[kColumns];
      for (i64 c = 0; c < count; ++c) runs[c] = from + c * across;
      return pack_columns(runs, count, depth, panel, kColumns);
    }
    for (float *to = panel, *end = panel + depth * kColumns; to != end; to += kColumns, from += down) {
      UNROLL for (i64 c = 0; c < kColumns; c += kWidth) {
        prefetch_ahead(from, (16 * down + c) * sizeof(float));
        if (c < count) store(to + c, across == 1 ? get(from + c, count - c) : Floats{});
      }
      for (i64 c = 0; across != 1 && c < count; ++c) to[c] = from[c * across];
    }
  }

  // A transposed matrix is read in the order of memory.
  void copy_rows(const float* from, i64 depth) const {
    constexpr i64 kStep = kLine / sizeof(float);
    const i64 down = p.left[2], across = p.left[3];
    for (i64 k = 0; k < depth; k += kStep, from += kStep * across) {
      for (i64 next = 2 * kStep; down == 1 && next < 3 * kStep; ++next)
        for (i64 r = 0; r < rows; r += kStep) prefetch_ahead(from, (next * across + r) * sizeof(float));
      copy_matrix({from, down, across}, {copies + k, kCopyPitch, 1}, rows, std::min(kStep, depth - k));
    }
  }

  void sweep(const float* band, i64 pitch, Span chunk, i64 column) const {
    const i64 count = std::min(kColumns, columns - column);
    const bool is_whole = count % kWidth == 0;
    pack(right + chunk.begin * p.right[2] + column * p.right[3], count, chunk.size());
    const float* start = !bias ? kZeros : is_whole ? bias + column : edge_bias;
    if (start == edge_bias) std::fill(std::copy_n(bias + column, count, edge_bias), copies, 0);
    Tile tile{.panel = panel,
              .depth = chunk.size(),
              .sums = is_whole ? target + column : edge,
              .sums_pitch = is_whole ? p.target[2] : kColumns};
    tile.start_pitch = chunk.begin ? tile.sums_pitch : 0;
    for (i64 first = 0, some; first < rows; first += some, tile.sums += some * tile.sums_pitch) {
      some = next_rows(rows - first);
      for (i64 r = 0; r < some; ++r) {
        tile.rows[r] = band + (first + r) * pitch;
        UNROLL for (i64 c = 0; c < kColumns; c += kLine / sizeof(float))
            prefetch_ahead(tile.sums, ((some + r) * tile.sums_pitch + c) * sizeof(float));
      }
      tile.start = chunk.begin ? tile.sums : start;
      multiply(tile, some, ceil_div(count, kWidth));
    }
    for (i64 row = 0; !is_whole && chunk.end == p.depth && row < rows; ++row)
      copy_run(target + row * p.target[2] + column, edge + row * kColumns, count);
  }

  void run() const {
    const Pieces chunks(p.depth, kChunk, kRun);
    const bool in_place = p.left[3] == 1;
    for (i64 c = 0; c < chunks.count; ++c) {
      const float* band = left + chunks[c].begin * p.left[3];
      if (!in_place) copy_rows(band, chunks[c].size());
      for (i64 column = 0; column < columns; column += kColumns)
        sweep(in_place ? band : copies, in_place ? p.left[2] : kCopyPitch, chunks[c], column);
    }
  }
};

}  // namespace
}  // namespace matmul

int dnnl_ops_plan_bmm(const void* problem, void* const* operands, int threads) {
  using namespace matmul;
  const auto& p = *static_cast<const PlanBmm*>(problem);
  const auto* bias = static_cast<const float*>(operands[3]);
  const i64 batch = p.batch[0] * p.batch[1], wanted = ceil_div(threads > 1 ? 6 * threads : 1, batch);
  // Each band packs all its panels, and each group of panels copies rows that have gaps.
  const i64 least = (p.left[3] == 1 ? 1 : 3) * kColumns, most_groups = ceil_div(p.columns, least);
  const i64 band_count = std::max(ceil_div(p.rows, kBandRows), ceil_div(threads, batch * most_groups));
  const Pieces bands(p.rows, ceil_div(p.rows, band_count), kRows);
  const Pieces groups(p.columns, std::max(p.columns / ceil_div(wanted, bands.count), least), kColumns);
  const i64 each = bands.count * groups.count;
  if (batch == 1 && p.target[2] == p.columns)
    prefer_huge_pages(operands[2], p.rows * p.columns * sizeof(float));
  parallel_stealing(threads, batch * each, batch * (p.rows + 8) * p.columns * p.depth / 16, [&](auto take) {
    for (i64 task; take(task);) {
      const i64 matrix = task / each;
      const Span band = bands[task % each / groups.count], group = groups[task % groups.count];
      const auto start = [&](int operand, const i64* strides) {
        return static_cast<float*>(operands[operand]) + matrix / p.batch[1] * strides[0] +
               matrix % p.batch[1] * strides[1];
      };
      Task{.p = p,
           .left = start(0, p.left) + band.begin * p.left[2],
           .right = start(1, p.right) + group.begin * p.right[3],
           .bias = bias ? bias + group.begin : nullptr,
           .target = start(2, p.target) + band.begin * p.target[2] + group.begin,
           .rows = band.size(),
           .columns = group.size()}
          .run();
    }
  });
  return PLAN_DONE;
}
