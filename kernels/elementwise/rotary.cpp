// Rotary position embeddings.
#include "elementwise.h"
#include "simd/rows.hpp"
#include "walk.hpp"

int dnnl_ops_plan_rotary(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanRotary*>(problem);
  using Rows = Walk<3, 4>;
  const i64 rows = Rows::rows(p.sizes), half = p.sizes[3] / 2;
  parallel(threads, rows, rows * half * 4, [&](Span own) {
    Rows at(p.sizes, {p.source, p.target, p.cos, p.sin}, own.begin);
    for (i64 row = own.begin; row < own.end; ++row, at.advance()) {
      const auto start = [&](int operand) { return static_cast<float*>(operands[operand]) + at[operand]; };
      float *from = start(0), *to = start(1), *cos = start(2), *sin = start(3);
      cover(half, [=](i64 i, i64 lanes) {
        const Floats a = get(from + i, lanes), b = get(from + half + i, lanes);
        put(to + i, a * get(cos + i, lanes) - b * get(sin + i, lanes), lanes);
        put(to + half + i, b * get(cos + half + i, lanes) + a * get(sin + half + i, lanes), lanes);
      });
    }
  });
  return PLAN_DONE;
}
