/* The C interface of the filters: convolutions with one input channel for each group. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One spatial axis. `padding` is the part before the input; the output's size implies the rest. */
typedef struct {
  int64_t input, output, kernel, stride, padding, dilation;
  int64_t source_stride, weight_stride; /* in elements */
} DnnlOpsFilterAxis;

/* The input is [batch, channels, depth, height, width], and the output has channels * multiplier channels.
   Going backward, the source is the output's gradient and the target is the input's. The source and the
   weight may have any strides, and the target is dense. The caller has checked that no size is zero. */
typedef struct {
  int64_t dtype, backward;
  int64_t channels_last; /* the target's layout */
  int64_t batch, channels, multiplier;
  int64_t source_batch_stride, source_channel_stride, weight_channel_stride;
  DnnlOpsFilterAxis axes[3];
} DnnlOpsFilterProblem;

/* What `extra` points to. Both have the problem's dtype. The bias is dense, or null. */
typedef struct {
  const void* weight;
  const void* bias;
} DnnlOpsFilterWeights;

/* Besides zero, the entry may return these. With a weight that is not finite, PyTorch's result depends on
   whether its backend multiplies the padding, so such a call is left to it. */
enum { DNNL_OPS_FILTER_NO_MEMORY = 1, DNNL_OPS_FILTER_NOT_FINITE };

DNNL_OPS_EXPORT DnnlOpsEntry dnnl_ops_filter;

/* A kernel is a sum of these. Zero sums each whole window, from a copy of each tile of the source. */
enum {
  DNNL_OPS_FILTER_PASSES = 1,   /* the weight is an outer product, and runs as one pass for each axis */
  DNNL_OPS_FILTER_IN_PLACE = 2, /* the source needs no copy */
  DNNL_OPS_FILTER_PER_LANE = 4, /* channels lie side by side in a vector, each with its own weights */
  DNNL_OPS_FILTER_3X3 = 8
};

/* The kernel that the entry would choose, or the negative of the error that it would return. */
DNNL_OPS_EXPORT int dnnl_ops_filter_kernel(const DnnlOpsFilterProblem* problem,
                                           const DnnlOpsFilterWeights* weights);

#ifdef __cplusplus
}
#endif
