// A pixel's mass is the sum of its channels' magnitudes, and its energy the sum of their squares, both as the
// profile weighs them. Terms' magnitudes add up as masses do, and rounding errors as energies do.
#include "winograd_guard.hpp"

#include <numeric>

#include "matmul/product.hpp"

namespace {

// The constants below come from the largest errors seen on pretrained networks, and on the hard inputs in
// tests/kernels/test_winograd.py.

// An output's error, in eps, stays below this times the root of the noise that reaches it. `largest` is the
// greatest weight of any filter. Sums of fewer than 64 channels round less; longer ones are taken in pieces.
float error_factor(i64 inputs, float largest) {
  return (2.8f + 4.4f * largest) * std::sqrt((std::min<i64>(inputs, 64) + 16) / 80.f);
}
// The same factor for the mass of terms that have one sign.
constexpr float kAligned = 8;
// Its terms' magnitudes stay above its window's mass, less this times the root of the window's energy.
constexpr float kSpread = 2.25f;
// A pixel brings this much more noise than its energy if all of that is in one channel.
constexpr float kPeak = 12;
// The variance that each input along one axis of a tile gives to the errors of the four outputs.
constexpr Vec<float, 4> kReach[6] = {{1, 0, 0, 0},
                                     {3.31f, 1.94f, 1.56f, 2.94f},
                                     {12.57f, 3.31f, 1.94f, 1.56f},
                                     {1.56f, 1.94f, 3.31f, 12.57f},
                                     {2.94f, 1.56f, 1.94f, 3.31f},
                                     {0, 0, 0, 1}};
// Energies are exact enough from kLeastMass up. The scale centres their range on what networks hold.
constexpr float kScale = 0x1p20f, kLeastMass = 1e-15f;

// The parts of a profile. Each filter counts as if its weights had a norm of one.
template <class Float>
struct Profile {
  Float* typical;    // for each input channel, the root mean square of its weights
  Float* least;      // the same, but less if some filter all but ignores that channel
  Float* shares;     // for each tap, the least part of the typical weights that any filter has there
  Float* coherence;  // how much of a pixel's squared mass counts as energy, since its terms have one sign
  Float* tolerance;  // the root of the noise that an output can bear, for each unit of its mass
  Profile(Float* data, i64 inputs, i64 taps)
      : typical(data),
        least(typical + round_up(inputs, kWidth)),
        shares(least + round_up(inputs, kWidth)),
        coherence(shares + taps),
        tolerance(coherence + 1) {}
};

Floats lesser(Floats a, Floats b) { return a < b ? a : b; }

Vec<float, 4> roots(Vec<float, 4> v) {
#ifdef __SSE2__
  return _mm_sqrt_ps(v);
#else
  return Vec<float, 4>{std::sqrt(v[0]), std::sqrt(v[1]), std::sqrt(v[2]), std::sqrt(v[3])};
#endif
}

// Lane i of the result is the sum of the lanes of vector i.
template <int Count = kWidth>
Floats sum_each(Floats* vectors) {
  constexpr bool kInGroups = Count * kGroup<float> > kWidth;
  constexpr int kSpan = kInGroups ? kGroup<float> : kWidth, kRun = kInGroups ? 1 : kGroup<float>;
  UNROLL for (int i = 0; i < Count / 2; ++i) {
    const Floats a = vectors[2 * i], b = vectors[2 * i + 1];
    vectors[i] = shuffle<Unzip<kWidth, kSpan, kRun, 0>>(a, b) + shuffle<Unzip<kWidth, kSpan, kRun, 1>>(a, b);
  }
  if constexpr (Count > 2) return sum_each<Count / 2>(vectors);
  return vectors[0];
}

// Reads packed weights a vector of filters at a time.
class Profiler {
 public:
  Profiler(const float* weights, i64 inputs, i64 outputs, i64 taps, float* profile)
      : weights_(weights),
        inputs_(inputs),
        width_(round_up(outputs, kWidth)),
        taps_(taps),
        profile_(profile, inputs, taps),
        scales_(width_) {}

  bool run() { return weigh_filters() && weigh_channels() && weigh_taps(); }

 private:
  Floats weight(i64 filter, i64 tap, i64 channel) const {
    const i64 first = filter / kPanel * kPanel, width = std::min(kPanel, width_ - first);
    return get(weights_ + first * taps_ * inputs_ + (tap * inputs_ + channel) * width + filter - first);
  }

