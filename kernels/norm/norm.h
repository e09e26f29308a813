/* Norms, softmax and reductions. Operands: source, target. */
#pragma once

#include "elementwise/elementwise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The source is [batch, pixels, channels]. The target is [3, batch, channels]: the scales, biases and means
   with which PLAN_NORMALIZE makes a group norm. The weight and the bias may be null. */
typedef struct {
  int64_t batch, pixels, channels, groups, source_pitch;
  const float *weight, *bias;
  double epsilon;
} PlanMoments;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_moments;

typedef struct {
  int64_t rows, width, pitch;
} PlanRows;

/* Has no target, and answers PLAN_NOT_FINITE if the source's PlanRows hold a NaN or an infinity. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_finite;

enum {
  PLAN_LAYER_NORM,
  PLAN_RMS_NORM,
  PLAN_SOFTMAX,
  PLAN_SAFE_SOFTMAX, /* zeros for a row of -inf */
  PLAN_LOG_SOFTMAX,
};

/* Normalises each row. The weight and the bias may be null, and a softmax has neither. A third operand, if
   not null, has a bool for each row: a dead row is not read, and its result is zeros. */
typedef struct {
  int64_t kind, rows, width, source_pitch, target_pitch;
  const float *weight, *bias;
  double epsilon;
} PlanRowNorm;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_row_norm;

enum { PLAN_SUM, PLAN_MEAN, PLAN_MAX, PLAN_MIN, PLAN_ANY, PLAN_ALL, PLAN_L2_NORM, PLAN_CUMSUM };

/* Reduces the middle of [outer, reduced, inner]. The source is float32, int64, int32 or bool; the mean and
   the norm take only the first. The target has torch's type: bool for any and all, int64 for sums of integers
   and bools, and else the source's. Only PLAN_CUMSUM uses its middle stride. */
typedef struct {
  int64_t kind, type;
  int64_t sizes[3], source[3], target[3];
} PlanReduction;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_reduce;

#ifdef __cplusplus
}
#endif
