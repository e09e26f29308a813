// Norms that take their statistics from the input.
#include "norm.h"

#include <cmath>

#include "simd/rows.hpp"

namespace {

float total(Floats v) {
  float sum = 0;
  UNROLL for (int lane = 0; lane < kWidth; ++lane) sum += v[lane];
  return sum;
}

// Each channel's mean over some pixels, and its sum of squared distances from that mean.
KERNEL void block_moments(const float* source, i64 pitch, i64 pixels, i64 channels, float* means,
                          float* squares) {
  cover(channels, [=](i64 c, i64 lanes) {
    const auto sum = [=](auto term) {
      Floats sums[4] = {};
      i64 i = 0;
      for (; i + 4 <= pixels; i += 4) {
        UNROLL for (int k = 0; k < 4; ++k) sums[k] += term(get(source + (i + k) * pitch + c, lanes));
      }
      for (; i < pixels; ++i) sums[0] += term(get(source + i * pitch + c, lanes));
      return sums[0] + sums[1] + (sums[2] + sums[3]);
    };
    const Floats mean = sum([](Floats v) { return v; }) / float(pixels);
    put(means + c, mean, lanes);
    put(squares + c, sum([=](Floats v) { return (v - mean) * (v - mean); }), lanes);
  });
}

KERNEL void normalise_pixel(const PlanNorm& p, const float* from, float* to) {
  const i64 channels = p.channels;
  const auto mean_of = [=](auto term) {
    Floats even{}, odd{};
    i64 c = 0;
    for (; c + 2 * kWidth <= channels; c += 2 * kWidth)
      even += term(get(from + c)), odd += term(get(from + c + kWidth));
    for (; c < channels; c += kWidth)
      even += iota<float>() < int32_t(channels - c) ? term(get(from + c, channels - c)) : Floats{};
    return total(even + odd) / channels;
  };
  const float mean = mean_of([](Floats v) { return v; });
  const float scale =
      1 / std::sqrt(mean_of([=](Floats v) { return (v - mean) * (v - mean); }) + float(p.epsilon));
  const float *weight = p.weight, *bias = p.bias;
  cover(channels, [=](i64 c, i64 lanes) {
    put(to + c, (get(from + c, lanes) - mean) * scale * get(weight + c) + get(bias + c), lanes);
  });
}

}  // namespace

int dnnl_ops_plan_moments(const void* problem, void* const* operands, int threads) {
  void *source = operands[0], *target = operands[1];
  const auto& p = *static_cast<const PlanNorm*>(problem);
  const Pieces blocks(p.pixels, std::clamp<i64>(16 * 1024 / p.channels, 64, 512));
  const i64 tasks = p.batch * blocks.count, members = p.channels / p.groups;
  const Scratch<float> means(tasks * p.channels), squares(tasks * p.channels);
  parallel(threads, tasks, p.batch * p.pixels * p.channels, [&](Span own) {
    for (i64 task = own.begin; task < own.end; ++task) {
      const Span block = blocks[task % blocks.count];
      const float* from =
          static_cast<const float*>(source) + (task / blocks.count * p.pixels + block.begin) * p.source_pitch;
      block_moments(from, p.source_pitch, block.size(), p.channels, &means[task * p.channels],
                    &squares[task * p.channels]);
    }
  });
  float *scales = static_cast<float*>(target), *shifts = scales + p.batch * p.channels;
  for (i64 image = 0; image < p.batch; ++image) {
    for (i64 first = 0; first < p.channels; first += members) {
      const auto mean_of = [&](auto term) {
        double sum = 0;
        for (i64 block = 0; block < blocks.count; ++block) {
          const i64 at = (image * blocks.count + block) * p.channels + first;
          for (i64 c = 0; c < members; ++c) sum += term(at + c, double(blocks[block].size()));
        }
        return sum / (p.pixels * members);
      };
      const double mean = mean_of([&](i64 i, double count) { return means[i] * count; });
      const double variance = mean_of(
          [&](i64 i, double count) { return squares[i] + count * (means[i] - mean) * (means[i] - mean); });
      for (i64 c = first; c < first + members; ++c) {
        const float scale = p.weight[c] / std::sqrt(variance + p.epsilon);
        scales[image * p.channels + c] = scale, shifts[image * p.channels + c] = p.bias[c] - mean * scale;
      }
    }
  }
  return PLAN_DONE;
}

int dnnl_ops_plan_finite(const void* problem, void* const* operands, int threads) {
  void* source = operands[0];
  const auto& p = *static_cast<const PlanNorm*>(problem);
  std::atomic<bool> is_finite = true;
  parallel(threads, p.pixels, p.pixels * p.channels, [&](Span own) {
    Vec<int32_t> poison{};
    for (i64 i = own.begin; i < own.end; ++i) {
      const float* from = static_cast<const float*>(source) + i * p.source_pitch;
      cover(p.channels, [&](i64 c, i64 lanes) { poison |= get(from + c, lanes) * 0.f != 0; });
    }
    if (any(poison)) is_finite = false;
  });
  return is_finite ? PLAN_DONE : PLAN_NOT_FINITE;
}

int dnnl_ops_plan_layer_norm(const void* problem, void* const* operands, int threads) {
  void *source = operands[0], *target = operands[1];
  const auto& p = *static_cast<const PlanNorm*>(problem);
  parallel(threads, p.batch * p.pixels, p.batch * p.pixels * p.channels * 3, [&](Span own) {
    for (i64 i = own.begin; i < own.end; ++i)
      normalise_pixel(p, static_cast<const float*>(source) + i * p.source_pitch,
                      static_cast<float*>(target) + i * p.target_pitch);
  });
  return PLAN_DONE;
}
