/* The C interface of a plan and of its steps. dnnl_ops/inference/native.py is its other side.

   All data is float32, and sizes, strides and pitches count elements. An image is [batch, depth, height,
   width, channels]. Its `pitch` is the distance between pixels, which exceeds its channels where it lies
   inside a concatenation. No size is zero, and no step writes where it reads. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { PLAN_DONE, PLAN_NO_MEMORY, PLAN_NOT_FINITE };

/* A place in one of the buffers that the caller names for each run. */
typedef struct {
  int64_t buffer, bytes;
} PlanAddress;

typedef struct {
  DnnlOpsEntry* entry;
  const void* problem;
  PlanAddress source, target, extra;
} PlanStep;

/* Runs the steps until one fails, and returns its status. `seconds`, if given, gets the time of each. */
DNNL_OPS_EXPORT int dnnl_ops_plan_run(const PlanStep* steps, int64_t count, char* const* buffers, int threads,
                                      double* seconds);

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

/* What becomes of a sum: activation(sum * scale + shift + residual). The residual is the step's `extra`.
   Both vectors have an element for each channel, and can be read a panel's width past their end. */
typedef struct {
  const float *scale, *shift;
  int64_t residual_pitch;
  int64_t residual_last; /* whether it is added after the activation instead */
  PlanActivation activation;
} PlanEpilogue;

/* Window o starts at o * stride - padding. Whatever lies outside the input is zero. */
typedef struct {
  int64_t input, output, kernel, stride, padding, dilation;
} PlanAxis;

typedef struct {
  int64_t batch, groups;
  int64_t inputs, outputs; /* the channels of one group */
  int64_t source_pitch, target_pitch;
  PlanAxis depth, height, width;
  const float* weights;
  PlanEpilogue epilogue;
  /* If given, a 1x1 convolution reads max(source * scale + shift, floor). */
  const float *source_scale, *source_shift;
  double source_floor;
} PlanConvolution;

/* The elements in a vector, and the output channels in one panel of packed weights. */
DNNL_OPS_EXPORT int dnnl_ops_plan_lanes(void);
DNNL_OPS_EXPORT int dnnl_ops_plan_panel(void);

/* Weights are [groups, panels, kernel depth, height, width, inputs, panel]. A group's last panel is as many
   vectors wide as it needs. */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_convolution;
/* The same, for one group, height and width 3, and no stride or dilation there. A NaN or an infinity would
   spread over its whole tile, so it answers PLAN_NOT_FINITE if it meets one. */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_winograd;
/* One input and one output in each group. Weights are [kernel depth, height, width, groups]. */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_depthwise;
/* The second half of a transposed convolution. The source holds [groups, kernel depth, height, width,
   outputs] for each pixel, and tap k of pixel i is added to pixel i * stride - padding + k * dilation. */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_overlap;

enum { PLAN_COPY, PLAN_ADD, PLAN_SUBTRACT, PLAN_MULTIPLY, PLAN_DIVIDE, PLAN_AFFINE, PLAN_PRELU };
enum { PLAN_RANK = 8 };

/* target = activation(source op extra). PLAN_AFFINE multiplies, then adds what lies `addend` past `extra`.
   The last strides are 1 for the target, and 0 or 1 for the others. */
typedef struct {
  int64_t operation, addend;
  PlanActivation activation;
  int64_t sizes[PLAN_RANK], source[PLAN_RANK], target[PLAN_RANK], extra[PLAN_RANK];
} PlanElementwise;

DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_elementwise;
/* A plain copy with any strides. It is fast if the last is 1 in the target, and the one before in the source.
 */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_transpose;

typedef struct {
  int64_t batch, pixels, channels, groups;
  int64_t source_pitch, target_pitch;
  const float *weight, *bias;
  double epsilon;
} PlanNorm;

/* Writes [2, batch, channels]: the scales and the shifts that make a group norm. */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_moments;
/* Writes nothing, and answers PLAN_NOT_FINITE if the source holds a NaN or an infinity. */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_finite;
/* Normalises each pixel over its channels. */
DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_plan_layer_norm;

#ifdef __cplusplus
}
#endif
