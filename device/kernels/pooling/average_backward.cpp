// The backward passes of an average that are not just another average.
#include "pool.hpp"

namespace {

template <class T>
KERNEL void fill_planes(const T* grads, T* target, Span cells, i64 plane_cells, Real<T> divisor) {
  using A = Real<T>;
  for (i64 plane = cells.begin / plane_cells, at = cells.begin; at < cells.end; ++plane) {
    const A share = to_real(grads[plane]) / divisor;
    const auto shares = Cells<T, A>::pack(splat(share));
    const i64 end = std::min((plane + 1) * plane_cells, cells.end);
    // A vector may spill into the planes that this thread fills next.
    for (const i64 stop = std::min(end, cells.end - kLanes<A> + 1); at < stop; at += kLanes<A>)
      store(target + at, shares);
    for (; at < end; ++at) target[at] = to_cell<T>(share);
    at = end;
  }
}

}  // namespace

void mean_backward(const Call& call, i64 dtype) {
  with_float_type(dtype, [&]<class T>(T) {
    parallel(call, call.target_cells(), [&](Span cells) {
      fill_planes(static_cast<const T*>(call.source), static_cast<T*>(call.target), cells,
                  call.target_pixels(), Real<T>(call.divisor));
    });
  });
}

void uneven_average_backward(const Call& call, i64 dtype) {
  with_float_type(dtype, [&]<class T>(T) { pool<Sum<Real<T>, true>, T>(call); });
}
