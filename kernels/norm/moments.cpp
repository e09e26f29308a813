// The statistics of a group norm.
#include <cmath>

#include "norm.h"
#include "simd/rows.hpp"

namespace {

// For each channel of some pixels: a point near their mean, and the sums of their distances from it and of
// the squares of those.
KERNEL void block_moments(const float* source, i64 pitch, i64 pixels, i64 channels, float* centres,
                          float* sums, float* squares) {
  cover(channels, [=](i64 c, i64 lanes) {
    const auto each_pixel = [=](auto add) {
      i64 i = 0;
      for (; i + 4 <= pixels; i += 4) {
        UNROLL for (int k = 0; k < 4; ++k) add(k, get(source + (i + k) * pitch + c, lanes));
      }
      for (; i < pixels; ++i) add(0, get(source + i * pitch + c, lanes));
    };
    const auto total = [](const Floats(&parts)[4]) { return parts[0] + parts[1] + (parts[2] + parts[3]); };
    Floats rough[4] = {}, linear[4] = {}, square[4] = {};
    each_pixel([&](int k, Floats v) { rough[k] += v; });
    const Floats centre = total(rough) / float(pixels);
    each_pixel([&](int k, Floats v) { linear[k] += v - centre, square[k] += (v - centre) * (v - centre); });
    put(centres + c, centre, lanes), put(sums + c, total(linear), lanes),
        put(squares + c, total(square), lanes);
  });
}

}  // namespace

int dnnl_ops_plan_moments(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanMoments*>(problem);
  const auto* source = static_cast<const float*>(operands[0]);
  const Pieces blocks(p.pixels, std::clamp<i64>(16 * 1024 / p.channels, 64, 512));
  const i64 tasks = p.batch * blocks.count, members = p.channels / p.groups;
  const Scratch<float> centres(tasks * p.channels), sums(tasks * p.channels), squares(tasks * p.channels);
  parallel(threads, tasks, p.batch * p.pixels * p.channels, [&](Span own) {
    for (i64 task = own.begin; task < own.end; ++task) {
      const Span block = blocks[task % blocks.count];
      const i64 at = task * p.channels;
      block_moments(source + (task / blocks.count * p.pixels + block.begin) * p.source_pitch, p.source_pitch,
                    block.size(), p.channels, &centres[at], &sums[at], &squares[at]);
    }
  });
  const i64 plane = p.batch * p.channels;
  for (i64 image = 0; image < p.batch; ++image) {
    float* scales = static_cast<float*>(operands[1]) + image * p.channels;
    for (i64 first = 0; first < p.channels; first += members) {
      const auto mean_of = [&](auto term) {
        double sum = 0;
        for (i64 block = 0; block < blocks.count; ++block) {
          const i64 at = (image * blocks.count + block) * p.channels + first;
          for (i64 c = 0; c < members; ++c) sum += term(at + c, double(blocks[block].size()));
        }
        return sum / (p.pixels * members);
      };
      const double mean = mean_of([&](i64 i, double count) { return centres[i] * count + sums[i]; });
      const double variance = mean_of([&](i64 i, double count) {
        const double apart = centres[i] - mean;
        return squares[i] + apart * (2 * sums[i] + count * apart);
      });
      const double inverse = 1 / std::sqrt(std::max(variance, 0.) + p.epsilon);
      for (i64 c = first; c < first + members; ++c) {
        const double scale = p.weight ? p.weight[c] * inverse : inverse;
        scales[c] = scale, scales[2 * plane + c] = mean;
        // The bias takes what rounding the mean leaves out.
        scales[plane + c] = (p.bias ? p.bias[c] : 0) - (mean - float(mean)) * scale;
      }
    }
  }
  return PLAN_DONE;
}
