// Linear layers. A task is a band of rows times one panel of the weights, or a few rows times several.
#include "linear.hpp"

#include <vector>

#include "elementwise/activation.hpp"
#include "elementwise/cast.hpp"
#include "simd/stealing.hpp"

namespace matmul {
namespace {

constexpr i64 kBandRows = 192, kChunkBytes = 768 * kColumns * sizeof(float);

// Asks for the memory that `finish` will touch.
void fetch_results(const Layer& layer, Span rows, i64 panel) {
  const auto fetch = [&](const float* matrix, i64 pitch) {
    if (!matrix) return;
    matrix += panel * layer.panel_outputs;
    for (i64 i = rows.begin; i < rows.end; ++i) {
      UNROLL for (i64 c = 0; c < kColumns; c += kLine / sizeof(float))
          __builtin_prefetch(matrix + layer.row(i) * pitch + c);
    }
  };
  fetch(layer.target, layer.p.target_pitch), fetch(layer.gate, layer.p.gate_pitch);
  fetch(layer.residual, layer.p.residual_pitch);
}

KERNEL void finish(const Layer& layer, Span rows, i64 panel, float* sums, i64 pitch) {
  const PlanLinear p = layer.p;  // The stores below cannot change these copies.
  const float *gate = layer.gate, *residual = layer.residual;
  float* const target = layer.target;
  const i64 column = panel * layer.panel_outputs, outputs = layer.outputs(panel);
  const bool clamps = p.activation.kind == PLAN_CLAMP;
  const Floats low = splat(clamps ? float(p.activation.alpha) : -INFINITY);
  const Floats high = splat(clamps ? float(p.activation.beta) : INFINITY);
  for (i64 i = 0; layer.residual_first && i < rows.size(); ++i) {
    const float* from = residual + layer.row(rows.begin + i) * p.residual_pitch + column;
    for (i64 c = 0; c < outputs; c += kWidth)
      store(sums + i * pitch + c, get(sums + i * pitch + c) + get(from + c, outputs - c));
  }
  if (layer.residual_first) residual = nullptr;
  if (!clamps) activate(layer.p.activation, sums, pitch, rows.size(), round_up(outputs, kWidth));
  const auto write = [&](i64 count, bool gated, bool has_gate) {
    for (i64 i = rows.begin; i < rows.end; ++i, sums += pitch) {
      const i64 row = layer.row(i);
      UNROLL for (i64 c = 0; c < kColumns; c += kWidth) {
        if (c >= count) break;
        Floats v = clamp(get(sums + c), low, high);
        if (gated) v *= get(sums + kColumns / 2 + c);
        if (has_gate) v *= get(gate + row * p.gate_pitch + column + c, count - c);
        if (residual) v += get(residual + row * p.residual_pitch + column + c, count - c);
        put(target + row * p.target_pitch + column + c, v, count - c);
      }
    }
  };
  outputs == kColumns && !gate ? write(kColumns, false, false) : write(outputs, p.weights.gated, gate);
}

// The tasks of one thread.
template <class Cell>
class Worker {
  // Depth counts the elements of a row: floats, Pairs or Blocks.
  static constexpr bool kQuantizes = std::is_same_v<Cell, Block>;
  static constexpr bool kEncodes = kQuantizes || std::is_same_v<Cell, Pair>;
  using Element = std::conditional_t<kEncodes, Cell, float>;
  static constexpr i64 kStepBytes = kQuantizes ? kPanelBlockBytes : kColumns * sizeof(Cell);

 public:
  explicit Worker(const Layer& layer) : layer_(layer) {}

  void select(Span band) {
    if (band.begin == band_.begin) return;
    band_ = band;
    for (i64 i = 0; i < band.size(); ++i) {
      const i64 row = layer_.row(band.begin + i), offset = row * layer_.p.source_pitch;
      if constexpr (kEncodes) {
        char* to = reinterpret_cast<char*>(sums_ + kBandRows * kColumns) + i * depth_ * sizeof(Cell);
        if (layer_.source && i + kRowsAhead < band.size()) fetch_row(layer_.row(band.begin + i + kRowsAhead));
        layer_.encoded_row ? layer_.encoded_row(row, to)
                           : encode(weights_, layer_.source + offset, weights_.depth, to);
        rows_[i] = reinterpret_cast<Cell*>(to);
      } else {
        rows_[i] = layer_.source + offset;
      }
    }
  }

  // For a band of a few rows: `count` panels that lie `apart`, so that each stream goes on in the next task.
  void stream(i64 first, i64 apart, i64 count) {
    Tile tile{.panel = panel(first),
              .depth = depth_,
              .start = biases_,
              .start_pitch = 0,
              .sums = sums_,
              .sums_pitch = count * kColumns,
              .panel_bytes = apart * panel_bytes_};
    std::copy_n(rows_, band_.size(), tile.rows);
    for (i64 i = 0; i < count; ++i)
      copy_run(biases_ + i * kColumns, weights_.bias + (first + i * apart) * kColumns, kColumns);
    multiply<Cell>(tile, band_.size(), count * kVectors);
    for (i64 i = 0; i < count; ++i)
      finish(layer_, band_, first + i * apart, sums_ + i * kColumns, tile.sums_pitch);
  }

