#pragma once

#include <cmath>

#include "boxes.hpp"

// A forward or a backward pass.
struct Pass {
  const DnnlOpsLayer& p;
  bool backward;
  const float* source;
  float* target;
  const float *weight, *bias;

  Sides source_sides() const { return sides(p, backward ? &PlanAxis::output : &PlanAxis::input); }
  Sides target_sides() const { return sides(p, backward ? &PlanAxis::input : &PlanAxis::output); }
  Images<const float> sources() const {
    return backward ? output_images(p, source) : input_images(p, source);
  }
  Images<float> targets() const { return backward ? input_images(p, target) : output_images(p, target); }
};

inline bool is_depthwise(const DnnlOpsLayer& p) { return p.groups > 1 && p.inputs == 1 && p.outputs == 1; }

bool suits_pointwise(const DnnlOpsLayer& p);

// These give a PLAN_ status.
int pass_by_plan(const Pass& pass, int threads);
int pass_pointwise(const Pass& pass, int threads);
int pass_depthwise(const Pass& pass, int threads);

void dense_weight_gradient(const DnnlOpsLayer& p, const float* input, const float* grad, float* to,
                           int threads);
void depthwise_weight_gradient(const DnnlOpsLayer& p, const float* input, const float* grad, float* to,
                               int threads);

template <class F>
int guarded(F work) try {
  return work();
} catch (const std::bad_alloc&) {
  return PLAN_NO_MEMORY;
}

// A gradient's long sum is taken in runs, the runs in slices, and then the slices in order. All follow from
// the shapes alone. Runs of this length keep the promised accuracy even if all terms round the same way.
inline i64 run_length(i64 terms, i64 most) { return std::min<i64>(most, 6 * std::sqrt(terms)); }

// Each slice has its own copy of the sums.
inline i64 slice_count(i64 terms, i64 pieces, i64 sums) {
  return std::bit_floor(
      uint64_t(std::max<i64>(std::min<i64>({pieces, terms / 1024, (1 << 20) / sums, 64}), 1)));
}

// Adds the other slices, which lie `step` apart, to the first.
inline void add_slices(float* sums, i64 count, i64 slices, i64 step) {
  for (i64 slice = 1; slice < slices; ++slice)
    for (i64 i = 0; i < count; i += kWidth) store(sums + i, get(sums + i) + get(sums + slice * step + i));
}
