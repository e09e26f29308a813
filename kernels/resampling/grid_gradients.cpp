// The gradients of linear grid_sample in float32. As going forward, each place's taps are moved into a box
// inside the input. Whatever is not finite would spread differently there, so it is reported instead.

#include <tuple>

#include "gather.hpp"
#include "grid_axis.hpp"
#include "simd/pages.hpp"

namespace resampling {
namespace {

using Floats = Vec<float>;
constexpr i64 kPlaces = 256, kFloats = kLanes<float>;

struct Cell {
  Vec<int32_t> corner;
  Floats weights[3][2], slopes[3][2];  // A slope is a weight's derivative by its coordinate.
};

// The cells of a block of places.
class CellBlock {
 public:
  explicit CellBlock(const DnnlOpsGridSample& problem) : problem_(problem) {
    for (int axis = 0; axis < 3; ++axis)
      steps[axis] = problem.sizes[4 - axis] > 1 ? problem.strides[4 - axis] : 0;
  }

  // Returns false if a coordinate is not finite, or so large that its fraction is lost.
  KERNEL bool place(const float* grid, Span places) {
    const Coordinates coordinates{coordinates_, kPlaces, places.size()};
    read_coordinates(problem_, grid, places.begin, coordinates);
    Vec<int32_t> astray{};
    each_coordinate<float>(
        problem_, coordinates, cells, [&](const GridAxis<float>& rule, int axis, Floats at, Cell& cell) {
          const Floats place = rule.place_of(at), whole = rounded<true>(place), t = place - whole;
          const Floats corner =
              at_most(at_least(whole, Floats{}), broadcast<Floats>(std::max(rule.last() - 1, 0.f)));
          const Floats past = whole - corner, slope = rule.slope_of(at, place);
          astray |= ~(magnitude(at) * (rule.last() + 1) < 0x1p22f);
          const auto pair = [&](Floats(&to)[2], Floats lower, Floats upper) {
            to[0] = past == 0 ? lower : past == -1 ? upper : 0;
            to[1] = !rule.last() ? Floats{} : past == 0 ? upper : past == 1 ? lower : 0;
          };
          pair(cell.weights[axis], 1 - t, t), pair(cell.slopes[axis], -slope, slope);
          cell.corner = axis ? cell.corner + rule.offset_of(corner) : rule.offset_of(corner);
        });
    // In an image, padding brings any coordinate inside, and PyTorch's backward pass would read astray.
    return !any(astray) || (problem_.rank == 2 && problem_.padding != DNNL_OPS_GRID_ZEROS);
  }

  Cell cells[kPlaces / kFloats] = {};
  i64 steps[3];