  // Refuses a filter that promises exact results: one of short numbers, or with an empty tap. Also one whose
  // weights all have one sign, since the rounding errors of equal terms do not cancel.
  KERNEL bool weigh_filters() {
    for (i64 filter = 0; filter < width_; filter += kWidth) {
      Floats squares{}, fractions{}, mass{}, aligned{}, lightest = splat(INFINITY);
      for (i64 tap = 0; tap < taps_; ++tap) {
        Floats sum{}, magnitudes{};
        for (i64 c = 0; c < inputs_; ++c) {
          constexpr float kRounder = 0x1.8p15f;  // Adding it rounds to a multiple of 1/256.
          const Floats w = weight(filter, tap, c);
          squares += w * w, sum += w, magnitudes += magnitude(w);
          fractions += magnitude(w + kRounder - kRounder - w);
        }
        mass += magnitudes, aligned += magnitude(sum), lightest = lesser(lightest, magnitudes);
      }
      for (int i = 0; i < kWidth; ++i) {
        if (mass[i] < 1e-30f) continue;  // zeros, or weights that have decayed until their terms underflow
        if (!(mass[i] < 1e12f) || fractions[i] == 0 || lightest[i] == 0 || squares[i] < 1e-36f) return false;
        ++alive_, scales_[filter + i] = 1 / std::sqrt(squares[i]);
        alignment_ = std::max(alignment_, aligned[i] / mass[i]);
      }
    }
    return alive_ && alignment_ < 0.98f;
  }

  KERNEL bool weigh_channels() {
    Scratch<Floats> sums(inputs_), lows(inputs_);
    std::fill_n(sums.data(), inputs_, Floats{}), std::fill_n(lows.data(), inputs_, splat(INFINITY));
    for (i64 filter = 0; filter < width_; filter += kWidth) {
      const Floats scale = get(&scales_[filter]), squared = scale * scale;
      for (i64 c = 0; c < inputs_; ++c) {
        Floats squares{};
        for (i64 tap = 0; tap < taps_; ++tap) squares += weight(filter, tap, c) * weight(filter, tap, c);
        squares = scale > 0 ? squares * squared : 0;
        sums[c] += squares, lows[c] = scale > 0 ? lesser(lows[c], squares) : lows[c];
      }
    }
    float all_least = 0;
    for (i64 c = 0; c < inputs_; ++c) {
      float sum = 0, low = INFINITY;
      for (int i = 0; i < kWidth; ++i) sum += sums[c][i], low = std::min(low, lows[c][i]);
      // Neither is zero, so that a tile with no mass holds only zeros.
      const float typical = std::max(kScale * std::sqrt(sum / (alive_ * taps_)), 1.f);
      profile_.typical[c] = typical, all_typical_ += typical;
      all_least += profile_.least[c] =
          std::clamp(8 * kScale * std::sqrt(low / taps_), typical / kScale, typical);
    }
    return all_least > all_typical_ / 2;  // Otherwise the filters read different channels, as groups do.
  }

  KERNEL bool weigh_taps() {
    std::fill_n(profile_.shares, taps_, 1.f);
    float largest = 0;
    for (i64 filter = 0; filter < width_; filter += kWidth) {
      const Floats scale = get(&scales_[filter]) * kScale;
      for (i64 tap = 0; tap < taps_; ++tap) {
        Floats sum{}, top{};
        for (i64 c = 0; c < inputs_; ++c) {
          const Floats w = magnitude(weight(filter, tap, c)) * scale;
          sum += lesser(w, splat(profile_.typical[c])), top = w > top ? w : top;
        }
        for (int i = 0; i < kWidth; ++i) {
          if (scale[i] > 0) profile_.shares[tap] = std::min(profile_.shares[tap], sum[i] / all_typical_);
          largest = std::max(largest, top[i] / kScale);
        }
      }
    }
    const float error = error_factor(inputs_, largest);
    const float share = std::accumulate(profile_.shares, profile_.shares + taps_, 0.f) / taps_;
    // Random signs leave some alignment too, which the energy accounts for.
    const float alignment = std::sqrt(std::max(alignment_ * alignment_ - 2.5f / inputs_, 0.f));
    *profile_.coherence = std::pow(kAligned * alignment * share / error, 2);
    *profile_.tolerance = (4 + std::sqrt(float(taps_ * inputs_))) / error;
    return *std::min_element(profile_.shares, profile_.shares + taps_) > 1e-3f;
  }

  const float* weights_;
  const i64 inputs_, width_, taps_;
  const Profile<float> profile_;
  std::vector<float> scales_;  // what brings each filter's norm to one, or zero if it is dead
  i64 alive_ = 0;
  float all_typical_ = 0;
  float alignment_ = 0;  // the most that any filter keeps of its mass when each tap is summed with its signs
};

}  // namespace

i64 dnnl_ops_plan_profile_size(i64 inputs, i64 planes) {
  return 2 * round_up(inputs, kWidth) + 9 * planes + 2;
}

int dnnl_ops_plan_profile(const float* weights, i64 inputs, i64 outputs, i64 planes, float* profile) try {
  std::fill_n(profile, dnnl_ops_plan_profile_size(inputs, planes), 0.f);
  return Profiler(weights, inputs, outputs, 9 * planes, profile).run();
} catch (const std::bad_alloc&) {
  return 0;
}

WinogradGuard::WinogradGuard(const PlanConvolution& p, const float* source)
    : p_(p),
      source_(source),
      columns_(round_up(p.width.output, 4) + 2),
      lines_(p.depth.kernel * 6 * 3 * columns_) {}

