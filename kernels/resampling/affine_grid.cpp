// Each coordinate adds its terms in the order of PyTorch's matrix product, so that the nearest element to it
// is the same even where two are equally near.
#include <vector>

#include "lanes.hpp"
#include "resampling.h"
#include "simd/pages.hpp"
#include "simd/parallel.hpp"

namespace resampling {
namespace {

template <class T>
KERNEL void fill_grid_rows(const DnnlOpsAffineGrid& problem, const T* theta, T* target, const Real<T>* places,
                           Span rows) {
  using A = Real<T>;
  using V = Vec<A>;
  constexpr i64 L = kLanes<A>;
  const auto [depth, height, width] = problem.outputs;
  const i64 rank = problem.rank, length = width * rank, turn = L % rank;
  const bool fused = problem.fused;
  const A *const slices = places, *const lines = slices + depth, *const columns = lines + height;
  A factors[4][L + 2];  // A column of theta, again and again, as a row of the grid repeats its coordinates.
  i64 y = rows.begin % height, z = rows.begin / height % depth, sample = rows.begin / height / depth;
  for (i64 row = rows.begin; row < rows.end; ++sample, z = 0) {
    for (i64 k = 0; k <= rank; ++k)
      for (i64 i = 0; i < L + 2; ++i)
        factors[k][i] =
            i < rank ? to_real(theta[(sample * rank + i) * (rank + 1) + k]) : factors[k][i - rank];
    for (; z < depth; ++z, y = 0) {
      for (; y < height && row < rows.end; ++y, ++row) {
        const V line = broadcast<V>(lines[y]), slice = broadcast<V>(slices[z]);
        // A row's last vector spills into the rows after it.
        const i64 room = (rows.end - row) * length;
        for (i64 i = 0, phase = 0; i < length; i += L, phase += turn - (phase + turn >= rank ? rank : 0)) {
          const auto factor = [&](i64 k) { return load<V>(factors[k] + phase); };
          V sum = multiply_add_as_stock(fused, line, factor(1), load<V>(columns + i) * factor(0));
          if (rank == 3) sum = multiply_add_as_stock(fused, slice, factor(2), sum);
          store_elements(target + row * length + i, sum + factor(rank), room - i);
        }
      }
    }
  }
}

// Adds what some rows of one sample give to theta's gradient. `Rank` vectors hold whole places, so each of
// their lanes stays with one axis.
template <int Rank>
KERNEL void sum_grid_rows(const DnnlOpsAffineGrid& problem, const float* grad, const float* places, Span rows,
                          double* theta) {
  using V = Vec<float>;
  constexpr i64 L = kLanes<float>;
  const auto [depth, height, width] = problem.outputs;
  const float *const lines = places + depth, *const columns = lines + height;
  const i64 length = width * Rank;
  for (i64 start = 0; start < length; start += 32 * Rank * L) {
    V sums[Rank + 1][Rank] = {};  // for each column of theta
    for (i64 row = rows.begin; row < rows.end; ++row) {
      V plain[Rank] = {}, by_x[Rank] = {};
      for (i64 i = start; i < std::min(length, start + 32 * Rank * L); i += Rank * L) {
        unrolled<Rank>([&](int k) {
          if (i + k * L >= length) return;
          const V g = load_some(grad + row * length + i + k * L, length - i - k * L);
          plain[k] += g, by_x[k] = multiply_add(g, load<V>(columns + i + k * L), by_x[k]);
        });
      }
      const i64 z = quotient(row, height);
      unrolled<Rank>([&](int k) {
        sums[0][k] += by_x[k], sums[1][k] += plain[k] * lines[row - z * height], sums[Rank][k] += plain[k];
        if (Rank == 3) sums[2][k] += plain[k] * places[z];
      });
    }
    for (int column = 0; column <= Rank; ++column)
      for (int i = 0; i < Rank * L; ++i) theta[i % Rank * (Rank + 1) + column] += sums[column][i / L][i % L];
  }
}

}  // namespace
}  // namespace resampling

int dnnl_ops_affine_grid(const DnnlOpsAffineGrid* problem, const void* theta, void* target,
                         const void* places, int threads) {
  using namespace resampling;
  const i64 rows = problem->batch * problem->outputs[0] * problem->outputs[1];
  const i64 elements = rows * problem->outputs[2] * problem->rank;
  prefer_huge_pages(target, elements * bytes_of(problem->dtype));
  parallel(threads, rows, elements, [&](Span share) {
    with_float_type(problem->dtype, [&]<class T>(T) {
      fill_grid_rows(*problem, static_cast<const T*>(theta), static_cast<T*>(target),
                     static_cast<const Real<T>*>(places), share);
    });
  });
  return 0;
}

int dnnl_ops_affine_grid_backward(const DnnlOpsAffineGrid* problem, const void* grad, void* theta,
                                  const void* places, int threads) try {
  using namespace resampling;
  const i64 rank = problem->rank, size = rank * (rank + 1);
  const Pieces blocks(problem->outputs[0] * problem->outputs[1], 32);
  const i64 elements = blocks.total * problem->outputs[2] * rank;
  std::vector<double> sums(problem->batch * blocks.count * size);
  parallel(threads, problem->batch * blocks.count, problem->batch * elements, [&](Span tasks) {
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      (rank == 2 ? sum_grid_rows<2>
                 : sum_grid_rows<3>)(*problem,
                                     static_cast<const float*>(grad) + task / blocks.count * elements,
                                     static_cast<const float*>(places), blocks[task % blocks.count],
                                     &sums[task * size]);
    }
  });
  for (i64 i = 0; i < problem->batch * size; ++i) {
    double sum = 0;
    for (i64 block = 0; block < blocks.count; ++block)
      sum += sums[(i / size * blocks.count + block) * size + i % size];
    static_cast<float*>(theta)[i] = sum;
  }
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}
