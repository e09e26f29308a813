// The backward pass of a global average on one channel: each plane is filled with one value.
#include "kernels.hpp"

namespace pooling {

namespace {

template <class T>
KERNEL void fill_planes(const T* grads, T* target, Span elements, i64 pixels, Real<T> divisor) {
  using A = Real<T>;
  for (i64 plane = elements.begin / pixels, at = elements.begin; at < elements.end; ++plane) {
    const A share = to_real(grads[plane]) / divisor;
    const auto shares = Cells<T, A>::pack(splat(share));
    const i64 end = std::min((plane + 1) * pixels, elements.end);
    // A vector may spill into the planes that this thread fills next.
    for (const i64 stop = std::min(end, elements.end - kLanes<A> + 1); at < stop; at += kLanes<A>)
      prefetch_ahead(target + at, kPrefetchBytes / 2), store(target + at, shares);
    for (; at < end; ++at) target[at] = to_cell<T>(share);
    at = end;
  }
}

}  // namespace

void run_broadcast(const Call& call) {
  with_float_type(call.dtype, [&]<class T>(T) {
    parallel(call, call.target_elements(), [&](Span elements) {
      fill_planes(static_cast<const T*>(call.source), static_cast<T*>(call.target), elements,
                  call.target_pixels(), Real<T>(call.divisor));
    });
  });
}

}  // namespace pooling
