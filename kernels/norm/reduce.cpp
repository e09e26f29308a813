// Reductions and running sums over one dimension.
#include <limits>

#include "elementwise/cast.hpp"
#include "norm.h"
#include "sums.hpp"

namespace {

constexpr i64 kRun = 256;

// Calls use(neutral, combine). Floats are summed as doubles, as torch's running sums are, and integers wrap.
template <class A, class Use>
void with_reducer(i64 kind, Use use) {
  using Limits = std::numeric_limits<A>;
  using Sum = std::conditional_t<std::is_integral_v<A>, uint64_t, double>;
  constexpr A kMost = Limits::has_infinity ? Limits::infinity() : Limits::max();
  constexpr A kLeast = Limits::has_infinity ? -kMost : Limits::min();
  switch (kind) {
    case PLAN_MAX:
      return use(kLeast, [](A most, A v) { return (v > most) | (v != v) ? v : most; });
    case PLAN_MIN:
      return use(kMost, [](A least, A v) { return (v < least) | (v != v) ? v : least; });
    case PLAN_ANY:
      return use(A(0), [](A any, A v) { return v != 0 ? 1 : any; });
    case PLAN_ALL:
      return use(A(1), [](A all, A v) { return v != 0 ? all : 0; });
    case PLAN_L2_NORM:
      return use(Sum(0), [](Sum sum, A v) { return sum + Sum(v) * v; });
    default:
      return use(Sum(0), [](Sum sum, A v) { return sum + v; });
  }
}

template <class Sum>
Sum conclude(const PlanReduction& p, Sum sum) {
  if constexpr (std::is_same_v<Sum, double>)
    return p.kind == PLAN_MEAN ? sum / p.sizes[1] : p.kind == PLAN_L2_NORM ? std::sqrt(sum) : sum;
  return sum;
}

i64 target_type(const PlanReduction& p) {
  if (p.kind == PLAN_ANY || p.kind == PLAN_ALL) return PLAN_BOOL;
  return p.kind == PLAN_MAX || p.kind == PLAN_MIN || p.type == PLAN_FLOAT32 ? p.type : i64(PLAN_INT64);
}

// `count` results side by side, along the dimension `across`. Any type, kind and strides.
template <class A>
void reduce_across(const PlanReduction& p, void* const* operands, i64 from, i64 to, int across, i64 count) {
  with_reducer<A>(p.kind, [&](auto neutral, auto combine) {
    A values[kRun];
    decltype(neutral) results[kRun];
    std::fill_n(results, count, neutral);
    for (i64 r = 0; r < p.sizes[1]; ++r) {
      read_cells(p.type, operands[0], from + r * p.source[1], p.source[across], count, values);
      for (i64 i = 0; i < count; ++i) results[i] = combine(results[i], values[i]);
      if (p.kind != PLAN_CUMSUM && r + 1 < p.sizes[1]) continue;
      for (i64 i = 0; i < count; ++i) values[i] = conclude(p, results[i]);
      write_cells(target_type(p), operands[1], p.kind == PLAN_CUMSUM ? to + r * p.target[1] : to,
                  p.target[across], count, values);
    }
  });
}

// The same for sums of adjacent floats, as over an image's pixels. Only short runs are summed in float32.
KERNEL void sum_across(const PlanReduction& p, const float* from, float* to, i64 step, i64 count) {
  constexpr i64 kShort = 16;
  double sums[kRun] = {};
  for (i64 first = 0; first < p.sizes[1]; first += kShort) {
    for (i64 i = 0; i < count; i += kWidth) {
      Floats run{};
      for (i64 r = first; r < std::min(first + kShort, p.sizes[1]); ++r)
        run += get(from + r * p.source[1] + i, count - i);
      using Doubles = Vec<double, kWidth>;
      store(sums + i, load<Doubles>(sums + i) + __builtin_convertvector(run, Doubles));
    }
  }
  const double divisor = p.kind == PLAN_MEAN ? p.sizes[1] : 1;
  for (i64 i = 0; i < count; ++i) to[i * step] = sums[i] / divisor;
}

// One result, or one running sum.
template <class A>
void reduce_along(const PlanReduction& p, void* const* operands, i64 from, i64 to) {
  with_reducer<A>(p.kind, [&](auto result, auto combine) {
    A values[kRun];
    for (i64 r = 0; r < p.sizes[1]; r += kRun) {
      const i64 count = std::min(kRun, p.sizes[1] - r);
      read_cells(p.type, operands[0], from + r * p.source[1], p.source[1], count, values);
      for (i64 i = 0; i < count; ++i) values[i] = result = combine(result, values[i]);
      if (p.kind == PLAN_CUMSUM)
        write_cells(target_type(p), operands[1], to + r * p.target[1], p.target[1], count, values);
    }
    values[0] = conclude(p, result);
    if (p.kind != PLAN_CUMSUM) write_cells(target_type(p), operands[1], to, 0, 1, values);
  });
}

KERNEL float reduce_floats(const PlanReduction& p, const float* from) {
  const auto read = [=](i64 i, i64 lanes) { return get(from + i, lanes); };
  if (p.kind == PLAN_MAX || p.kind == PLAN_MIN) {
    const float sign = p.kind == PLAN_MAX ? 1 : -1;
    const auto larger = [](Floats a, Floats b) { return maximum(a, b); };
    const auto term = [=](i64 i, i64 lanes) { return read(i, lanes) * sign; };
    return sign * fold_lanes(fold_row({0, p.sizes[1]}, splat(-INFINITY), term, larger), larger);
  }
  const auto square = [=](i64 i, i64 lanes) { return read(i, lanes) * read(i, lanes); };
  return conclude(p, p.kind == PLAN_L2_NORM ? sum_row(p.sizes[1], square) : sum_row(p.sizes[1], read));
}

}  // namespace

int dnnl_ops_plan_reduce(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanReduction*>(problem);
  const bool is_float = p.type == PLAN_FLOAT32, along = p.source[1] == 1 || p.sizes[0] * p.sizes[2] == 1;
  const bool in_vectors =
      is_float && p.source[1] == 1 && target_type(p) == PLAN_FLOAT32 && p.kind != PLAN_CUMSUM;
  const int across = p.sizes[2] > 1 ? 2 : 0, other = 2 - across;
  const Pieces runs(p.sizes[across], along ? 1 : kRun, along ? 1 : kWidth);
  parallel(threads, p.sizes[other] * runs.count, p.sizes[0] * p.sizes[1] * p.sizes[2], [&](Span own) {
    for (i64 task = own.begin; task < own.end; ++task) {
      const Span run = runs[task % runs.count];
      const i64 from = task / runs.count * p.source[other] + run.begin * p.source[across];
      const i64 to = task / runs.count * p.target[other] + run.begin * p.target[across];
      if (in_vectors)
        static_cast<float*>(operands[1])[to] =
            reduce_floats(p, static_cast<const float*>(operands[0]) + from);
      else if (along)
        (is_float ? reduce_along<float> : reduce_along<i64>)(p, operands, from, to);
      else if (is_float && p.source[across] == 1 && (p.kind == PLAN_SUM || p.kind == PLAN_MEAN))
        sum_across(p, static_cast<const float*>(operands[0]) + from, static_cast<float*>(operands[1]) + to,
                   p.target[across], run.size());
      else
        (is_float ? reduce_across<float> : reduce_across<i64>)(p, operands, from, to, across, run.size());
    }
  });
  return PLAN_DONE;
}
