/* Activations, arithmetic with broadcasting, and copies. Operands: source, target, extra. */
#pragma once

#include "executor/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  PLAN_CLAMP, /* between alpha and beta, which may be infinite */
  PLAN_LEAKY_RELU,
  PLAN_HARDSWISH,
  PLAN_HARDSIGMOID,
  PLAN_SIGMOID,
  PLAN_SILU,
  PLAN_TANH,
  PLAN_GELU,
  PLAN_GELU_TANH,
  PLAN_ELU,
  PLAN_MISH,
};

typedef struct {
  int64_t kind;
  double alpha, beta;
} PlanActivation;

enum { PLAN_COPY, PLAN_ADD, PLAN_SUBTRACT, PLAN_MULTIPLY, PLAN_DIVIDE, PLAN_AFFINE, PLAN_PRELU };
enum { PLAN_RANK = 8 };

/* target = activation(source op extra). PLAN_AFFINE multiplies, then adds what lies `addend` past `extra`.
   The last strides are 1 for the target, and 0 or 1 for the others. */
typedef struct {
  int64_t operation, addend;
  PlanActivation activation;
  int64_t sizes[PLAN_RANK], source[PLAN_RANK], target[PLAN_RANK], extra[PLAN_RANK];
} PlanElementwise;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_elementwise;
/* A plain copy with any strides. It is fast if the last is 1 in the target, and the one before in the source.
 */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_transpose;

#ifdef __cplusplus
}
#endif
