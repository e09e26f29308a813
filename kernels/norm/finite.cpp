#include "norm.h"
#include "simd/rows.hpp"

int dnnl_ops_plan_finite(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanRows*>(problem);
  std::atomic<bool> is_finite = true;
  parallel(threads, p.rows, p.rows * p.width, [&](Span own) {
    Vec<int32_t> poison{};
    for (i64 i = own.begin; i < own.end; ++i) {
      const float* from = static_cast<const float*>(operands[0]) + i * p.pitch;
      cover(p.width, [&](i64 c, i64 lanes) { poison |= get(from + c, lanes) * 0.f != 0; });
    }
    if (any(poison)) is_finite = false;
  });
  return is_finite ? PLAN_DONE : PLAN_NOT_FINITE;
}
