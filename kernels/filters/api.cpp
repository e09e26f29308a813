// The C interface: turns a problem into correlations, and runs them in its dtype.
#include "filter.hpp"
#include "simd/pages.hpp"
#include "window3x3.hpp"

namespace filters {
namespace {

// One more than the offset of the source's last element.
i64 source_extent(const Correlation& c) {
  i64 extent = 1 + (c.batch - 1) * c.source_batch_step +
               (c.channels() / c.outputs * c.inputs - 1) * c.source_channel_step;
  for (const Axis& axis : c.axes) extent += (axis.sources - 1) * axis.source_step;
  return extent;
}

// Returns the kernel, or the negative of an error. Without a target, it only chooses.
template <class T>
int correlate(const DnnlOpsFilterProblem& problem, const DnnlOpsFilterWeights& given, const void* source,
              void* target, int threads) {
  using A = Real<T>;
  int kernel = 0;
  for (i64 phase = 0; phase < phases(problem, kDepth) * phases(problem, kHeight); ++phase) {
    const Correlation c =
        correlation(problem, phase / phases(problem, kHeight), phase % phases(problem, kHeight));
    const Weights<A> weights = read_weights<T>(c, given);
    if (!is_finite(weights)) return -DNNL_OPS_FILTER_NOT_FINITE;
    if (target && phase == 0) prefer_huge_pages(target, problem.batch * c.target_batch_step * sizeof(T));
    if constexpr (std::is_same_v<T, float>) {
      if (Window3x3<A>::fits(c, weights)) {
        kernel = DNNL_OPS_FILTER_3X3;
        if (target)
          Window3x3<A>(c, weights).run(static_cast<const A*>(source), static_cast<A*>(target), threads);
        continue;
      }
    }
    for (const bool may_factorize : {true, false}) {
      const Filter<A> filter(c, weights, std::is_same_v<T, A>, may_factorize);
      kernel = filter.kernel();
      const T* const from = static_cast<const T*>(source);
      if (!target || filter.run(from, from + source_extent(c), static_cast<T*>(target), threads)) break;
    }
  }
  return kernel;
}

int dispatch(const DnnlOpsFilterProblem& problem, const DnnlOpsFilterWeights& weights, const void* source,
             void* target, int threads) {
  static constexpr std::array kForDtype = {correlate<float>, correlate<double>, correlate<BFloat16>,
                                           correlate<Half>};
  try {
    return kForDtype[problem.dtype](simplified(problem), weights, source, target, threads);
  } catch (const std::bad_alloc&) {
    return -DNNL_OPS_FILTER_NO_MEMORY;
  }
}

}  // namespace
}  // namespace filters

int dnnl_ops_filter(const void* problem, const void* source, void* target, void* weights, int threads) {
  return std::max(
      0, -filters::dispatch(*static_cast<const DnnlOpsFilterProblem*>(problem),
                            *static_cast<const DnnlOpsFilterWeights*>(weights), source, target, threads));
}

int dnnl_ops_filter_kernel(const DnnlOpsFilterProblem* problem, const DnnlOpsFilterWeights* weights) {
  return filters::dispatch(*problem, *weights, nullptr, nullptr, 1);
}
