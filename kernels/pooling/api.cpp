// The C interface.
#include <new>

#include "kernels.hpp"
#include "simd/pages.hpp"

namespace pooling {

namespace {

// In the order of the enum.
constexpr const char* kKernelNames[] = {"copy",
                                        "global",
                                        "long_windows",
                                        "nonoverlapping",
                                        "nhwc_small",
                                        "nhwc_large",
                                        "planes_in_lanes",
                                        "sliding",
                                        "scalar",
                                        "window3x3",
                                        "width_stride1",
                                        "width_stride2",
                                        "width_windows",
                                        "width_dilated",
                                        "width_upsample",
                                        "width_few_channels",
                                        "width_pixels",
                                        "broadcast",
                                        "nonoverlapping_backward",
                                        "gather_rows",
                                        "nhwc_gather",
                                        "scatter_runs",
                                        "scatter",
                                        nullptr};
static_assert(std::size(kKernelNames) == int(Kernel::kScatter) + 2);

void run_kernel(const Call& call, Kernel kernel) {
  switch (kernel) {
    case Kernel::kCopy:
      return run_copy(call);
    case Kernel::kGlobal:
      return run_global(call);
    case Kernel::kLongWindows:
      return run_long_windows(call);
    case Kernel::kNonoverlapping:
      return run_nonoverlapping(call);
    case Kernel::kNhwcSmall:
      return run_nhwc_small(call);
    case Kernel::kNhwcLarge:
      return run_nhwc_large(call);
    case Kernel::kPlanesInLanes:
      return run_planes_in_lanes(call);
    case Kernel::kSliding:
      return run_sliding(call);
    case Kernel::kScalar:
      return run_scalar(call, false);
    case Kernel::kWindow3x3:
    case Kernel::kWidthStride1:
    case Kernel::kWidthStride2:
    case Kernel::kWidthWindows:
    case Kernel::kWidthDilated:
    case Kernel::kWidthUpsample:
    case Kernel::kWidthFewChannels:
    case Kernel::kWidthPixels:
      return run_separable(call, kernel);
    case Kernel::kBroadcast:
      return run_broadcast(call);
    case Kernel::kNonoverlappingBackward:
      return run_nonoverlapping_backward(call);
    case Kernel::kGatherRows:
      return run_gather_rows(call);
    case Kernel::kNhwcGather:
      return run_nhwc_gather(call);
    case Kernel::kScatterRuns:
    case Kernel::kScatter:
      return run_scatter(call, kernel, false);
  }
}

// The fast kernels only notice three rare cases, which a kernel that keeps PyTorch's order then puts right:
// an index outside its window, the index of a NaN, and a partial sum that overflows.
void mend(const Call& call) {
  if (call.is_max && call.backward) return run_scatter(call, Kernel::kScatter, true);
  call.is_max&& takes_nhwc_small(call) ? run_nhwc_small(call) : run_scalar(call, true);
}

}  // namespace

}  // namespace pooling

int dnnl_ops_pool(const DnnlOpsProblem* problem, const void* source, void* target, void* indices,
                  int threads) {
  using namespace pooling;
  const Call call(*problem, source, target, indices, threads);
  prefer_huge_pages(target, call.target_elements() * element_bytes(call.dtype));
  if (call.finds_indices()) prefer_huge_pages(indices, call.target_elements() * call.index_bytes);
  try {
    run_kernel(call, choose_kernel(call));
    if (call.checks_indices() && call.gradients_placed != call.source_elements()) call.needs_mending = true;
    if (call.needs_mending) mend(call);
  } catch (const std::bad_alloc&) {
    return 1;
  }
  return 0;
}

int dnnl_ops_pooling_kernel(const DnnlOpsProblem* problem) {
  return int(choose_kernel(pooling::Call(*problem, nullptr, nullptr, nullptr, 1)));
}

const char* dnnl_ops_pooling_kernel_name(int kernel) {
  using pooling::kKernelNames;
  return kKernelNames[std::min<size_t>(kernel, std::size(kKernelNames) - 1)];
}
