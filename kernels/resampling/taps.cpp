// PyTorch's indices and weights, bit for bit: each expression has the types and the roundings of its own.
#include "taps.hpp"

#include <cmath>

#include "cubic.hpp"

namespace resampling {
namespace {

// PyTorch floors in float32, even a float64.
i64 floored(float x) { return i64(std::floor(std::min(x, 0x1p40f))); }

template <class A>
class AxisRule {
 public:
  AxisRule(const DnnlOpsInterpolation& problem, const DnnlOpsResizedAxis& axis)
      : problem_(problem), axis_(axis), last_(axis.input - 1), scale_(scale<A>()) {}

  void add_taps(Taps& taps, i64 o) const {
    if (problem_.antialias) return antialiased(taps, o);
    if (problem_.mode == DNNL_OPS_LINEAR) return linear(taps, o);
    if (problem_.mode == DNNL_OPS_CUBIC) return cubic(taps, o);
    taps.add(std::min(problem_.by_pixel ? nearest_by_pixel(o) : nearest(o), last_), 1);
  }

 private:
  template <class S>
  S scale() const {
    if (problem_.align_corners) return axis_.output > 1 ? S(last_) / S(axis_.output - 1) : 0;
    return axis_.scale_factor > 0 ? S(1 / axis_.scale_factor) : S(axis_.input) / S(axis_.output);
  }

  auto multiply_add() const {
    return [fused = problem_.fused](A a, A b, A c) { return fused ? std::fma(a, b, c) : a * b + c; };
  }

  A coordinate(i64 o) const {
    return problem_.align_corners ? scale_ * A(o) : multiply_add()(scale_, A(o) + A(0.5), A(-0.5));
  }

  i64 nearest(i64 o) const {
    if (problem_.mode == DNNL_OPS_NEAREST) return floored(scale_ * A(o));
    return floored(std::max(coordinate(o), A(0)) + 0.5);
  }

  i64 nearest_by_pixel(i64 o) const {
    if (problem_.mode == DNNL_OPS_NEAREST_EXACT) return floored((o + 0.5) * scale<float>());
    if (axis_.output == axis_.input) return o;
    return axis_.output == 2 * axis_.input ? o / 2 : floored(float(o) * scale<float>());
  }

  std::pair<i64, A> whole_and_fraction(A at) const {
    const i64 whole = std::min(floored(at), last_);
    return {whole, std::clamp(at - A(whole), A(0), A(1))};
  }

  void linear(Taps& taps, i64 o) const {
    if (axis_.input == axis_.output) return taps.add(o, 1), taps.add(o, 0);
    const auto [whole, fraction] = whole_and_fraction(std::max(coordinate(o), A(0)));
    taps.add(whole, 1 - fraction);
    taps.add(std::min(whole + 1, last_), fraction);
  }

  void cubic(Taps& taps, i64 o) const {
    const auto [whole, t] = whole_and_fraction(coordinate(o));
    const A a = -0.75, rest = 1 - t;
    const auto fma = multiply_add();
    const A weights[] = {cubic_far(t + 1, a, fma, kRoundTwice), cubic_near(t, a, fma, kRoundTwice),
                         cubic_near(rest, a, fma, kRoundTwice), cubic_far(rest + 1, a, fma, kRoundTwice)};
    for (int k = 0; k < 4; ++k) taps.add(std::clamp<i64>(whole + k - 1, 0, last_), weights[k]);
  }

  A filter(A x) const {
    if (problem_.mode == DNNL_OPS_LINEAR) return x < 1 ? 1 - x : 0;
    const auto fma = multiply_add();
    return x < 1 ? cubic_near(x, A(-0.5), fma, fma) : x < 2 ? cubic_far(x, A(-0.5), fma, fma) : 0;
  }

