/* Convolutions in float32. Operands: source, target, residual.

   An image is [batch, depth, height, width, channels]. Its `pitch` is the distance between pixels, which
   exceeds its channels where it lies inside a concatenation. */
#pragma once

#include "elementwise/elementwise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What becomes of a sum: activation(sum * scale + shift + residual). Both vectors have an element for each
   channel, and can be read a panel's width past their end. */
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
  int64_t batch, source_pitch, target_pitch;
  PlanAxis depth, height, width;
  int64_t groups, inputs, outputs; /* the channels are those of one group */
  /* [groups, panels, kernel depth, height, width, inputs, panel]. A group's last panel is as many vectors
     wide as it needs. With one input and one output in each of several groups: [depth, height, width,
     groups]. */
  const float* weights;
  /* From dnnl_ops_plan_profile, or null. Winograd's method needs one. */
  const float* profile;
  /* If not 0, the layer is given as a depthwise one, but has groups of this many channels: a power of two
     below the lanes. The window is 3 wide, and weights[depth, height, s, width, c] multiplies channel c ^ s.
   */
  int64_t mixing;
  PlanEpilogue epilogue;
  /* If given, a 1x1 convolution reads max(source * scale + shift, floor). */
  const float *source_scale, *source_shift;
  double source_floor;
} PlanConvolution;

/* The elements in a vector, and the output channels in one panel of packed weights. */
DNNL_OPS_EXPORT int dnnl_ops_plan_lanes(void);
DNNL_OPS_EXPORT int dnnl_ops_plan_panel(void);

/* Writes the profile of the packed weights of one group, whose window is planes x 3 x 3. Returns whether they
   allow Winograd's method. */
DNNL_OPS_EXPORT int dnnl_ops_plan_profile(const float* weights, int64_t inputs, int64_t outputs,
                                          int64_t planes, float* profile);
DNNL_OPS_EXPORT int64_t dnnl_ops_plan_profile_size(int64_t inputs, int64_t planes);

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_convolution;
/* The kernel that it would run. */
DNNL_OPS_EXPORT const char* dnnl_ops_plan_convolution_kernel(const PlanConvolution* problem);

/* An epilogue by itself, for dense sums from elsewhere. The target may be the source. */
typedef struct {
  int64_t pixels, channels, target_pitch;
  PlanEpilogue epilogue;
} PlanSums;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_epilogue;

/* A depthwise layer of one plane, and the 1x1 layers before and after it, each absent if its `groups` is 0.
   Those have one group, and no stride, padding or prologue. Operands: the first layer's source, and the last
   one's target and residual. */
typedef struct {
  PlanConvolution expand, depthwise, project;
} PlanBlock;

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_block;

/* Tap k of input pixel i is added to pixel i * stride - padding + k * dilation. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_transposed_convolution;

#ifdef __cplusplus
}
#endif
