/* Activations, arithmetic with broadcasting, copies and lookups. */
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
  PLAN_EXP,
  PLAN_LOG,
  PLAN_SQRT,
  PLAN_RSQRT,
  PLAN_RECIPROCAL,
  PLAN_SQUARE,
  PLAN_ABS,
  PLAN_NEG,
  PLAN_ERF,
  PLAN_QUICK_GELU, /* x * sigmoid(alpha * x) */
  PLAN_SOFTPLUS,   /* alpha is torch's beta, and beta its threshold */
};

typedef struct {
  int64_t kind;
  double alpha, beta;
} PlanActivation;

enum {
  PLAN_COPY,
  PLAN_ADD,
  PLAN_SUBTRACT,
  PLAN_MULTIPLY,
  PLAN_DIVIDE,
  PLAN_AFFINE, /* source * extra[0] + extra[addend] */
  PLAN_PRELU,
  PLAN_NORMALIZE, /* (source - extra[2 * addend]) * extra[0] + extra[addend] */
};
enum { PLAN_RANK = 8 };

/* target = activation(source op extra), in float32. Operands: source, target, extra.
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

/* target = source * cos + cat(-second half of source, first half) * sin, over the last of four dimensions,
   whose stride is 1 and whose size is even. Operands: source, target, cos, sin. */
typedef struct {
  int64_t sizes[4], source[3], target[3], cos[3], sin[3];
} PlanRotary;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_rotary;

enum { PLAN_BOOL, PLAN_UINT8, PLAN_INT32, PLAN_INT64, PLAN_FLOAT32, PLAN_BFLOAT16, PLAN_FLOAT16 };

enum {
  PLAN_MAP_COPY,
  PLAN_MAP_ADD,
  PLAN_MAP_SUBTRACT,
  PLAN_MAP_MULTIPLY,
  PLAN_MAP_DIVIDE, /* Integers round towards zero. */
  PLAN_MAP_FLOOR_DIVIDE,
  PLAN_MAP_REMAINDER,
  PLAN_MAP_MINIMUM,
  PLAN_MAP_MAXIMUM,
  PLAN_MAP_POW,
  PLAN_MAP_ABS,
  PLAN_MAP_NEG,
  PLAN_MAP_EQUAL,
  PLAN_MAP_NOT_EQUAL,
  PLAN_MAP_LESS,
  PLAN_MAP_LESS_EQUAL,
  PLAN_MAP_AND, /* These three are logical, not bitwise. */
  PLAN_MAP_OR,
  PLAN_MAP_NOT,
  PLAN_MAP_WHERE, /* first ? second : third */
  PLAN_MAP_SIN,   /* These three compute in float32 only. */
  PLAN_MAP_COS,
  PLAN_MAP_LOG,
};

/* A null operand needs no memory: its value is `real` + `integer` + the offset that its strides give. So it
   is a scalar if they are zero, and else an iota. */
typedef struct {
  int64_t type, strides[PLAN_RANK], integer;
  double real;
} PlanMapOperand;

/* For masks, positions and casts: any types and strides. The operands are converted to `compute`, which is
   PLAN_INT64 or PLAN_FLOAT32, and the result to the target's type. An integer division by zero answers
   PLAN_OUT_OF_RANGE. Operands: target, first, second, third. */
typedef struct {
  int64_t operation, compute, sizes[PLAN_RANK];
  int64_t target_type, target[PLAN_RANK];
  PlanMapOperand operands[3];
} PlanMap;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_map;

/* An int64 or int32 operand that picks among `size` places, which lie `step` apart in the source. */
typedef struct {
  int64_t type, strides[PLAN_RANK], size, step;
} PlanIndex;

/* target[i] = source[i + the places that the indices pick at i]. A negative index counts from the end if
   `wraps`. A bad index answers PLAN_OUT_OF_RANGE. Operands: source, target, and two indices, each of which
   may be null. */
typedef struct {
  int64_t element_bytes, wraps;
  int64_t sizes[PLAN_RANK], source[PLAN_RANK], target[PLAN_RANK];
  PlanIndex indices[2];
} PlanGather;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_gather;

#ifdef __cplusplus
}
#endif
