// Linear layers. A task is a block of rows times one panel of the weights.
#include <vector>

#include "elementwise/activation.hpp"
#include "matmul.h"
#include "tile.hpp"

namespace matmul {
namespace {

constexpr i64 kBlockRows = 192, kChunk = 768, kFewChunk = 128, kFew = 48;

struct Layer {
  const PlanLinear& p;
  const float *source, *gate, *residual;
  float* target;
  const i64* live = nullptr;  // the rows that count, if not all
  i64 rows = p.rows;
  i64 panel_outputs = p.weights.gated ? kColumns / 2 : kColumns;
  i64 panels = ceil_div(p.weights.outputs, panel_outputs);

  i64 row(i64 i) const { return live ? live[i] : i; }
  i64 outputs(i64 panel) const { return std::min(panel_outputs, p.weights.outputs - panel * panel_outputs); }
};

// Asks for the memory that `finish` will touch.
void fetch_results(const Layer& layer, Span rows, i64 panel) {
  const i64 column = panel * layer.panel_outputs, count = layer.outputs(panel);
  for (i64 i = rows.begin; i < rows.end; ++i) {
    const i64 row = layer.row(i);
    for (i64 c = column; c < column + count; c += 16) {
      __builtin_prefetch(layer.target + row * layer.p.target_pitch + c, 1);
      if (layer.gate) __builtin_prefetch(layer.gate + row * layer.p.gate_pitch + c);
      if (layer.residual) __builtin_prefetch(layer.residual + row * layer.p.residual_pitch + c);
    }
  }
}

KERNEL void finish(const Layer& layer, Span rows, i64 panel, float* sums) {
  const PlanLinear& p = layer.p;
  const i64 column = panel * layer.panel_outputs, count = layer.outputs(panel);
  const bool clamps = p.activation.kind == PLAN_CLAMP, gated = p.weights.gated;
  const Floats low = splat(clamps ? float(p.activation.alpha) : -INFINITY);
  const Floats high = splat(clamps ? float(p.activation.beta) : INFINITY);
  if (!clamps) activate(p.activation, sums, kColumns, rows.size(), round_up(count, kWidth));
  for (i64 i = rows.begin; i < rows.end; ++i, sums += kColumns) {
    const i64 row = layer.row(i);
    float* to = layer.target + row * p.target_pitch + column;
    const float* gate = layer.gate ? layer.gate + row * p.gate_pitch + column : nullptr;
    const float* residual = layer.residual ? layer.residual + row * p.residual_pitch + column : nullptr;
    for (i64 c = 0; c < count; c += kWidth) {
      Floats v = clamp(get(sums + c), low, high);
      if (gated) v *= get(sums + kColumns / 2 + c);
      if (gate) v *= get(gate + c, count - c);
      if (residual) v += get(residual + c, count - c);
      put(to + c, v, count - c);
    }
  }
}

// The panel is taken in chunks that stay in the cache. While the tiles pass over one, they fetch the next.
void run_task(const Layer& layer, Span block, i64 panel, i64 next_panel, float* sums) {
  const PlanWeights& weights = layer.p.weights;
  const i64 depth = weights.depth, tiles = ceil_div(block.size(), kRows);
  const i64 vectors = weights.gated ? kVectors : ceil_div(layer.outputs(panel), kWidth);
  const Pieces chunks(depth, tiles == 1 ? depth : block.size() <= kFew ? kFewChunk : kChunk, kRun);
  const float* all = static_cast<const float*>(weights.panels);
  for (i64 c = 0; c < chunks.count; ++c) {
    const Span chunk = chunks[c];
    const bool is_last = chunk.end == depth;
    Tile tile;
    tile.panel = all + (panel * depth + chunk.begin) * kColumns;
    tile.panel_pitch = tile.sums_pitch = kColumns, tile.depth = chunk.size();
    const float* next = is_last ? all + next_panel * depth * kColumns : tile.panel + chunk.size() * kColumns;
    tile.ahead_step = tiles == 1 ? 0 : ceil_div(2 * VECTOR_BYTES, tiles);
    const char* ahead = reinterpret_cast<const char*>(next);
    for (i64 first = block.begin, count; first < block.end; first += count) {
      count = next_rows(block.end - first);
      for (i64 r = 0; r < count; ++r)
        tile.rows[r] = layer.source + layer.row(first + r) * layer.p.source_pitch + chunk.begin;
      tile.sums = chunks.count == 1 ? sums : sums + (first - block.begin) * kColumns;
      tile.start = c ? tile.sums : weights.bias + panel * kColumns, tile.start_pitch = c ? kColumns : 0;
      tile.ahead = ahead, ahead += kVectors / 2 * tile.ahead_step * tile.depth;
      if (is_last) fetch_results(layer, {first, first + count}, panel);
      multiply(tile, count, vectors);
      if (is_last) finish(layer, {first, first + count}, panel, tile.sums);
    }
  }
}

// The number of blocks that lets the busiest thread end soonest. Reading a panel costs as much as a few rows.
i64 count_blocks(const Layer& layer, int threads) {
  const i64 fewest = ceil_div(layer.rows, kBlockRows);
  i64 best = fewest, least = INT64_MAX;
  for (i64 blocks = fewest; blocks < fewest + threads && blocks <= layer.rows; ++blocks) {
    const i64 cost = ceil_div(blocks * layer.panels, threads) * (ceil_div(layer.rows, blocks) + 4);
    if (cost < least) least = cost, best = blocks;
  }
  return best;
}

}  // namespace
}  // namespace matmul

int dnnl_ops_plan_linear_panel(void) { return matmul::kColumns; }

int dnnl_ops_plan_linear(const void* problem, void* const* operands, int threads) {
  using namespace matmul;
  const auto& p = *static_cast<const PlanLinear*>(problem);
  const auto floats = [&](int operand) { return static_cast<float*>(operands[operand]); };
  Layer layer{.p = p, .source = floats(0), .gate = floats(2), .residual = floats(3), .target = floats(1)};
  std::vector<i64> live;
  if (const auto* flags = static_cast<const uint8_t*>(operands[4])) {
    live.reserve(p.rows);
    for (i64 row = 0; row < p.rows; ++row)
      if (flags[row]) live.push_back(row);
    if (live.empty()) return PLAN_DONE;
    layer.live = live.data(), layer.rows = live.size();
  }
  const i64 blocks = count_blocks(layer, threads), panels = layer.panels;
  const i64 cells = (layer.rows + 8) * p.weights.depth * panels * kColumns / 16;
  parallel(threads, blocks * panels, cells, [&](Span own) {
    float* sums = workspace(kBlockRows * kColumns);
    for (i64 task = own.begin; task < own.end; ++task)
      run_task(layer, share(layer.rows, blocks, task / panels), task % panels, (task + 1) % panels, sums);
  });
  return PLAN_DONE;
}
