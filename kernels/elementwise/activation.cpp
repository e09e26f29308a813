#include "activation.hpp"

namespace {

Floats logistic_times(Floats x, Floats factor) { return factor / (1 + exp_normal(-x)); }

// Calls use(f), where f maps a vector.
template <class Use>
void with_activation(const PlanActivation& activation, Use use) {
  const Floats alpha = splat(float(activation.alpha)), beta = splat(float(activation.beta));
  switch (activation.kind) {
    case PLAN_CLAMP:
      return use([=](Floats x) { return clamp(x, alpha, beta); });
    case PLAN_LEAKY_RELU:
      return use([=](Floats x) { return x > 0 ? x : x * alpha; });
    case PLAN_HARDSWISH:
      return use([](Floats x) { return x * (clamp(x + 3, 0, 6) * (1.f / 6)); });
    case PLAN_HARDSIGMOID:
      return use([](Floats x) { return clamp(x + 3, 0, 6) * (1.f / 6); });
    case PLAN_SIGMOID:
      return use([](Floats x) { return logistic_times(x, splat(1.f)); });
    case PLAN_SILU:
      return use([](Floats x) { return logistic_times(x, x); });
    case PLAN_TANH:
      return use([](Floats x) {
        const Floats e = exp_minus_one(2 * at_most(x, splat(10.f)));
        return e / (e + 2);
      });
    case PLAN_GELU:
      return use([](Floats x) {
        const Floats tail = normal_tail(magnitude(x));
        return x * (x < 0 ? tail : 1 - tail);
      });
    case PLAN_GELU_TANH:
      return use([](Floats x) { return logistic_times(x * (1.59576912f + 0.0713548163f * x * x), x); });
    case PLAN_ELU:
      return use([=](Floats x) { return x > 0 ? x : alpha * exp_minus_one(x); });
    case PLAN_MISH:
      return use([](Floats x) {
        const Floats e = Exponential(clamp(x, -88, 20)).value(), n = e * (e + 2);
        return x * (n / (n + 2));
      });
    case PLAN_EXP:
      return use([](Floats x) { return exp(x); });
    case PLAN_LOG:
      return use([](Floats x) { return log(x); });
    case PLAN_SQRT:
      return use([](Floats x) { return square_root(x); });
    case PLAN_RSQRT:
      return use([](Floats x) { return 1 / square_root(x); });
    case PLAN_RECIPROCAL:
      return use([](Floats x) { return 1 / x; });
    case PLAN_SQUARE:
      return use([](Floats x) { return x * x; });
    case PLAN_ABS:
      return use([](Floats x) { return magnitude(x); });
    case PLAN_NEG:
      return use([](Floats x) { return -x; });
    case PLAN_ERF:
      return use([](Floats x) { return erf(x); });
    case PLAN_QUICK_GELU:
      return use([=](Floats x) { return logistic_times(alpha * x, x); });
    case PLAN_SOFTPLUS:
      return use([=](Floats x) { return x * alpha > beta ? x : log_one_plus(exp(x * alpha)) / alpha; });
  }
}

}  // namespace

KERNEL void activate(const PlanActivation& activation, float* data, i64 pitch, i64 rows, i64 count,
                     const float* residual, i64 residual_pitch) {
  if (pitch == count && (!residual || residual_pitch == count)) count *= std::exchange(rows, 1);
  with_activation(activation, [=](auto f) {
    for (i64 row = 0; row < rows; ++row) {
      float* at = data + row * pitch;
      // The last vector may overlap the one before, so it is read first.
      const i64 last = std::max<i64>(count - kWidth, 0);
      Floats end = f(get(at + last, count));
      if (residual) end += get(residual + row * residual_pitch + last, count);
      store_each(at, last, [=](i64 i) { return f(get(at + i)); });
      for (i64 i = 0; residual && i < last; i += kWidth)
        store(at + i, get(at + i) + get(residual + row * residual_pitch + i));
      put(at + last, end, count);
    }
  });
}
