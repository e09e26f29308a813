// Takes some sums over each channel in float64, and then maps the channel's elements with what follows from
// them. A rule has:
//   kSums, add(sums, x, g, origin)    the terms of a source element and its gradient, for scalars and vectors
//   finish(set, sums, origin)         gives the factors of a channel, or of a channel of one image
//   kMaps, map(x, g, factors)         the target's element
// `origin` is an element of the same set. Measured from there, a variance does not cancel.
#pragma once

#include "kernels.hpp"

using Doubles = Vec<double>;
constexpr i64 kHalf = kLanes<double>;

inline Doubles widened(const float* from) {
#if defined(X86_AVX512)
  return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(X86_AVX2)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return __builtin_convertvector(load<Vec<float, kHalf> >(from), Doubles);
#endif
}

template <class Rule>
class ChannelPass {
  static constexpr int kSums = Rule::kSums;
  using Sums = std::array<double, kSums>;
  using Factors = decltype(std::declval<Rule>().finish(0, Sums{}, 0));
  static constexpr int kFactors = std::tuple_size_v<Factors>;

 public:
  // A rule that reads no gradient is given the source again.
  ChannelPass(const DnnlOpsChannels& p, Rule& rule, const float* source, const float* grad, float* target)
      : p_(p), rule_(rule), source_(source), grad_(grad), target_(target) {}

  void run(int threads) const {
    const i64 elements = p_.batch * p_.channels * p_.pixels;
    if (p_.channels_last) return by_pixels(threads, elements);
    const i64 images = p_.each_image ? 1 : p_.batch;
    parallel(threads, elements / (images * p_.pixels), elements, [&](Span sets) {
      for (i64 set = sets.begin; set < sets.end; ++set) {
        const double origin = origin_at(set * p_.pixels);
        const Factors factors = rule_.finish(set, sum_planes(set, images, origin), origin);
        if constexpr (Rule::kMaps) map_planes(set, images, factors);
      }
    });
  }

 private:
  double origin_at(i64 at) const { return std::isfinite(source_[at]) ? source_[at] : 0; }

  KERNEL Sums sum_planes(i64 set, i64 images, double origin) const {
    const i64 pixels = p_.pixels, step = p_.channels * pixels;
    std::array<Doubles, kSums> even{}, odd{};
    Sums sums{};
    for (i64 n = 0; n < images; ++n) {
      const float *x = source_ + set * pixels + n * step, *g = grad_ + set * pixels + n * step;
      // Short planes lie too far apart for the hardware to foresee.
      const i64 ahead = (pixels < 1024 ? pixels : 512) * sizeof(float);
      i64 i = 0;
      for (; i + kWidth <= pixels; i += kWidth) {
        prefetch_ahead(x + i, ahead), prefetch_ahead(g + i, ahead);
        Rule::add(even, widened(x + i), widened(g + i), splat(origin));
        Rule::add(odd, widened(x + i + kHalf), widened(g + i + kHalf), splat(origin));
      }
      for (; i < pixels; ++i) Rule::add(sums, double(x[i]), double(g[i]), origin);
    }
    UNROLL for (int k = 0; k < kSums; ++k) {
      const Doubles both = even[k] + odd[k];
      UNROLL for (int lane = 0; lane < kHalf; ++lane) sums[k] += both[lane];
    }
    return sums;
  }

  KERNEL void map_planes(i64 set, i64 images, const Factors& given) const {
    std::array<Floats, kFactors> factors;
    UNROLL for (int k = 0; k < kFactors; ++k) factors[k] = splat(given[k]);
    for (i64 n = 0; n < images; ++n) {
      const i64 start = (n * p_.channels + set) * p_.pixels;
      cover(p_.pixels, [&, x = source_ + start, g = grad_ + start, to = target_ + start](i64 i, i64 lanes) {
        prefetch_ahead(to + i, 1024);
        put(to + i, Rule::map(get(x + i, lanes), get(g + i, lanes), factors), lanes);
      });
    }
  }

  void by_pixels(int threads, i64 elements) const {
    const i64 channels = p_.channels, pixels = elements / channels, size = kSums * channels;
    const i64 slices = std::bit_floor(uint64_t(std::clamp<i64>(pixels / 128, 1, 64)));
    std::vector<double> origins(channels), sums(slices * size);
    for (i64 c = 0; c < channels; ++c) origins[c] = origin_at(c);
    parallel(threads, slices, elements, [&](Span own) {
      for (i64 slice = own.begin; slice < own.end; ++slice)
        sum_pixels(share(pixels, slices, slice), origins.data(), &sums[slice * size]);
    });
    for (i64 slice = 1; slice < slices; ++slice)
      for (i64 i = 0; i < size; ++i) sums[i] += sums[slice * size + i];
    std::vector<float> factors(kFactors * channels);
    for (i64 c = 0; c < channels; ++c) {
      Sums own;
      for (int k = 0; k < kSums; ++k) own[k] = sums[k * channels + c];
      const Factors found = rule_.finish(c, own, origins[c]);
      for (int k = 0; k < kFactors; ++k) factors[k * channels + c] = found[k];
    }
    if constexpr (Rule::kMaps)
      parallel(threads, pixels, elements, [&](Span own) { map_pixels(own, factors.data()); });
  }

  // `to` is [kSums, channels].
  KERNEL void sum_pixels(Span pixels, const double* origins, double* to) const {
    const i64 channels = p_.channels;
    for (i64 start = pixels.begin; start < pixels.end; start += 8) {
      const i64 count = std::min<i64>(8, pixels.end - start);
      const auto add = [&]<class T>(i64 c, T (*read)(const float*)) {
        std::array<T, kSums> sums;
        UNROLL for (int k = 0; k < kSums; ++k) sums[k] = load<T>(to + k * channels + c);
        const T origin = load<T>(origins + c);
        const float *x = source_ + start * channels + c, *g = grad_ + start * channels + c;
        for (i64 i = 0; i < count * channels; i += channels) {
          prefetch_ahead(x + i, 32 * channels), prefetch_ahead(g + i, 32 * channels);
          Rule::add(sums, read(x + i), read(g + i), origin);
        }
        UNROLL for (int k = 0; k < kSums; ++k) store(to + k * channels + c, sums[k]);
      };
      i64 c = 0;
      for (; c + kHalf <= channels; c += kHalf) add(c, widened);
      for (; c < channels; ++c) add(c, +[](const float* from) { return double(*from); });
    }
  }

  // `given` is [kFactors, channels].
  KERNEL void map_pixels(Span pixels, const float* given) const {
    const i64 channels = p_.channels;
    for (i64 start = pixels.begin * channels; start < pixels.end * channels; start += channels) {
      cover(channels, [&, x = source_ + start, g = grad_ + start, to = target_ + start](i64 c, i64 lanes) {
        std::array<Floats, kFactors> factors;
        UNROLL for (int k = 0; k < kFactors; ++k) factors[k] = get(given + k * channels + c, lanes);
        put(to + c, Rule::map(get(x + c, lanes), get(g + c, lanes), factors), lanes);
      });
    }
  }

  const DnnlOpsChannels& p_;
  Rule& rule_;
  const float *source_, *grad_;
  float* target_;
};
