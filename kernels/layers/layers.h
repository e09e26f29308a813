/* A convolution layer in float32 on torch's own tensors, and its gradients. Nothing is kept between calls.

   A transposed convolution is the ordinary one whose backward pass it is. No padding exceeds the reach of a
   window. Each entry gives a PLAN_ status, and the same bits on any number of threads. */
#pragma once

#include "convolution/convolution.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int64_t channels_last;                     /* of the input, the output and all gradients, which are dense */
  int64_t batch, groups, inputs, outputs;    /* the channels are those of one group */
  PlanAxis axes[3];                          /* depth, height, width */
  int64_t output_step, input_step, tap_step; /* the weight's strides */
} DnnlOpsLayer;

/* Operands: source, target, weight, bias or null. `forward` goes from the input to the output, and `backward`
   the other way. A weight that is not finite gives PLAN_NOT_FINITE, since it would multiply the padding. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_layer_forward, dnnl_ops_layer_backward;

/* Operands: input, the output's gradient, target. So does such a gradient. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_layer_weight_gradient;

/* Sets of elements: each channel, or each channel of each image if those are contiguous. */
typedef struct {
  int64_t channels_last, batch, channels, pixels, each_image;
} DnnlOpsChannels;

/* The sum of each channel. Operands: source, target. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_bias_gradient;

typedef struct {
  DnnlOpsChannels sets;
  double momentum, epsilon;
} DnnlOpsNorm;

/* Normalises each set by its own statistics. Operands: source, target, and then these or null: weight, bias,
   and the running mean and variance, which it updates. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_channel_norm;

typedef struct {
  DnnlOpsChannels sets;
  int64_t slopes; /* one, or one for each channel */
} DnnlOpsPrelu;

/* Operands: the output's gradient, the input's gradient, input, weight, the weight's gradient, and a norm's
   bias's gradient. A norm's last three may be null. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_channel_norm_backward, dnnl_ops_prelu_backward;

#ifdef __cplusplus
}
#endif
