/* Matrix products. */
#pragma once

#include "convolution/convolution.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  PLAN_WEIGHTS_FLOAT32, /* These three multiply in float32. */
  PLAN_WEIGHTS_BFLOAT16,
  PLAN_WEIGHTS_FLOAT16,
  PLAN_PRODUCTS_BFLOAT16, /* These two encode the rows as well: rounded, or quantized as int8.hpp says. */
  PLAN_PRODUCTS_INT8,
};

/* A linear layer's constants, as dnnl_ops/native/matmul.py packs them. */
typedef struct {
  int64_t outputs, depth;
  int64_t gated; /* There are two weights, and the first product's activation multiplies the second. */
  int64_t format;
  const void* panels;
  const float* bias;
  const float* factors; /* If given, they multiply a row before it is quantized. */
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

/* Whether this CPU multiplies bfloat16 faster than float32, and int8 with VNNI. */
DNNL_OPS_EXPORT int dnnl_ops_plan_has_fast_bfloat16(void);
DNNL_OPS_EXPORT int dnnl_ops_plan_has_vnni(void);

/* A convolution of one group, as a linear layer on its windows, in a format that encodes rows. Each pixel is
   encoded by itself, and the weights' depth counts the zeros that fill its last pair or block.
   Operands: source, target, residual, as in convolution.h. */
typedef struct {
  int64_t batch, channels, source_pitch, target_pitch, residual_pitch, residual_last;
  PlanAxis axes[3];
  PlanActivation activation;
  PlanWeights weights;
} PlanWindows;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_windows;

/* Turns dense rows of float32 into int8.hpp's Blocks. The problem is the number of rows and their depth.
   Operands: source, target. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_quantize;

/* [batch, batch, rows, depth] times [batch, batch, depth, columns], with any strides. The target's last is 1.
   Operands: left, right, target, and a bias for each column or null. */
typedef struct {
  int64_t batch[2], rows, columns, depth;
  int64_t left[4], right[4], target[3];
} PlanBmm;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_bmm;

#ifdef __cplusplus
}
#endif
