#include "kernels.hpp"
#include "matmul/product.hpp"

namespace {

struct Choice {
  const char* name;
  ConvolutionKernel* run;
};

Choice choose(const PlanConvolution& p) {
  if (is_depthwise(p)) return {"depthwise", convolve_depthwise};
  if (p.profile && suits_winograd(p)) return {"winograd", convolve_winograd};
  if (suits_sliding(p)) return {"sliding", convolve_sliding};
  if (suits_indirect(p)) return {"indirect", convolve_indirect};
  return {"direct", convolve_direct};
}

}  // namespace

int dnnl_ops_plan_lanes(void) { return kWidth; }
int dnnl_ops_plan_panel(void) { return kPanel; }

const char* dnnl_ops_plan_convolution_kernel(const PlanConvolution* problem) { return choose(*problem).name; }

int dnnl_ops_plan_convolution(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanConvolution*>(problem);
  choose(p).run(p, static_cast<const float*>(operands[0]), Epilogue(p, operands[1], operands[2]), threads);
  return PLAN_DONE;
}
