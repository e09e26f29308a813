/* Convolutions in float32. Operands: source, target, residual.

   An image is [batch, depth, height, width, channels]. Its `pitch` is the distance between pixels, which
   exceeds its channels where it lies inside a concatenation. */
#pragma once

#include "elementwise/elementwise.h"

#ifdef __cplusplus
extern "C" {
#endif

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
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_convolution;
/* The same, for one group, height and width 3, and no stride or dilation there. A NaN or an infinity would
   spread over its whole tile, so it answers PLAN_NOT_FINITE if it meets one. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_winograd;
/* One input and one output in each group. Weights are [kernel depth, height, width, groups]. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_depthwise;
/* The second half of a transposed convolution. The source holds [groups, kernel depth, height, width,
   outputs] for each pixel, and tap k of pixel i is added to pixel i * stride - padding + k * dilation. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_overlap;

#ifdef __cplusplus
}
#endif
