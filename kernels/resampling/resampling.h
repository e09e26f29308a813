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

enum { DNNL_OPS_GRID_LINEAR, DNNL_OPS_GRID_NEAREST, DNNL_OPS_GRID_CUBIC };
enum { DNNL_OPS_GRID_ZEROS, DNNL_OPS_GRID_BORDER, DNNL_OPS_GRID_REFLECTION };

/* An image has a depth of 1. Within one channel, the last element is less than 2^29 from the first. */
typedef struct {
  int64_t mode, padding, align_corners, dtype, fused, rank;
  int64_t sizes[5], strides[5]; /* of the source: batch, channel, depth, height, width */
  int64_t outputs[3];           /* depth, height, width */
  int64_t grid_strides[5];      /* batch, coordinate, depth, height, width */
} DnnlOpsGridSample;

/* A DnnlOpsEntry. The target is contiguous. Nonzero: out of memory. */
DNNL_OPS_EXPORT int dnnl_ops_grid_sample(const DnnlOpsGridSample* problem, const void* source, void* target,
                                         const void* grid, int threads);

/* DnnlOpsEntries for the linear mode in float32. The output's gradient and the target are contiguous, and
   `operands` are the input and the grid. The input's gradient reads no input, and its problem has the
   target's strides. They give 1 if out of memory, or this where only PyTorch's order of operations has its
   answer. */
enum { DNNL_OPS_GRID_NOT_FINITE = 2 };
DNNL_OPS_EXPORT int dnnl_ops_grid_sample_input_gradient(const DnnlOpsGridSample* problem, const void* grad,
                                                        void* target, const float* const* operands,
                                                        int threads);
DNNL_OPS_EXPORT int dnnl_ops_grid_sample_grid_gradient(const DnnlOpsGridSample* problem, const void* grad,
                                                       void* target, const float* const* operands,
                                                       int threads);

typedef struct {
  int64_t dtype, fused, rank, batch;
  int64_t outputs[3]; /* depth, height, width */
} DnnlOpsAffineGrid;

/* A DnnlOpsEntry. `theta` and the target are contiguous. `places` holds, in the type of the sums, the place
   of each slice, then of each row, then of each column `rank` times, and then 64 bytes that are ignored. */
DNNL_OPS_EXPORT int dnnl_ops_affine_grid(const DnnlOpsAffineGrid* problem, const void* theta, void* target,
                                         const void* places, int threads);

/* The same backward, in float32: from the grid's gradient to theta's. Nonzero: out of memory. */
DNNL_OPS_EXPORT int dnnl_ops_affine_grid_backward(const DnnlOpsAffineGrid* problem, const void* grad,
                                                  void* theta, const void* places, int threads);

#ifdef __cplusplus
}
#endif