KERNEL void WinogradGuard::measure(const float* pixels, i64 count, float* to) const {
  constexpr int kPixels = kWidth / 2;
  const i64 inputs = p_.inputs, pitch = p_.source_pitch;
  const Profile profile(p_.profile, inputs, 9 * p_.depth.kernel);
  for (i64 x = 0; x < count; x += kPixels) {
    const float* from[kPixels];
    UNROLL for (int i = 0; i < kPixels; ++i) from[i] = pixels + std::min(x + i, count - 1) * pitch;
    Floats sums[kWidth];
    UNROLL for (Floats& sum : sums) sum = Floats{};
    const auto add = [&](i64 c, i64 lanes) {
      const Floats typical = get(profile.typical + c), least = get(profile.least + c);
      UNROLL for (int i = 0; i < kPixels; ++i) {
        const Floats v = magnitude(get(from[i] + c, lanes)), weighted = v * typical;
        sums[i] += v * least, sums[kPixels + i] += weighted * weighted;
      }
    };
    i64 c = 0;
    for (; c + kWidth <= inputs; c += kWidth) add(c, kWidth);
    if (c < inputs) add(c, inputs - c);
    float both[kWidth];
    store(both, sum_each(sums));
    const i64 left = std::min<i64>(kPixels, count - x);
    copy_few<kPixels>(to + x, both, left), copy_few<kPixels>(to + columns_ + x, both + kPixels, left);
  }
  cover(count, [&](i64 x, i64 lanes) {
    const Floats mass = get(to + x, lanes), energy = get(to + columns_ + x, lanes);
    // Where one channel outweighs the rest, its largest weight sets the error, and not a typical one.
    const Floats peak = lesser(energy / (mass * mass), splat(1.f));
    put(to + 2 * columns_ + x, energy * (1 + kPeak * peak * peak) + *profile.coherence * mass * mass, lanes);
  });
}

void WinogradGuard::move_to(const Pixel& tile) {
  const i64 output_plane = tile.image * p_.depth.output + tile.z;
  if (output_plane == plane_ && tile.y == row_) return;
  const i64 kept = output_plane == plane_ && tile.y == row_ + 1 ? 2 : 0;
  plane_ = output_plane, row_ = tile.y;
  const i64 left = std::max<i64>(p_.width.padding, 0), first = left - p_.width.padding;
  const i64 count = std::min(p_.width.input - first, columns_ - left);
  for (i64 plane = 0; plane < p_.depth.kernel; ++plane) {
    const i64 z = tile.z * p_.depth.stride - p_.depth.padding + plane * p_.depth.dilation;
    std::copy_n(line(plane, 4), kept * 3 * columns_, line(plane, 0));
    for (i64 i = kept; i < 6; ++i) {
      const i64 y = tile.y * 4 - p_.height.padding + i;
      const i64 pixel = ((tile.image * p_.depth.input + z) * p_.height.input + y) * p_.width.input + first;
      float* to = line(plane, i);
      if (inside(z, p_.depth.input) && inside(y, p_.height.input) && count > 0) {
        measure(source_ + pixel * p_.source_pitch, count, to + left);
      } else {
        std::fill_n(to, 3 * columns_, 0.f);
      }
    }
  }
}

KERNEL unsigned WinogradGuard::refused(const Pixel& tile) {
  using Four = Vec<float, 4>;  // a row of the tile's outputs
  move_to(tile);
  const Profile profile(p_.profile, p_.inputs, 9 * p_.depth.kernel);
  Four mass[4] = {}, energy[4] = {}, noise[4] = {};
  for (i64 plane = 0; plane < p_.depth.kernel; ++plane) {
    const float* shares = profile.shares + plane * 9;
    UNROLL for (int y = 0; y < 6; ++y) {
      const float *masses = line(plane, y) + tile.x * 4, *energies = masses + columns_;
      Four across{};
      UNROLL for (int x = 0; x < 6; ++x) across += kReach[x] * masses[2 * columns_ + x];
      UNROLL for (int x = 0; x < 3; ++x) {
        const Four m = load<Four>(masses + x), e = load<Four>(energies + x);
        UNROLL for (int row = std::max(y - 2, 0); row <= std::min(y, 3); ++row) {
          const float share = shares[(y - row) * 3 + x];
          mass[row] += m * share, energy[row] += e * (share * share);
        }
      }
      UNROLL for (int row = 0; row < 4; ++row) noise[row] += across * kReach[y][row];
    }
  }
  // NaN and infinity fail the comparisons, for the whole tile.
  Vec<int32_t, 4> bits{}, has_mass{};
  UNROLL for (int y = 0; y < 4; ++y) {
    const Four margin = (mass[y] - kSpread * roots(energy[y])) * *profile.tolerance - roots(noise[y]);
    bits |= ~((margin > 0) & (mass[y] > kLeastMass)) & Vec<int32_t, 4>{1, 2, 4, 8} << 4 * y;
    has_mass |= mass[y] != 0;
  }
  return has_mass[0] | has_mass[1] | has_mass[2] | has_mass[3] ? bits[0] | bits[1] | bits[2] | bits[3] : 0;
}
