// A linear layer on rows from any source.
#pragma once

#include <functional>

#include "int8.hpp"
#include "matmul.h"

namespace matmul {

struct Layer {
  const PlanLinear& p;
  const float *source, *gate, *residual;
  float* target;
  bool residual_first = false;                         // whether it is added before the activation
  std::function<void(i64 row, char* to)> encoded_row;  // if not from `source`
  const i64* live = nullptr;                           // the rows that count, if not all
  i64 rows = p.rows;
  i64 panel_outputs = p.weights.gated ? kColumns / 2 : kColumns;
  i64 panels = ceil_div(p.weights.outputs, panel_outputs);

  i64 row(i64 i) const { return live ? live[i] : i; }
  i64 outputs(i64 panel) const { return std::min(panel_outputs, p.weights.outputs - panel * panel_outputs); }
};

void run(const Layer& layer, int threads);

// For the formats that encode rows: the size of `depth` values, and their encoding.
i64 encoded_bytes(const PlanWeights& weights, i64 depth);
void encode(const PlanWeights& weights, const float* row, i64 depth, char* to);

}  // namespace matmul
