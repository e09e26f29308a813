// What training does with sums over channels: norms, and the gradients of a bias and of PReLU's slopes.
#include "channels.hpp"

#include "simd/pages.hpp"

namespace {

template <class Rule>
void run(const DnnlOpsChannels& p, Rule& rule, const void* source, const void* grad, void* target,
         int threads) {
  if (target) prefer_huge_pages(target, p.batch * p.channels * p.pixels * sizeof(float));
  ChannelPass<Rule>(p, rule, static_cast<const float*>(source), static_cast<const float*>(grad),
                    static_cast<float*>(target))
      .run(threads);
}

// A number for each set of elements, which become those of a parameter's gradient.
struct Totals : std::vector<double> {
  explicit Totals(const DnnlOpsChannels& p) : vector(p.channels * (p.each_image ? p.batch : 1)) {}
  void write(void* to, i64 count) {
    for (i64 i = size() - 1; i >= count; --i) at(i - count) += at(i);
    if (to) std::copy_n(begin(), count, static_cast<float*>(to));
  }
};

struct Sum {
  static constexpr int kSums = 1, kMaps = false;
  Totals totals;
  static void add(auto& sums, auto x, auto, auto) { sums[0] += x; }
  std::array<float, 1> finish(i64 set, std::array<double, 1> sums, double) {
    return totals[set] = sums[0], std::array{0.f};
  }
};

struct Moments {
  double count, shift, variance, inverse, scale;
  float mean;
  double rest;  // what rounding the mean leaves out
  Moments(const DnnlOpsNorm& p, const float* weight, i64 set, double sum, double squares, double origin)
      : count(p.sets.pixels * (p.sets.each_image ? 1 : p.sets.batch)),
        shift(sum / count),
        variance(std::max(squares / count - shift * shift, 0.)),
        inverse(1 / std::sqrt(variance + p.epsilon)),
        scale(weight ? weight[set % p.sets.channels] * inverse : inverse),
        mean(origin + shift),
        rest(origin - mean + shift) {}
};

struct Norm {
  static constexpr int kSums = 2, kMaps = true;
  const DnnlOpsNorm& p;
  const float *weight, *bias;
  float *running_mean, *running_variance;

  static void add(auto& sums, auto x, auto, auto origin) {
    sums[0] += x - origin, sums[1] += (x - origin) * (x - origin);
  }
  std::array<float, 3> finish(i64 set, std::array<double, 2> sums, double origin) {
    const Moments m(p, weight, set, sums[0], sums[1], origin);
    const auto blend = [&](float& old, double value) { old = p.momentum * value + (1 - p.momentum) * old; };
    if (running_mean) blend(running_mean[set], m.mean);
    if (running_variance) blend(running_variance[set], m.variance * m.count / (m.count - 1));
    return {m.mean, float(m.scale), float((bias ? bias[set % p.sets.channels] : 0) - m.rest * m.scale)};
  }
  static Floats map(Floats x, Floats, const auto& f) { return (x - f[0]) * f[1] + f[2]; }
};

// It finds the moments again, which costs nothing beside reading the source.
struct NormBackward {
  static constexpr int kSums = 4, kMaps = true;
  const DnnlOpsNorm& p;
  const float* weight;
  Totals weights{p.sets}, biases{p.sets};

  static void add(auto& sums, auto x, auto g, auto origin) {
    Norm::add(sums, x, g, origin);
    sums[2] += g, sums[3] += g * (x - origin);
  }
  std::array<float, 5> finish(i64 set, std::array<double, 4> sums, double origin) {
    const Moments m(p, weight, set, sums[0], sums[1], origin);
    biases[set] = sums[2], weights[set] = (sums[3] - m.shift * sums[2]) * m.inverse;
    const double slope = -weights[set] / m.count * m.inverse * m.scale, mean_grad = sums[2] / m.count;
    const double rest = (float(mean_grad) - mean_grad) * m.scale - m.rest * slope;
    return {m.mean, float(slope), float(mean_grad), float(m.scale), float(rest)};
  }
  static Floats map(Floats x, Floats g, const auto& f) {
    return (g - f[2]) * f[3] + ((x - f[0]) * f[1] + f[4]);
  }
};

struct PreluBackward {
  static constexpr int kSums = 1, kMaps = true;
  const float* weight;
  i64 count;
  Totals totals;

  static void add(auto& sums, auto x, auto g, auto) { sums[0] += x > 0 ? 0 : x * g; }
  std::array<float, 1> finish(i64 set, std::array<double, 1> sums, double) {
    totals[set] = sums[0];
    return {weight[set % count]};
  }
  static Floats map(Floats x, Floats g, const auto& f) { return x > 0 ? g : g * f[0]; }
};

float* floats(void* operand) { return static_cast<float*>(operand); }

}  // namespace

int dnnl_ops_bias_gradient(const void* problem, void* const* operands, int threads) {
  auto p = *static_cast<const DnnlOpsChannels*>(problem);
  p.channels_last |= p.pixels == 1, p.each_image = !p.channels_last && p.channels < 16;
  return guarded([&] {
    Sum rule{Totals(p)};
    run(p, rule, operands[0], operands[0], nullptr, threads);
    rule.totals.write(operands[1], p.channels);
    return PLAN_DONE;
  });
}

int dnnl_ops_channel_norm(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const DnnlOpsNorm*>(problem);
  return guarded([&] {
    Norm rule{p, floats(operands[2]), floats(operands[3]), floats(operands[4]), floats(operands[5])};
    run(p.sets, rule, operands[0], operands[0], operands[1], threads);
    return PLAN_DONE;
  });
}

int dnnl_ops_channel_norm_backward(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const DnnlOpsNorm*>(problem);
  return guarded([&] {
    NormBackward rule{p, floats(operands[3])};
    run(p.sets, rule, operands[2], operands[0], operands[1], threads);
    rule.weights.write(operands[4], p.sets.channels), rule.biases.write(operands[5], p.sets.channels);
    return PLAN_DONE;
  });
}

int dnnl_ops_prelu_backward(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const DnnlOpsPrelu*>(problem);
  return guarded([&] {
    PreluBackward rule{floats(operands[3]), p.slopes, Totals(p.sets)};
    run(p.sets, rule, operands[2], operands[0], operands[1], threads);
    rule.totals.write(operands[4], p.slopes);
    return PLAN_DONE;
  });
}