 private:
  const DnnlOpsGridSample& problem_;
  float coordinates_[3 * kPlaces] = {};
};

// Calls f(block, next, task) for blocks of places, of which `find(task)` gives the grid and the span. Each is
// placed one step early, so that its elements can be fetched: the hardware cannot foresee a path across rows.
template <class Find, class F>
bool each_block(const DnnlOpsGridSample& problem, Span tasks, Find find, F f) {
  CellBlock blocks[2] = {CellBlock(problem), CellBlock(problem)};
  const auto place = [&](i64 task) {
    return std::apply([&](auto... args) { return blocks[task % 2].place(args...); }, find(task));
  };
  if (!place(tasks.begin)) return false;
  for (i64 task = tasks.begin; task < tasks.end; ++task) {
    if (task + 1 < tasks.end && !place(task + 1)) return false;
    f(blocks[task % 2], blocks[(task + 1) % 2], task);
  }
  return true;
}

// Adds what some channels give to the gradient of each axis's coordinates.
template <int Rank, bool Adjacent>
KERNEL void add_slopes(const DnnlOpsGridSample& problem, const CellBlock& block, const CellBlock& next,
                       const float* input, const float* grad, i64 channels, i64 places, Floats (*sums)[3]) {
  const i64 across = block.steps[0], down = block.steps[1], back = block.steps[2];
  const i64 input_pitch = problem.strides[1], grad_pitch = places_of(problem);
  for (i64 i = 0; i < places; i += kFloats, ++sums) {
    const Cell& cell = block.cells[i / kFloats];
    const int32_t* corners = lanes_in_memory(cell.corner);
    const int32_t* later = lanes_in_memory(next.cells[i / kFloats].corner);
    for (int z = 0; z < Rank - 1; ++z) {
      Floats taps[2][2] = {};
      for (i64 c = 0; c < channels; ++c) {
        const float* plane = input + c * input_pitch + z * back;
        prefetch_ahead(grad + c * grad_pitch + i, 1024);
        unrolled<kFloats / 2>(
            [&](int k) { prefetch_ahead(plane + k % 2 * down, i64(later[k / 2 * 4]) * sizeof(float)); });
        Floats read[2][2];
        if constexpr (Adjacent) {
          gather_runs<2, 2, float>({plane, plane + down}, corners, read);
        } else {
          unrolled<4>(
              [&](int k) { read[k / 2][k % 2] = gather(plane + k / 2 * down + k % 2 * across, corners); });
        }
        const Floats g = load_some(grad + c * grad_pitch + i, places - i);
        unrolled<4>(
            [&](int k) { taps[k / 2][k % 2] = multiply_add(read[k / 2][k % 2], g, taps[k / 2][k % 2]); });
      }
      const auto mix = [](const Floats(&a)[2], const Floats(&b)[2]) {
        return multiply_add(a[0], b[0], a[1] * b[1]);
      };
      const Floats rows[2] = {mix(taps[0], cell.weights[0]), mix(taps[1], cell.weights[0])};
      const Floats by_x = mix({mix(taps[0], cell.slopes[0]), mix(taps[1], cell.slopes[0])}, cell.weights[1]);
      const Floats by_y = mix(rows, cell.slopes[1]);
      if constexpr (Rank == 2) {
        (*sums)[0] += by_x, (*sums)[1] += by_y;
      } else {
        (*sums)[0] += by_x * cell.weights[2][z], (*sums)[1] += by_y * cell.weights[2][z];
        (*sums)[2] += mix(rows, cell.weights[1]) * cell.slopes[2][z];
      }
    }
  }
}

// Lane i of vector `Part` of the interleaved axes, from the first two axes or else from the third.
template <int Rank, int Part, bool Third>
struct Weave {
  constexpr int operator()(int i) const {
    const int place = (Part * kFloats + i) / Rank, axis = (Part * kFloats + i) % Rank;
    return Third ? (axis == 2 ? kFloats + place : i) : axis % 2 * kFloats + place;
  }
};

template <int Rank>
bool grid_gradient(const DnnlOpsGridSample& problem, const float* grad, float* target, const float* input,
                   const float* grid, int threads) {
  const i64 places = places_of(problem), channels = problem.sizes[1], samples = problem.sizes[0];
  const Pieces blocks(places, kPlaces, 16);
  std::atomic<bool> is_finite = true;
  prefer_huge_pages(target, samples * places * Rank * sizeof(float));
  parallel(threads, samples * blocks.count, samples * places * (channels + 2) * 4, [&](Span tasks) {
    const auto add =
        problem.sizes[4] > 1 && problem.strides[4] == 1 ? add_slopes<Rank, true> : add_slopes<Rank, false>;
    Floats flaws{};
    const auto find = [&](i64 task) {
      return std::pair(grid + task / blocks.count * problem.grid_strides[0], blocks[task % blocks.count]);
    };
    const auto sum = [&](const CellBlock& block, const CellBlock& next, i64 task) {
      const i64 n = task / blocks.count;
      const Span own = blocks[task % blocks.count];
      Floats sums[kPlaces / kFloats][3] = {};
      for (i64 c = 0; c < channels; c += 8) {
        add(problem, block, next, input + n * problem.strides[0] + c * problem.strides[1],
            grad + (n * channels + c) * places + own.begin, std::min<i64>(8, channels - c), own.size(), sums);
      }
      float* to = target + (n * places + own.begin) * Rank;
      for (i64 i = 0; i < own.size(); i += kFloats) {
        const auto write = [&]<int Part>(std::integral_constant<int, Part>) {
          const Floats* axes = sums[i / kFloats];
          Floats woven = shuffle<Weave<Rank, Part, false>>(axes[0], axes[1]);
          if constexpr (Rank == 3) woven = shuffle<Weave<Rank, Part, true>>(woven, axes[2]);
          flaws += woven * 0;
          const i64 at = i * Rank + Part * kFloats;
          if (at < own.size() * Rank) store_elements(to + at, woven, own.size() * Rank - at);
        };
        with_indices<Rank>([&](auto... part) { (write(part), ...); });
      }
    };
    if (!each_block(problem, tasks, find, sum) || any(flaws != 0)) is_finite = false;
  });
  return is_finite;
}

// The gradients of `Width` channels lie side by side in float64, so that one addition serves them all, and so
// that an element may have any number of terms.
template <int Rank, int Width>
KERNEL void scatter(const CellBlock& block, const CellBlock& next, const float* grad, i64 pitch, i64 channels,
                    i64 places, double* sums) {
  using Sum = std::conditional_t<Width == 1, double, Vec<double, Width>>;
  constexpr int kTaps = 1 << Rank;
  i64 offsets[kTaps];
  unrolled<kTaps>([&](int k) {
    offsets[k] = (k % 2 * block.steps[0] + k / 2 % 2 * block.steps[1] + k / 4 * block.steps[2]) * Width;
  });
  for (i64 i = 0; i < places; i += kFloats) {
    const Cell& cell = block.cells[i / kFloats];
    for (i64 lane = 0; lane < kFloats; lane += Width == 1 ? 4 : 2) {
      const i64 later = next.cells[i / kFloats].corner[lane];
      unrolled<kTaps / 2>(
          [&](int k) { prefetch_ahead(sums, (later * Width + offsets[2 * k]) * sizeof(double)); });
    }
    double weights[kTaps][kFloats];
    unrolled<kTaps>([&](int k) {
      Floats weight = cell.weights[0][k % 2] * cell.weights[1][k / 2 % 2];
      if (Rank == 3) weight *= cell.weights[2][k / 4];
      store(weights[k], __builtin_convertvector(weight, Vec<double, kFloats>));
    });
    for (i64 lane = 0; lane < std::min(kFloats, places - i); ++lane) {
      const auto channel = [&](i64 c) { return grad[std::min(c, channels - 1) * pitch + i + lane]; };
      Sum g;
      if constexpr (Width == 1) {
        g = channel(0);
      } else {
        g = with_indices<Width>(
            [&](auto... c) { return __builtin_convertvector((Vec<float, Width>{channel(c)...}), Sum); });
      }
      double* corner = sums + i64(cell.corner[lane]) * Width;
      unrolled<kTaps>(
          [&](int k) { store(corner + offsets[k], load<Sum>(corner + offsets[k]) + g * weights[k][lane]); });
    }
  }
}

// Rounds the sums into planes, and leaves zeros. Returns whether all are finite.
template <int Width>
KERNEL bool drain(double* sums, i64 plane, i64 channels, float* to) {
  Floats flaws{};
  for (i64 i = 0; i < plane; i += kFloats, sums += Width * kFloats) {
    Floats v[Width];
    unrolled<Width>([&](int k) {
      v[k] = __builtin_convertvector(load<Vec<double, kFloats>>(sums + k * kFloats), Floats);
      flaws += v[k] * 0;
    });
    unrolled<2 * Width>([&](int k) { store(sums + k * kLanes<double>, Vec<double>{}); });
    if constexpr (Width == 4) {
      using Even = Unzip<kFloats, kFloats, 1, 0>;
      using Odd = Unzip<kFloats, kFloats, 1, 1>;
      unrolled<2>([&](int) {
        const Floats a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = shuffle<Even>(a, b), v[1] = shuffle<Even>(c, d), v[2] = shuffle<Odd>(a, b),
        v[3] = shuffle<Odd>(c, d);
      });
    }
    unrolled<Width>([&](int c) {
      if (c < channels) store_elements(to + c * plane + i, v[c], plane - i);
    });
  }
  return !any(flaws != 0);
}

template <int Rank, int Width>
bool input_gradient(const DnnlOpsGridSample& problem, const float* grad, float* target, const float* grid,
                    int threads) {
  const i64 places = places_of(problem), channels = problem.sizes[1], samples = problem.sizes[0];
  const i64 plane = problem.strides[1], groups = ceil_div(channels, Width),
            size = round_up(plane, kFloats) * Width;
  const Pieces blocks(places, kPlaces, 16);
  std::atomic<bool> is_finite = true;
  prefer_huge_pages(target, samples * channels * plane * sizeof(float));
  parallel(threads, samples * groups, samples * channels * (4 * places + plane), [&](Span tasks) {
    const Scratch<double> sums(size);
    prefer_huge_pages(sums.data(), size * sizeof(double));
    std::fill_n(sums.data(), size, 0.);
    for (i64 task = tasks.begin; task < tasks.end && is_finite; ++task) {
      const i64 n = task / groups, first = n * channels + task % groups * Width;
      const i64 count = std::min<i64>(Width, (n + 1) * channels - first);
      const auto find = [&](i64 b) { return std::pair(grid + n * problem.grid_strides[0], blocks[b]); };
      const auto add = [&](const CellBlock& block, const CellBlock& next, i64 b) {
        scatter<Rank, Width>(block, next, grad + first * places + blocks[b].begin, places, count,
                             blocks[b].size(), sums.data());
      };
      if (!each_block(problem, {0, blocks.count}, find, add)) is_finite = false;
      if (!drain<Width>(sums.data(), plane, count, target + first * plane)) is_finite = false;
    }
  });
  return is_finite;
}

}  // namespace
}  // namespace resampling

