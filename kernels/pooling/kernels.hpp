// The pooling kernels. choose_kernel() in choose.cpp says which one takes a call.
//
// An average's backward pass is one more pooling problem (see Axis), so it shares the forward kernels.
#pragma once

#include "call.hpp"
#include "simd/convert.hpp"

namespace pooling {

enum class Kernel {
  kCopy,
  kGlobal,
  kLongWindows,  // in global.cpp
  kNonoverlapping,
  kNhwcSmall,
  kNhwcLarge,
  kPlanesInLanes,
  kSliding,
  kScalar,
  // Tiled by separable.cpp: window3x3.cpp, then those of width_kernels.cpp.
  kWindow3x3,
  kWidthStride1,
  kWidthStride2,
  kWidthWindows,
  kWidthDilated,
  kWidthUpsample,
  kWidthFewChannels,
  kWidthPixels,
  // Only backward.
  kBroadcast,
  kNonoverlappingBackward,
  kGatherRows,
  kNhwcGather,
  kScatterRuns,
  kScatter,
};

Kernel choose_kernel(const Call& call);

// Each run_ function is in the file of its name. A takes_ function says what that kernel can do at all.
void run_copy(const Call& call);
bool takes_global(const Call& call);
void run_global(const Call& call);
bool takes_long_windows(const Call& call);
void run_long_windows(const Call& call);
bool takes_nonoverlapping(const Call& call);
void run_nonoverlapping(const Call& call);
void run_nonoverlapping_backward(const Call& call);
bool takes_nhwc_small(const Call& call);
void run_nhwc_small(const Call& call);
void run_nhwc_large(const Call& call);
bool takes_planes_in_lanes(const Call& call);
void run_planes_in_lanes(const Call& call);
bool takes_sliding(const Call& call);
void run_sliding(const Call& call);
bool takes_window3x3(const Call& call);
void run_separable(const Call& call, Kernel kernel);
void run_broadcast(const Call& call);
bool takes_gather_rows(const Call& call);
void run_gather_rows(const Call& call);
void run_nhwc_gather(const Call& call);
// With `only_mend`, it computes only the maxima that are NaN, or the averages that are not finite.
void run_scalar(const Call& call, bool only_mend);
// Whether a backward pass has so few gradients that most of its work is to write zeros.
bool is_sparse(const Call& call);
bool takes_scatter_runs(const Call& call);
// With `any_index`, an index need not lie in its window.
void run_scatter(const Call& call, Kernel kernel, bool any_index);

// Returns f(element) for the storage type.
template <class F>
auto with_float_type(i64 dtype, F f) {
  if (dtype == DNNL_OPS_F32) return f(float{});
  if (dtype == DNNL_OPS_F64) return f(double{});
  return dtype == DNNL_OPS_BF16 ? f(BFloat16{}) : f(Half{});
}

template <class F>
auto with_any_type(i64 dtype, F f) {
  return dtype == DNNL_OPS_U8 ? f(uint8_t{}) : dtype == DNNL_OPS_I8 ? f(int8_t{}) : with_float_type(dtype, f);
}

}  // namespace pooling
