// Moves each place's taps into a box inside the input.
#include "grid_axis.hpp"

namespace resampling {
namespace {

template <class A, int Taps>
KERNEL bool place_patches_of(const DnnlOpsGridSample& problem, const Coordinates& coordinates,
                             Patch<A>* patches) {
  using V = Vec<A>;
  V moved{};  // Any bit says that some box is not just its taps.
  const auto note = [&](V difference) { moved = V(Vec<Int<A>>(moved) | Vec<Int<A>>(difference)); };
  each_coordinate<A>(
      problem, coordinates, patches, [&](const GridAxis<A>& rule, int axis, V coordinate, Patch<A>& patch) {
        const V last_corner = broadcast<V>(std::max<A>(rule.last() - (Taps - 1), 0));
        const auto inside = [=](V index) { return at_most(at_least(index, V{}), last_corner); };
        V corner, *const weights = patch.weights[axis];
        if constexpr (Taps == 1) {
          const V index = rounded<false>(rule.place_of(coordinate));
          corner = inside(index);
          patch.weights[0][0] = corner != index ? V{} : axis ? patch.weights[0][0] : V{} + 1;
        } else if constexpr (Taps == 2) {
          const V place = rule.place_of(coordinate), whole = rounded<true>(place);
          const V past = place - (corner = inside(whole));
          const A reach = rule.last() ? 2 : 0;  // A side of one element has no second tap.
          weights[0] = at_least(1 - magnitude(past), V{}) + (place - place);
          weights[1] = at_least(at_most(past, reach - past), V{});
          note(corner - whole + (2 - reach) * A(0.25));
        } else {
          V indices[4], given[4];
          const V place = rule.cubic_taps(coordinate, indices, given);
          corner = inside(at_most(at_most(indices[0], indices[1]), at_most(indices[2], indices[3])));
          // Far away, rounding may part the taps. NaN sends these to the stencils.
          const V flaw = magnitude(place) < A(0x1p22) ? V{} : V{} + NAN;
          note(flaw);
          unrolled<4>([&](int j) {
            V merged = flaw;
            unrolled<4>([&](int k) { merged = indices[k] == corner + A(j) ? merged + given[k] : merged; });
            weights[j] = merged;
            note(corner + A(j) - indices[j]);
          });
        }
        patch.corner = axis ? patch.corner + rule.offset_of(corner) : rule.offset_of(corner);
      });
  return any(moved);
}

}  // namespace

bool place_patches(const DnnlOpsGridSample& problem, const Coordinates& coordinates, void* patches) {
  const auto place = [&]<class A>(Patch<A>* to) {
    const int taps = taps_on_an_axis(problem.mode);
    return (taps == 1   ? place_patches_of<A, 1>
            : taps == 2 ? place_patches_of<A, 2>
                        : place_patches_of<A, 4>)(problem, coordinates, to);
  };
  if (problem.dtype == DNNL_OPS_F64) return place(static_cast<Patch<double>*>(patches));
  return place(static_cast<Patch<float>*>(patches));
}

}  // namespace resampling
