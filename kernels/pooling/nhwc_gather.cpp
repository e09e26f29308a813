// The backward pass of a maximum in channels_last, where windows overlap little: each input pixel asks the
// outputs that cover it whether they chose it, a vector of channels at a time.
#include "kernels.hpp"
#include "nhwc_runs.hpp"
#include "reductions.hpp"

namespace pooling {

namespace {

// K is 0 for any number of outputs. With 64-bit indices, it returns how many said yes.
template <int K, class T, class I>
KERNEL i64 gather_run(const Call& call, const PixelRun& pixels) {
  using A = Real<T>;
  const PixelRun run = pixels;
  const i64 channels = call.channels;
  i64 held[K + 1];
  unrolled<K>([&](int t) { held[t] = run.offsets[t]; });
  const i64* const offsets = K ? held : run.offsets;
  const T* const grads = static_cast<const T*>(call.source);
  const I* const indices = static_cast<const I*>(call.indices);
  T* const plane = static_cast<T*>(call.target) + run.plane * call.target_pixels() * channels;
  const auto is_new_in_last = iota<A>() >= Int<A>(-channels & (kLanes<A> - 1));
  Vec<Int<A>> placed = {};
  for (i64 i = 0, from = run.start, to = run.to; i < run.count; ++i, from += run.step, to += run.to_step) {
    const auto pixel = splat(Int<A>(to));
    each_vector<kLanes<A>>({0, channels}, [&](i64 c) {
      Vec<Int<A>> found = {};
      const auto tap = [&](i64 t) {
        const i64 at = from + c + offsets[t];
        const auto chosen = load_indices<A>(indices + at) == pixel;
        found += chosen;
        return masked<Sum<A>>(chosen, {Cells<T, A>::load(grads + at)});
      };
      auto sum = Sum<A>::identity();
      if constexpr (K) sum = reduce<Sum<A>, K>(tap);
      const i64 taps = K ? 0 : run.taps;
      for (i64 t = 1; t < taps; t += 2) sum = Sum<A>::combine(tap(t - 1), tap(t), sum);
      if (taps % 2) sum = Sum<A>::combine(tap(taps - 1), sum);
      if constexpr (sizeof(I) == 8) placed -= c % kLanes<A> ? found & is_new_in_last : found;
      prefetch_ahead(plane + to * channels + c, kPrefetchBytes / 2);
      store(plane + to * channels + c, Cells<T, A>::pack(sum.part[0]));
    });
  }
  return sum_lanes(placed);
}

template <class T, class I>
auto gather_run_for(i64 taps) {
  const auto kernel = [](auto k) { return gather_run<k, T, I>; };
  if constexpr (kSpecialKernels && std::is_same_v<T, float>) {
    return with_one_of<1, 2, 4, 9>(taps, kernel);
  } else {
    return with_one_of<1>(taps, kernel);
  }
}

}  // namespace

void run_nhwc_gather(const Call& call) {
  const auto kernel_for_taps = with_float_type(call.dtype, [&]<class T>(T) {
    return call.index_bytes == 4 ? gather_run_for<T, int32_t> : gather_run_for<T, int64_t>;
  });
  parallel(call, pixel_run_tasks(call), [&](Span tasks) {
    i64 placed = 0;
    each_pixel_run(call, tasks, [&](const PixelRun& run) { placed += kernel_for_taps(run.taps)(call, run); });
    call.gradients_placed += placed;
  });
}

}  // namespace pooling
