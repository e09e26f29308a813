/* The C interface of the padding kernels. dnnl_ops/engines/simd/padding.py is its other side. */
#pragma once

#include "interface.h"

/* Outputs begin to end - 1 of an axis show inputs first, first + step, and so on. The step is 1, 0 or -1. */
typedef struct {
  int64_t begin, end, first, step;
} DnnlOpsRun;

/* The runs are the padding before, the input itself, and the padding after. So the kernels know no modes. */
typedef struct {
  int64_t input, output, stride;
  DnnlOpsRun runs[3];
} DnnlOpsPadAxis;

/* Tensors are [batch, planes, depth, height, width, channels], so NCHW has one channel. No size is zero.
   The strides are a forward pass's source's, in elements. Every other tensor is dense. */
typedef struct {
  int64_t backward, dtype;
  int64_t batch, batch_stride, planes, plane_stride, channels, channel_stride;
  DnnlOpsPadAxis depth, height, width;
} DnnlOpsPadding;

#ifdef __cplusplus
extern "C" {
#endif

/* Going backward, `source` is the output's gradient. Nonzero: out of memory. */
DNNL_OPS_EXPORT int dnnl_ops_pad(const DnnlOpsPadding* problem, const void* source, void* target,
                                 void* unused, int threads);

#ifdef __cplusplus
}
#endif
