#include "kernels.hpp"
#include "simd/pages.hpp"

namespace {

// Windows of one pixel see an image as a single row.
DnnlOpsLayer simplified(const void* problem) {
  auto p = *static_cast<const DnnlOpsLayer*>(problem);
  if (taps(p) == 1 && volume(sides(p, &PlanAxis::stride)) == 1) {
    const i64 pixels = volume(sides(p, &PlanAxis::input));
    p.axes[0] = p.axes[1] = {1, 1, 1, 1, 0, 1}, p.axes[2] = {pixels, pixels, 1, 1, 0, 1};
  }
  return p;
}

int run(const void* problem, void* const* operands, bool backward, int threads) {
  const DnnlOpsLayer p = simplified(problem);
  const auto tensor = [&](int i) { return static_cast<float*>(operands[i]); };
  const Pass pass{p, backward, tensor(0), tensor(1), tensor(2), tensor(3)};
  prefer_huge_pages(pass.target, p.batch * pass.targets().channels * pass.targets().pixels * sizeof(float));
  const bool has_phases = backward && volume(sides(p, &PlanAxis::stride)) > 1;
  const auto kernel = is_depthwise(p) && (has_phases || !p.channels_last) ? pass_depthwise
                      : suits_pointwise(p)                                ? pass_pointwise
                                                                          : pass_by_plan;
  return guarded([&] { return kernel(pass, threads); });
}

}  // namespace

int dnnl_ops_layer_forward(const void* problem, void* const* operands, int threads) {
  return run(problem, operands, false, threads);
}

int dnnl_ops_layer_backward(const void* problem, void* const* operands, int threads) {
  return run(problem, operands, true, threads);
}

int dnnl_ops_layer_weight_gradient(const void* problem, void* const* operands, int threads) {
  const DnnlOpsLayer p = simplified(problem);
  const auto tensor = [&](int i) { return static_cast<float*>(operands[i]); };
  const i64 count = p.groups * p.outputs * p.inputs * taps(p);
  prefer_huge_pages(tensor(2), count * sizeof(float));
  // Once training has diverged, the start of the gradient shows it.
  if (!all_finite(tensor(1), std::min<i64>(p.batch * p.groups * p.outputs, 256))) return PLAN_NOT_FINITE;
  return guarded([&] {
    const auto kernel = is_depthwise(p) ? depthwise_weight_gradient : dense_weight_gradient;
    kernel(p, tensor(0), tensor(1), tensor(2), threads);
    const i64 terms = p.batch * p.groups * p.outputs * volume(sides(p, &PlanAxis::output));
    return all_finite(tensor(2), count) || all_finite(tensor(1), terms) ? PLAN_DONE : PLAN_NOT_FINITE;
  });
}
