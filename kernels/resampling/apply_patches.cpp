// The fast ways of grid_sample, which load adjacent elements together: a row's taps, or a pixel's channels.
#include "gather.hpp"
#include "stencil.hpp"

namespace resampling {
namespace {

bool goes_by_pixel(const DnnlOpsGridSample& problem) {
  const bool has_neighbour = problem.sizes[4] > 1 && problem.strides[4] > 1;
  return problem.strides[1] == 1 && problem.sizes[1] >= (has_neighbour ? 2 : 4);
}

template <class T>
class Patches {
  using A = Real<T>;
  using V = Vec<A>;
  static constexpr i64 L = kLanes<A>, kRun = kGroup<A>;

 public:
  Patches(const DnnlOpsGridSample& problem, const void* patches, bool at_border, const Block& block)
      : patches_(static_cast<const Patch<A>*>(patches)),
        source_(static_cast<const T*>(block.source)),
        target_(static_cast<T*>(block.target)),
        places_(block.places),
        ahead_(block.ahead * sizeof(T)),
        channels_(problem.sizes[1]),
        source_pitch_(problem.strides[1]),
        target_pitch_(places_of(problem)),
        taps_(taps_on_an_axis(problem.mode)),
        in_volume_(problem.rank == 3),
        at_border_(at_border) {
    for (int axis = 0; axis < 3; ++axis)
      steps_[axis] = problem.sizes[4 - axis] > 1 ? problem.strides[4 - axis] : 0;
  }

  KERNEL bool nearest() const {
    return each_channel([](const T* channel, const Patch<A>& patch) {
      return patch.weights[0][0] != 0 ? gather(channel, lanes_in_memory(patch.corner)) : 0;
    });
  }

  KERNEL bool linear() const {
    return each_channel([down = steps_[1], back = steps_[2], in_volume = in_volume_](const T* channel,
                                                                                     const Patch<A>& patch) {
      const V front = two_rows<2>(channel, down, patch, patch.weights[0], patch.weights[1]);
      if (!in_volume) return front;
      const V behind = two_rows<2>(channel + back, down, patch, patch.weights[0], patch.weights[1]);
      return multiply_add(behind, patch.weights[2][1], front * patch.weights[2][0]);
    });
  }

  KERNEL bool cubic() const {
    return each_channel([down = steps_[1]](const T* channel, const Patch<A>& patch) {
      V sum{};
      for (int y = 0; y < 4; y += 2)
        for (int x = 0; x < 4; x += kRun)
          sum +=
              two_rows<kRun>(channel + y * down + x, down, patch, patch.weights[0] + x, patch.weights[1] + y);
      return sum;
    });
  }

  KERNEL bool by_pixel() const {
    constexpr i64 kLine = 64 / sizeof(T);
    for (i64 line = 0; line < channels_; line += kLine) {
      V flaws{};
      for (i64 i = 0; i < places_; i += L) {
        fetch_ahead(source_ + line, patches_[i / L], ahead_);
        for (i64 next = line; next < std::min(line + kLine, channels_); next += kRun) {
          const i64 first = std::max<i64>(std::min(next, channels_ - kRun), 0);
          V sums[kRun] = {};
          add_pixels(source_ + first, patches_[i / L], sums);
          unrolled<kRun>([&](int k) {
            if (k >= channels_) return;
            flaws = multiply_add(sums[k], V{}, flaws);
            store_elements(target_ + (first + k) * target_pitch_ + i, sums[k], places_ - i);
          });
        }
      }
      if (at_border_ && any(flaws != 0)) return false;
    }
    return true;
  }

