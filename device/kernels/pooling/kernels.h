/* The C interface of the SIMD kernels. dnnl_ops/engines/simd.py is its other side. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { DNNL_OPS_MAX, DNNL_OPS_AVERAGE, DNNL_OPS_REFLECT };

/* Window o starts at o * stride - padding. With kernel 0, the windows are adaptive instead. */
typedef struct {
  int64_t input, output, kernel, stride, padding, dilation;
} DnnlOpsAxis;

/* Tensors are dense [planes, depth, height, width, channels], so NCHW has one channel and N * C planes.
   The caller has checked the shapes: no size is zero, and a plane has fewer than 2^31 cells. */
typedef struct {
  int64_t reduction, backward, dtype;
  int64_t index_bytes; /* 0, 4 or 8 */
  int64_t planes, channels;
  int64_t count_padding;
  int64_t divisor;   /* 0: each window's own size */
  int64_t shortcuts; /* 0 keeps a pool that changes nothing from becoming a copy */
  DnnlOpsAxis axes[3];
} DnnlOpsProblem;

/* Going backward, `source` is the output's gradient and `indices` are read. Nonzero: out of memory. */
DNNL_OPS_EXPORT int dnnl_ops_run(const DnnlOpsProblem* problem, const void* source, void* target,
                                 void* indices, int threads);

/* Reads every byte of `source` and writes every byte of `target`: the least that any kernel must do. */
DNNL_OPS_EXPORT void dnnl_ops_floor(const void* source, int64_t source_bytes, void* target,
                                    int64_t target_bytes, int threads);

/* The best build that this CPU can run: 0 for baseline, 1 for AVX2, 2 for AVX-512. */
DNNL_OPS_EXPORT int dnnl_ops_best_isa(void);

#ifdef __cplusplus
}
#endif
