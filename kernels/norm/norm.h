/* Norms that take their statistics from the input. Operands: source, target. */
#pragma once

#include "executor/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int64_t batch, pixels, channels, groups;
  int64_t source_pitch, target_pitch;
  const float *weight, *bias;
  double epsilon;
} PlanNorm;

/* Writes [2, batch, channels]: the scales and the shifts that make a group norm. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_moments;
/* Writes nothing, and answers PLAN_NOT_FINITE if the source holds a NaN or an infinity. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_finite;
/* Normalises each pixel over its channels. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_layer_norm;

#ifdef __cplusplus
}
#endif
