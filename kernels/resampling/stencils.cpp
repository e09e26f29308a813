// The general way of grid_sample: one gather for each tap. A tap outside the input counts as a zero.
#include "gather.hpp"
#include "grid_axis.hpp"

namespace resampling {
namespace {

template <class A>
KERNEL void place_stencils_in(const DnnlOpsGridSample& problem, const Coordinates& coordinates,
                              void* stencils) {
  using V = Vec<A>;
  const int taps = taps_on_an_axis(problem.mode);
  each_coordinate<A>(problem, coordinates, static_cast<Stencil<A>*>(stencils),
                     [=](const GridAxis<A>& rule, int axis, V coordinate, Stencil<A>& stencil) {
                       V indices[4], *const weights = stencil.weights[axis];
                       if (taps == 4) {
                         rule.cubic_taps(coordinate, indices, weights);
                       } else {
                         const V place = rule.place_of(coordinate), whole = rounded<true>(place);
                         indices[0] = whole, weights[0] = 1 - (place - whole);
                         indices[1] = whole + 1, weights[1] = place - whole;
                       }
                       for (int k = 0; k < taps; ++k) {
                         const V inside = at_most(at_least(indices[k], V{}), broadcast<V>(rule.last()));
                         stencil.offsets[axis][k] =
                             inside == indices[k] ? rule.offset_of(inside) : Stencil<A>::kOutside;
                       }
                     });
}

template <class T>
KERNEL void apply_stencils_to(const DnnlOpsGridSample problem, const Stencil<Real<T>>* stencils,
                              const Block block) {
  using V = Vec<Real<T>>;
  using Offsets = Vec<Int<Real<T>>>;
  const int taps = taps_on_an_axis(problem.mode), slices = problem.rank == 3 ? taps : 1;
  for (i64 c = 0; c < problem.sizes[1]; ++c) {
    const T* const source = static_cast<const T*>(block.source) + c * problem.strides[1];
    T* const target = static_cast<T*>(block.target) + c * places_of(problem);
    const auto* stencil = stencils;
    for (i64 i = 0; i < block.places; i += kSize<V>, ++stencil) {
      const auto& [offsets, weights] = *stencil;
      V total{};
      for (int z = 0; z < slices; ++z) {
        V in_slice{};
        for (int y = 0; y < taps; ++y) {
          const Offsets row = slices > 1 ? offsets[1][y] + offsets[2][z] : offsets[1][y];
          V in_row{};
          for (int x = 0; x < taps; ++x) {
            const Offsets at = row + offsets[0][x], inside = at > 0 ? at : 0;
            in_row =
                multiply_add(at >= 0 ? gather(source, lanes_in_memory(inside)) : 0, weights[0][x], in_row);
          }
          in_slice = multiply_add(in_row, weights[1][y], in_slice);
        }
        total = slices > 1 ? multiply_add(in_slice, weights[2][z], total) : in_slice;
      }
      store_elements(target + i, total, block.places - i);
    }
  }
}

}  // namespace

void place_stencils(const DnnlOpsGridSample& problem, const Coordinates& coordinates, void* stencils) {
  (problem.dtype == DNNL_OPS_F64 ? place_stencils_in<double> : place_stencils_in<float>)(problem, coordinates,
                                                                                         stencils);
}

void apply_stencils(const DnnlOpsGridSample& problem, const void* stencils, const Block& block) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    apply_stencils_to<T>(problem, static_cast<const Stencil<Real<T>>*>(stencils), block);
  });
}

}  // namespace resampling
