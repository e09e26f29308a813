// The C interface: simplifies a problem, and hands it to its op.
#include <new>

#include "ops.hpp"
#include "simd/pages.hpp"

namespace {

void dispatch(const DnnlOpsProblem& problem, Call call) {
  prefer_huge_pages(call.target, call.target_cells() * cell_bytes(problem.dtype));
  if (!problem.backward) prefer_huge_pages(call.indices, call.target_cells() * call.index_bytes);
  if (problem.reduction == DNNL_OPS_REFLECT) {
    return (problem.backward ? reflect_backward : reflect_forward)(problem, call);
  }
  const bool is_max = problem.reduction == DNNL_OPS_MAX;
  if (problem.index_bytes) return (problem.backward ? max_backward : argmax_forward)(call, problem.dtype);

  if (!call.divisor && call.depth.has_one_divisor() && call.height.has_one_divisor() &&
      call.width.has_one_divisor()) {
    call.divisor = call.depth.divisor(0) * call.height.divisor(0) * call.width.divisor(0);
  }
  // With no index to count them in, outer axes that are left as they are just make more planes.
  for (Axis* axis : {&call.depth, &call.height, &call.width}) {
    if (!problem.shortcuts || !axis->is_identity()) break;
    if (axis == &call.width && call.divisor == 1) return copy(call, problem.dtype);
    if (axis != &call.width) call.planes *= std::exchange(*axis, Axis()).sources();
  }
  if (is_max) return max_forward(call, problem.dtype);
  if (problem.backward && call.channels == 1 && call.is_whole()) return mean_backward(call, problem.dtype);
  (problem.backward && !call.divisor ? uneven_average_backward : average)(call, problem.dtype);
}

}  // namespace

int dnnl_ops_run(const DnnlOpsProblem* problem, const void* source, void* target, void* indices,
                 int threads) {
  const auto axis = [&](int a) { return Axis(problem->axes[a], problem->count_padding, problem->backward); };
  try {
    dispatch(*problem, {problem->planes, problem->channels, axis(0), axis(1), axis(2), problem->divisor,
                        source, target, indices, int(problem->index_bytes), threads});
  } catch (const std::bad_alloc&) {
    return 1;
  }
  return 0;
}

int dnnl_ops_best_isa(void) {
#ifdef __x86_64__
  // Every CPU with AVX2 and FMA also has F16C, which older compilers cannot ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? 2 : 1;
#else
  return 0;
#endif
}
