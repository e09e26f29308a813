// Sorts a grid's coordinates by axis.
#include "stencil.hpp"

namespace resampling {
namespace {

// Lane i takes element Rank * i + Axis, from the first two vectors or else from the third.
template <int Lanes, int Rank, int Axis, bool Third>
struct Every {
  constexpr int operator()(int i) const {
    const int element = Rank * i + Axis;
    return !Third ? std::min(element, 2 * Lanes - 1) : element < 2 * Lanes ? i : element - Lanes;
  }
};

template <int Rank, class T>
void read_interleaved(const T* from, Real<T>* to, i64 pitch, i64 count) {
  using A = Real<T>;
  constexpr int L = kLanes<A>;
  each_vector<L>({0, count}, [=](i64 i) {
    Vec<A> read[Rank];
    unrolled<Rank>([&](int k) {
      prefetch_ahead(from + i * Rank + k * L, 6144);
      read[k] = Cells<T, A>::load(from + i * Rank + k * L);
    });
    const auto sort = [&]<int Axis>(std::integral_constant<int, Axis>) {
      Vec<A> sorted = shuffle<Every<L, Rank, Axis, false>>(read[0], read[1]);
      if constexpr (Rank == 3) sorted = shuffle<Every<L, Rank, Axis, true>>(sorted, read[2]);
      store(to + Axis * pitch + i, sorted);
    };
    with_indices<Rank>([&](auto... axis) { (sort(axis), ...); });
  });
}

template <class T>
KERNEL void read_places(const DnnlOpsGridSample& problem, const T* grid, Span places, Real<T>* to,
                        i64 pitch) {
  using A = Real<T>;
  const auto [_, across, slice_step, row_step, step] = problem.grid_strides;
  const i64 rank = problem.rank, height = problem.outputs[1], width = problem.outputs[2];
  for (i64 row = quotient(places.begin, width), next = places.begin, count; next < places.end; ++row) {
    const i64 x = next - row * width, z = quotient(row, height);
    const T* const from = grid + z * slice_step + (row - z * height) * row_step + x * step;
    count = std::min(width - x, places.end - next);
    if (count >= kLanes<A> && across == 1 && step == rank) {
      rank == 2 ? read_interleaved<2>(from, to, pitch, count) : read_interleaved<3>(from, to, pitch, count);
    } else {
      for (i64 axis = 0; axis < rank; ++axis) read_run(from + axis * across, step, to + axis * pitch, count);
    }
    next += count, to += count;
  }
}

}  // namespace

void read_coordinates(const DnnlOpsGridSample& problem, const void* grid, i64 first, const Coordinates& to) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    read_places(problem, static_cast<const T*>(grid), {first, first + to.places},
                static_cast<Real<T>*>(to.data), to.pitch);
  });
}

}  // namespace resampling
