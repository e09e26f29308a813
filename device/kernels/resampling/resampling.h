/* The C interface of the resampling kernels. dnnl_ops/engines/simd/resampling.py is its other side.
   The caller has checked the shapes: no size is zero. Strides count elements, and none is negative. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { DNNL_OPS_NEAREST, DNNL_OPS_NEAREST_EXACT, DNNL_OPS_LINEAR, DNNL_OPS_CUBIC };

typedef struct {
  int64_t input, output;
  double scale_factor; /* 0 if the call gave none */
} DnnlOpsResizedAxis;

typedef struct {
  int64_t mode, antialias, align_corners, backward, dtype;
  int64_t fused;    /* whether PyTorch's kernel rounds a product and a sum only once, on this CPU */
  int64_t by_pixel; /* whether PyTorch finds the nearest element as its channels_last kernel does */
  int64_t rank, batch, channels;
  int64_t channels_last;      /* the layout of the target, which is dense */
  int64_t strides[5];         /* of the source: batch, channel, depth, height, width */
  DnnlOpsResizedAxis axes[3]; /* depth, height, width; the last `rank` count, and the others have size 1 */
} DnnlOpsInterpolation;

/* A DnnlOpsEntry. Going backward, `source` is the output's gradient. Nonzero: out of memory. */
DNNL_OPS_EXPORT int dnnl_ops_interpolate(const DnnlOpsInterpolation* problem, const void* source,
                                         void* target, void* unused, int threads);

/* The name of the kernel that dnnl_ops_interpolate takes for this problem. */
DNNL_OPS_EXPORT const char* dnnl_ops_interpolation_kernel(const DnnlOpsInterpolation* problem);

#ifdef __cplusplus
}
#endif
