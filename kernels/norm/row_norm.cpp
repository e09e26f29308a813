// Layer norm, RMS norm and softmax.
#include "norm.h"
#include "sums.hpp"

namespace {

KERNEL void normalize(const PlanRowNorm& p, const float* from, float* to) {
  const i64 width = p.width;
  const double share = 1. / width;
  const auto read = [=](i64 i, i64 lanes) { return get(from + i, lanes); };
  // The mean is taken in two parts, so that a constant row gives exactly the bias.
  float centre = 0, rest = 0;
  if (p.kind == PLAN_LAYER_NORM) {
    centre = sum_row(width, read) * share;
    rest = sum_row(width, [=](i64 i, i64 lanes) { return read(i, lanes) - centre; }) * share;
  }
  const double squares = sum_row(width, [=](i64 i, i64 lanes) {
    const Floats apart = read(i, lanes) - centre;
    return apart * apart;
  });
  const float scale = 1 / std::sqrt(float(std::max(squares * share - double(rest) * rest, 0.) + p.epsilon));
  const float *weight = p.weight, *bias = p.bias;
  cover(width, [=](i64 i, i64 lanes) {
    Floats v = (read(i, lanes) - centre - rest) * scale;
    if (weight) v *= get(weight + i, lanes);
    put(to + i, bias ? v + get(bias + i, lanes) : v, lanes);
  });
}

KERNEL void softmax(const PlanRowNorm& p, const float* from, float* to) {
  const i64 width = p.width;
  float top = largest_in_row(width, [=](i64 i, i64 lanes) { return get(from + i, lanes); });
  if (top == -INFINITY && p.kind == PLAN_SAFE_SOFTMAX) top = 0;
  const float sum = sum_row(width, [=](i64 i, i64 lanes) {
    const Floats power = exp_nonpositive(get(from + i, lanes) - top);
    put(to + i, power, lanes);
    return power;
  });
  if (p.kind == PLAN_LOG_SOFTMAX) {
    const float shift = std::log(sum);
    cover(width, [=](i64 i, i64 lanes) { put(to + i, get(from + i, lanes) - top - shift, lanes); });
  } else if (sum != 0) {
    const float scale = 1 / sum;
    for (i64 i = 0; i < width; i += kWidth) put(to + i, get(to + i, width - i) * scale, width - i);
  }
}

}  // namespace

int dnnl_ops_plan_row_norm(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanRowNorm*>(problem);
  const auto* live = static_cast<const uint8_t*>(operands[2]);
  const auto kernel = p.kind == PLAN_LAYER_NORM || p.kind == PLAN_RMS_NORM ? normalize : softmax;
  parallel(threads, p.rows, p.rows * p.width * 2, [&](Span own) {
    for (i64 row = own.begin; row < own.end; ++row) {
      float* to = static_cast<float*>(operands[1]) + row * p.target_pitch;
      if (live && !live[row])
        std::fill_n(to, p.width, 0);
      else
        kernel(p, static_cast<const float*>(operands[0]) + row * p.source_pitch, to);
    }
  });
  return PLAN_DONE;
}
