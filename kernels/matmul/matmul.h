/* Matrix products. */
#pragma once

#include "elementwise/elementwise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A linear layer's constants, as dnnl_ops/native/matmul.py packs them. */
typedef struct {
  int64_t outputs, depth;
  int64_t
      gated; /* Then there are two weights, and the activation of the first product multiplies the second. */
  const void* panels;
  const float* bias;
} PlanWeights;

/* target = activation(source weights + bias) * gate + residual

   Operands: source, target, and optionally gate, residual and live. `live` has a bool for each row: a dead
   row is neither read nor written. A row's bits depend on neither the other rows nor the threads. */
typedef struct {
  int64_t rows, source_pitch, target_pitch, gate_pitch, residual_pitch;
  PlanActivation activation;
  PlanWeights weights;
} PlanLinear;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_linear;
/* The outputs in a panel of packed weights. */
DNNL_OPS_EXPORT int dnnl_ops_plan_linear_panel(void);

/* [batch, batch, rows, depth] times [batch, batch, depth, columns], with any strides. The target's last is 1.
   Operands: left, right, target. */
typedef struct {
  int64_t batch[2], rows, columns, depth;
  int64_t left[4], right[4], target[3];
} PlanBmm;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_bmm;

#ifdef __cplusplus
}
#endif
