// Batched products of two activations. A task is a block of rows times one panel, which it packs.
#include "matmul.h"
#include "tile.hpp"

namespace matmul {
namespace {

constexpr i64 kBlockRows = 192, kChunk = 4 * kRun;

void pack_panel(const PlanBmm& p, const float* right, i64 columns, i64 depth, float* panel) {
  const i64 down = p.right[2], across = p.right[3];
  if (down == 1 && across != 1) {
    const float* runs[kColumns];
    for (i64 c = 0; c < columns; ++c) runs[c] = right + c * across;
    return pack_columns(runs, columns, depth, panel, kColumns);
  }
  for (i64 k = 0; k < depth; ++k, right += down, panel += kColumns) {
    for (i64 c = 0; c < columns; c += kWidth)
      store(panel + c, across == 1 ? get(right + c, columns - c) : Floats{});
    for (i64 c = 0; across != 1 && c < columns; ++c) panel[c] = right[c * across];
  }
}

void run_task(const PlanBmm& p, const float* left, const float* right, float* target, i64 rows, i64 columns) {
  float* panel = workspace((kChunk + kBlockRows) * kColumns + kRows * kChunk);
  float *sums = panel + kChunk * kColumns, *copies = sums + kBlockRows * kColumns;
  Tile tile{.panel = panel, .sums_pitch = kColumns};
  for (i64 k = 0; k < p.depth; k += kChunk) {
    tile.depth = std::min(kChunk, p.depth - k);
    pack_panel(p, right + k * p.right[2], columns, tile.depth, panel);
    for (i64 first = 0, count; first < rows; first += count) {
      count = next_rows(rows - first);
      for (i64 r = 0; r < count; ++r) {
        const float* row = left + (first + r) * p.left[2] + k * p.left[3];
        for (i64 i = 0; p.left[3] != 1 && i < tile.depth; ++i) copies[r * kChunk + i] = row[i * p.left[3]];
        tile.rows[r] = p.left[3] == 1 ? row : copies + r * kChunk;
      }
      tile.sums = sums + first * kColumns;
      tile.start = k ? tile.sums : kZeros, tile.start_pitch = k ? kColumns : 0;
      multiply(tile, count, ceil_div(columns, kWidth));
    }
  }
  for (i64 row = 0; row < rows; ++row) copy_run(target + row * p.target[2], sums + row * kColumns, columns);
}

}  // namespace
}  // namespace matmul

int dnnl_ops_plan_bmm(const void* problem, void* const* operands, int threads) {
  using namespace matmul;
  const auto& p = *static_cast<const PlanBmm*>(problem);
  const Pieces blocks(p.rows, kBlockRows, kRows);
  const i64 panels = ceil_div(p.columns, kColumns), each = blocks.count * panels,
            batch = p.batch[0] * p.batch[1];
  parallel(threads, batch * each, batch * (p.rows + 8) * p.columns * p.depth / 16, [&](Span own) {
    for (i64 task = own.begin; task < own.end; ++task) {
      const i64 matrix = task / each, column = task % panels * kColumns;
      const Span block = blocks[task % each / panels];
      const auto start = [&](int operand, const i64* strides) {
        return static_cast<float*>(operands[operand]) + matrix / p.batch[1] * strides[0] +
               matrix % p.batch[1] * strides[1];
      };
      run_task(p, start(0, p.left) + block.begin * p.left[2], start(1, p.right) + column * p.right[3],
               start(2, p.target) + block.begin * p.target[2] + column, block.size(),
               std::min(kColumns, p.columns - column));
    }
  });
  return PLAN_DONE;
}
