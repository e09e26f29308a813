// From a grid's coordinates to places along one axis of the input. PyTorch has one kernel for images and
// another for volumes. They round in different ways and differ on NaN, and each is followed here to the bit.
#pragma once

#include "cubic.hpp"
#include "stencil.hpp"

namespace resampling {

template <class A>
class GridAxis {
 public:
  using V = Vec<A>;
  using Offsets = Vec<Int<A>>;

  GridAxis(const DnnlOpsGridSample& problem, int axis)
      : padding_(problem.padding),
        in_volume_(problem.rank == 3),
        aligned_(problem.align_corners),
        fused_(problem.fused),
        stride_(problem.strides[4 - axis]),
        size_(problem.sizes[4 - axis]),
        last_(size_ - 1),
        span_(aligned_ ? last_ : size_),
        low_(aligned_ ? 0 : -0.5) {}

  A last() const { return last_; }

  V place_of(V coordinate) const {
    return in_volume_ ? padded_in_volume(in_volume(coordinate)) : padded_in_image(in_image(coordinate));
  }

  // The derivative of a place by its coordinate. A place that padding holds on the border has none.
  V slope_of(V coordinate, V place) const {
    V slope = broadcast<V>(span_ / 2);
    if (padding_ == DNNL_OPS_GRID_ZEROS) return slope;
    if (padding_ == DNNL_OPS_GRID_REFLECTION && span_) {
      const V unpadded = (in_volume_ ? in_volume(coordinate) : in_image(coordinate)) - low_;
      const V distance = magnitude(unpadded), period = broadcast<V>(2 * span_);
      const V rest = distance - rounded<true>(distance / period) * period;
      slope = (unpadded < 0) != ((rest > span_) | (rest < 0)) ? -slope : slope;
    }
    return (place > 0) & (place < last_) ? slope : 0;
  }

  // The bicubic mode pads each tap by itself. Returns the place before any padding.
  V cubic_taps(V coordinate, V* indices, V* weights) const {
    const V place = in_image(coordinate), whole = rounded<true>(place), t = place - whole, a = V{} - A(0.75);
    const auto fma = [this](V x, V y, V z) { return multiply_add_as_stock(fused_, x, y, z); };
    weights[0] = cubic_far(t + 1, a, kRoundTwice, kRoundTwice), weights[1] = cubic_near(t, a, fma, fma);
    weights[2] = cubic_near(1 - t, a, fma, fma), weights[3] = cubic_far(2 - t, a, kRoundTwice, kRoundTwice);
    for (int k = 0; k < 4; ++k) indices[k] = padded_in_image(whole + A(k - 1));
    return place;
  }

  // Of whole numbers from 0 to the last.
  Offsets offset_of(V index) const {
    if constexpr (sizeof(A) == 4) return __builtin_convertvector(index, Offsets) * int32_t(stride_);
    // Only AVX-512 converts to 64 bits, but beside 2^52 the lowest bits are the whole number.
    else
      return Offsets(index * A(stride_) + 0x1p52) & INT32_MAX;
  }

 private:
  V in_image(V coordinate) const {
    return multiply_add_as_stock(fused_, coordinate + 1, broadcast<V>(span_ / 2), broadcast<V>(low_));
  }

  V in_volume(V coordinate) const {
    if (aligned_) return (coordinate + 1) * A(0.5) * last_;
    return multiply_add_as_stock(fused_, coordinate + 1, broadcast<V>(size_), V{} - 1) * A(0.5);
  }

  V padded_in_image(V place) const {
    if (padding_ == DNNL_OPS_GRID_ZEROS) return place;
    if (padding_ == DNNL_OPS_GRID_REFLECTION && span_) {
      const V distance = magnitude(place - low_), period = broadcast<V>(2 * span_);
      const V rest = multiply_add_as_stock(fused_, -rounded<true>(distance / period), period, distance);
      place = at_most(rest, period - rest) + low_;
    }
    return at_most(at_least(place, V{}), broadcast<V>(last_));
  }

  V padded_in_volume(V place) const {
    if (padding_ == DNNL_OPS_GRID_REFLECTION && span_) place = reflected_in_volume(place);
    // Outside, a volume's taps are skipped whatever their weights, so those must be finite.
    const A margin = padding_ == DNNL_OPS_GRID_ZEROS ? 2 : 0;
    return at_least(at_most(place, broadcast<V>(last_ + margin)), V{} - margin);
  }

  V reflected_in_volume(V place) const {
    const V distance = magnitude(place - low_);
    V flips = rounded<true>(distance / span_), rest = distance - flips * span_;
    if (any(~(distance < A(0x1p23)))) [[unlikely]] {  // The product above may not be exact.
      rest = exact_remainder(distance, span_);
      flips = flips < A(0x1p31) ? flips : 0;
    }
    return (2 * rounded<true>(flips * A(0.5)) == flips ? rest : span_ - rest) + low_;
  }

  [[gnu::noinline]] static V exact_remainder(V v, A divisor) {
    for (int i = 0; i < kLanes<A>; ++i) v[i] = std::fmod(v[i], divisor);
    return v;
  }

  const i64 padding_;
  const bool in_volume_, aligned_, fused_;
  const i64 stride_;
  const A size_, last_, span_, low_;
};

// Calls f(rule, axis, coordinates, item) for each axis and each vector of places, which has an item.
template <class A, class Item, class F>
inline void each_coordinate(const DnnlOpsGridSample& problem, const Coordinates coordinates, Item* items,
                            F f) {
  for (int axis = 0, rank = problem.rank; axis < rank; ++axis) {
    const GridAxis<A> rule(problem, axis);
    const A* const run = static_cast<const A*>(coordinates.data) + axis * coordinates.pitch;
    Item* item = items;
    for (i64 i = 0; i < coordinates.places; i += kLanes<A>) f(rule, axis, load<Vec<A>>(run + i), *item++);
  }
}

}  // namespace resampling