  void antialiased(Taps& taps, i64 o) const {
    const A stretch = std::max(scale_, A(1)), support = (problem_.mode == DNNL_OPS_CUBIC ? 2 : 1) * stretch;
    const A center = scale_ * (o + 0.5), shrink = 1.0 / stretch;
    const i64 begin = std::max<i64>(center - support + 0.5, 0);
    const i64 end =
        std::min({i64(center + support + 0.5), axis_.input, begin + i64(std::ceil(support)) * 2 + 1});
    const size_t first = taps.weight.size();
    A total = 0;
    for (i64 i = begin; i < end; ++i) {
      const A weight = filter(std::abs(A((A(i) - center + 0.5) * shrink)));
      taps.add(i, weight);
      total += weight;
    }
    if (total == 0) return;
    for (size_t k = first; k < taps.weight.size(); ++k) taps.weight[k] = A(taps.weight[k]) / total;
  }

  const DnnlOpsInterpolation& problem_;
  const DnnlOpsResizedAxis& axis_;
  const i64 last_;
  const A scale_;
};

// Where PyTorch copies along an axis, whatever the scale factor.
bool is_skipped(const DnnlOpsInterpolation& problem, int axis) {
  const auto keeps = [&](int a) { return problem.axes[a].input == problem.axes[a].output; };
  if (axis < 3 - problem.rank) return true;
  if (problem.antialias) return !problem.backward && keeps(axis);
  return problem.mode == DNNL_OPS_CUBIC && problem.backward && keeps(1) && keeps(2);
}

template <class A>
Taps forward_taps(const DnnlOpsInterpolation& problem, int axis) {
  const AxisRule<A> rule(problem, problem.axes[axis]);
  const bool skipped = is_skipped(problem, axis);
  Taps taps{problem.axes[axis].input};
  for (i64 o = 0; o < problem.axes[axis].output; ++o) {
    skipped ? taps.add(o, 1) : rule.add_taps(taps, o);
    taps.end_target();
  }
  return taps;
}

Taps transposed(const Taps& taps) {
  Taps result{taps.targets(), std::vector<int32_t>(taps.sources + 1), taps.index, taps.weight};
  for (const int32_t source : taps.index) ++result.start[source + 1];
  for (i64 i = 0; i < taps.sources; ++i) result.start[i + 1] += result.start[i];
  std::vector<int32_t> next = result.start;
  for (i64 o = 0; o < taps.targets(); ++o) {
    for (i64 k = taps.start[o]; k < taps.start[o + 1]; ++k) {
      const i64 place = next[taps.index[k]]++;
      result.index[place] = o, result.weight[place] = taps.weight[k];
    }
  }
  return result;
}

}  // namespace

bool Taps::is_identity() const {
  if (sources != targets()) return false;
  for (i64 o = 0; o < sources; ++o)
    if (start[o + 1] != o + 1 || index[o] != o || weight[o] != 1) return false;
  return true;
}

Span Taps::reach(i64 target) const {
  if (start[target] == start[target + 1]) return {0, 0};
  return {index[start[target]], index[start[target + 1] - 1] + 1};
}

Taps taps_of(const DnnlOpsInterpolation& problem, int axis) {
  Taps taps = (problem.dtype == DNNL_OPS_F64 ? forward_taps<double> : forward_taps<float>)(problem, axis);
  if (problem.backward) taps = transposed(taps);
  return taps;
}

Taps interleaved(const Taps& taps, i64 channels) {
  Taps result{taps.sources * channels};
  for (i64 o = 0; o < taps.targets(); ++o) {
    for (i64 c = 0; c < channels; ++c) {
      for (i64 k = taps.start[o]; k < taps.start[o + 1]; ++k)
        result.add(taps.index[k] * channels + c, taps.weight[k]);
      result.end_target();
    }
  }
  return result;
}

std::vector<int32_t> used_sources(const Taps& taps) {
  std::vector<int32_t> used;
  // A target's taps have no gaps, and start no earlier than those of the target before.
  for (const int32_t source : taps.index)
    if (used.empty() || source > used.back()) used.push_back(source);
  return used;
}

void renumber(Taps& taps, const std::vector<int32_t>& used) {
  i64 place = 0;
  for (int32_t& source : taps.index) {
    while (used[place] != source) place += used[place] < source ? 1 : -1;
    source = place;
  }
  taps.sources = used.size();
}

}  // namespace resampling