  // The panel is taken in chunks that stay in the cache. While the tiles pass over one, they fetch the next.
  void sweep(i64 index) {
    const Pieces chunks(depth_, kChunkBytes / kStepBytes, kQuantizes ? 1 : kRun);
    Tile tile{.sums_pitch = kColumns, .ahead_step = ceil_div(kLine, ceil_div(band_.size(), kRows))};
    for (i64 c = 0; c < chunks.count; ++c) {
      const Span chunk = chunks[c];
      const bool is_last = chunk.end == depth_;
      tile.panel = panel(index) + chunk.begin * kStepBytes, tile.depth = chunk.size();
      const char* ahead =
          is_last ? panel(index + 1 < layer_.panels ? index + 1 : 0) : panel(index) + chunk.end * kStepBytes;
      for (i64 first = 0, count; first < band_.size(); first += count) {
        count = next_rows(band_.size() - first);
        const Span rows{band_.begin + first, band_.begin + first + count};
        for (i64 r = 0; r < count; ++r) tile.rows[r] = rows_[first + r] + chunk.begin;
        tile.sums = chunks.count == 1 ? sums_ : sums_ + first * kColumns;
        tile.start = c ? tile.sums : weights_.bias + index * kColumns, tile.start_pitch = c ? kColumns : 0;
        tile.ahead = ahead, ahead += tile.ahead_step * tile.depth * kStepBytes / kLine;
        if (is_last) fetch_results(layer_, rows, index);
        multiply<Cell>(tile, count, kVectors);
        if (is_last) finish(layer_, rows, index, tile.sums, kColumns);
      }
    }
  }

 private:
  static constexpr i64 kRowsAhead = 3;

  void fetch_row(i64 row) const {
    for (i64 at = 0; at < weights_.depth * i64(sizeof(float)); at += kLine)
      prefetch_ahead(layer_.source + row * layer_.p.source_pitch, at);
  }

  const char* panel(i64 index) const {
    return static_cast<const char*>(weights_.panels) + index * panel_bytes_;
  }

  const Layer& layer_;
  const PlanWeights& weights_ = layer_.p.weights;
  const i64 depth_ = kEncodes ? encoded_bytes(weights_, weights_.depth) / sizeof(Cell) : weights_.depth;
  const i64 panel_bytes_ = round_up(depth_, std::is_same_v<Cell, BFloat16> ? 2 : 1) * kStepBytes;
  float* const sums_ = workspace(kBandRows * kColumns + kEncodes * std::min(kBandRows, layer_.rows) * depth_ *
                                                            sizeof(Cell) / sizeof(float));
  alignas(kLine) float biases_[most_panels(1) * kColumns];
  Span band_{-1, -1};
  const Element* rows_[kBandRows];
};

// The number of bands that lets the busiest thread end soonest. Reading a panel costs as much as a few rows,
// and encoding a row as much as a few panels.
i64 count_bands(const Layer& layer, int threads) {
  const i64 fewest = ceil_div(layer.rows, kBandRows);
  const i64 row_cost = layer.p.weights.format >= PLAN_PRODUCTS_BFLOAT16 ? 2 : 0;
  i64 best = fewest, least = INT64_MAX;
  for (i64 bands = fewest; bands < fewest + threads && bands <= layer.rows; ++bands) {
    const i64 panels = ceil_div(bands * layer.panels, threads) + row_cost * ceil_div(bands, threads);
    const i64 cost = panels * (ceil_div(layer.rows, bands) + 4);
    if (cost < least) least = cost, best = bands;
  }
  return best;
}

template <class Cell>
void run_in(const Layer& layer, int threads) {
  const i64 bands = count_bands(layer, threads), tallest = ceil_div(layer.rows, bands);
  // A band's first tasks are groups of panels, if its rows are few. The rest are single panels.
  // A tile takes one panel or all that its rows allow, so the bands must agree on that number.
  const i64 together = most_panels(tallest) == most_panels(layer.rows / bands) ? most_panels(tallest) : 1;
  const i64 groups = together > 1 ? layer.panels / together : 0;
  const i64 each = layer.panels - groups * (together - 1);
  const i64 cells = (layer.rows + 8) * layer.p.weights.depth * layer.panels * kColumns / 16;
  parallel_stealing(threads, bands * each, cells, [&](auto take) {
    Worker<Cell> worker(layer);
    for (i64 task; take(task);) {
      const i64 index = task % each;
      worker.select(share(layer.rows, bands, task / each));
      index < groups ? worker.stream(index, groups, together) : worker.sweep(index + layer.panels - each);
    }
  });
}

}  // namespace

void run(const Layer& layer, int threads) {
  constexpr decltype(&run) kFormats[] = {run_in<float>, run_in<BFloat16>, run_in<Half>, run_in<Pair>,
                                         run_in<Block>};
  kFormats[layer.p.weights.format](layer, threads);
}

i64 encoded_bytes(const PlanWeights& weights, i64 depth) {
  return weights.format == PLAN_PRODUCTS_INT8 ? ceil_div(depth, Block::kValues) * sizeof(Block)
                                              : ceil_div(depth, 2) * sizeof(Pair);
}

void encode(const PlanWeights& weights, const float* row, i64 depth, char* to) {
  if (weights.format == PLAN_PRODUCTS_INT8)
    return quantize(row, weights.factors, depth, reinterpret_cast<Block*>(to));
  write_cells(PLAN_BFLOAT16, to, 0, 1, depth, row);
  if (depth % 2) store(to + depth * sizeof(BFloat16), BFloat16{});
}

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
  run(layer, threads);
  return PLAN_DONE;
}
