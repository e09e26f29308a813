/* The C interface of the pooling kernels. dnnl_ops/engines/simd/pooling.py is its other side. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { DNNL_OPS_MAX, DNNL_OPS_AVERAGE };

/* Window o starts at o * stride - padding. With kernel 0, the windows are adaptive instead. */
typedef struct {
  int64_t input, output, kernel, stride, padding, dilation;
} DnnlOpsAxis;

/* In elements. Plane p starts at p / planes_per_batch * batch + p % planes_per_batch * plane. */
typedef struct {
  int64_t planes_per_batch, batch, plane, depth, row, pixel, channel;
} DnnlOpsStrides;

/* Tensors are [planes, depth, height, width, channels], so NCHW has one channel and N * C planes.
   The caller has checked the shapes: no size is zero, and a plane has fewer than 2^31 cells. */
typedef struct {
  int64_t reduction, backward, dtype;
  int64_t index_bytes; /* 0, 4 or 8 */
  int64_t planes, channels;
  int64_t count_padding;
  int64_t divisor; /* 0: each window's own size */
  DnnlOpsAxis axes[3];
  DnnlOpsStrides strides; /* of a forward pass's source; all zero if it is dense */
} DnnlOpsProblem;

/* Going backward, `source` is the output's gradient and `indices` are read. Those of 4 bytes must come from
   the forward pass, and those of 8 may be any numbers. Nonzero: out of memory. */
DNNL_OPS_EXPORT int dnnl_ops_pool(const DnnlOpsProblem* problem, const void* source, void* target,
                                  void* indices, int threads);

/* The number of the kernel that dnnl_ops_pool takes for this problem, and a number's name: null past the
 * last. */
DNNL_OPS_EXPORT int dnnl_ops_pooling_kernel(const DnnlOpsProblem* problem);
DNNL_OPS_EXPORT const char* dnnl_ops_pooling_kernel_name(int kernel);

#ifdef __cplusplus
}
#endif