 private:
  template <class F>
  bool each_channel(F sample) const {
    const i64 places = places_, ahead = ahead_, back = taps_ > 1 ? steps_[2] : 0;
    for (i64 c = 0; c < channels_; ++c) {
      const T* const source = source_ + c * source_pitch_;
      T* const target = target_ + c * target_pitch_;
      const Patch<A>* patch = patches_;
      V flaws{};
      for (i64 i = 0; i < places; i += L) {
        fetch_ahead(source + back, *patch, ahead);
        if (back) fetch_ahead(source, *patch, ahead);
        prefetch_ahead(target + i, 2048);
        const V sum = sample(source, *patch++);
        flaws = multiply_add(sum, V{}, flaws);
        store_elements(target + i, sum, places - i);
      }
      if (at_border_ && any(flaws != 0)) return false;
    }
    return true;
  }

  // The hardware cannot foresee a path that crosses the rows.
  static void fetch_ahead(const T* channel, const Patch<A>& patch, i64 bytes) {
    const auto* const corners = lanes_in_memory(patch.corner);
#pragma GCC unroll 4
    for (int lane = 0; lane < L; lane += 4) prefetch_ahead(channel + corners[lane], bytes);
  }

  template <int Run>
  static V two_rows(const T* upper, i64 down, const Patch<A>& patch, const V* across, const V* rows) {
    V elements[2][Run], sums[2];
    gather_runs<Run, 2, T>({upper, upper + down}, lanes_in_memory(patch.corner), elements);
    unrolled<2>([&](int y) {
      sums[y] = elements[y][0] * across[0];
      unrolled<Run - 1>([&](int x) { sums[y] = multiply_add(elements[y][x + 1], across[x + 1], sums[y]); });
    });
    return multiply_add(sums[1], rows[1], sums[0] * rows[0]);
  }

  template <int Run>
  void add_pixels(const T* source, const Patch<A>& patch, V (&sums)[Run]) const {
    // Runs that are longer than a pixel reach towards each other, and so stay inside the input.
    const i64 excess = std::max<i64>(Run - channels_, 0);
    for (int z = 0; z <= in_volume_; ++z) {
      for (int y = 0; y < taps_; ++y) {
        const V row_weight = in_volume_ ? patch.weights[1][y] * patch.weights[2][z] : patch.weights[1][y];
        for (int x = 0; x < taps_; x += 2) {
          const T* const left = source + z * steps_[2] + y * steps_[1] + x * steps_[0];
          V elements[2][Run];
          gather_runs<Run, 2, T>({left, left + steps_[0] - excess}, lanes_in_memory(patch.corner), elements);
          for (i64 i = 0; i < excess; ++i)
            unrolled<Run - 1>([&](int k) { elements[1][k] = elements[1][k + 1]; });
          unrolled<Run>([&](int k) {
            const V pair =
                multiply_add(elements[1][k], patch.weights[0][x + 1], elements[0][k] * patch.weights[0][x]);
            sums[k] = multiply_add(pair, row_weight, sums[k]);
          });
        }
      }
    }
  }

  const Patch<A>* const patches_;
  const T* const source_;
  T* const target_;
  const i64 places_, ahead_, channels_, source_pitch_, target_pitch_;
  const int taps_;
  const bool in_volume_, at_border_;
  i64 steps_[3];
};

}  // namespace

bool takes_patches(const DnnlOpsGridSample& problem) {
  if (problem.mode == DNNL_OPS_GRID_NEAREST) return true;
  if (problem.mode == DNNL_OPS_GRID_CUBIC && std::min(problem.sizes[3], problem.sizes[4]) < 4) return false;
  return goes_by_pixel(problem) || (problem.strides[4] == 1 && problem.sizes[4] > 1);
}

bool apply_patches(const DnnlOpsGridSample& problem, const void* patches, bool at_border,
                   const Block& block) {
  bool finished;
  with_float_type(problem.dtype, [&]<class T>(T) {
    const Patches<T> all(problem, patches, at_border, block);
    finished = problem.mode == DNNL_OPS_GRID_NEAREST ? all.nearest()
               : goes_by_pixel(problem)              ? all.by_pixel()
               : problem.mode == DNNL_OPS_GRID_CUBIC ? all.cubic()
                                                     : all.linear();
  });
  return finished;
}

}  // namespace resampling