int dnnl_ops_grid_sample_grid_gradient(const DnnlOpsGridSample* problem, const void* grad, void* target,
                                       const float* const* operands, int threads) {
  using namespace resampling;
  const auto find = problem->rank == 2 ? grid_gradient<2> : grid_gradient<3>;
  const bool is_finite = find(with_joined_rows(*problem), static_cast<const float*>(grad),
                              static_cast<float*>(target), operands[0], operands[1], threads);
  return is_finite ? 0 : DNNL_OPS_GRID_NOT_FINITE;
}

int dnnl_ops_grid_sample_input_gradient(const DnnlOpsGridSample* problem, const void* grad, void* target,
                                        const float* const* operands, int threads) try {
  using namespace resampling;
  // Several channels of a large plane would take too much memory.
  const bool is_wide = problem->sizes[1] > 1 && problem->strides[1] <= 512 * 1024;
  const auto find = problem->rank == 2 ? (is_wide ? input_gradient<2, 4> : input_gradient<2, 1>)
                                       : (is_wide ? input_gradient<3, 4> : input_gradient<3, 1>);
  const bool is_finite = find(with_joined_rows(*problem), static_cast<const float*>(grad),
                              static_cast<float*>(target), operands[1], threads);
  return is_finite ? 0 : DNNL_OPS_GRID_NOT_FINITE;
} catch (const std::bad_alloc&) {
  return 1;
}
