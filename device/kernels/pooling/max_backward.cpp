// Sends each output's gradient to the cell that its index names. A task owns the cells that it writes, so
// there are no atomics. An index that names none of them is passed over, which also makes any index safe.
#include "blocks.hpp"
#include "gather_rows.hpp"
#include "ops.hpp"
#include "runs.hpp"

namespace {

constexpr i64 kTaskCells = 4096, kLongestFloatSum = 64;

// Channels_last with little overlap: each input pixel asks the outputs that cover it, a vector at a time.
// K is 0 for any number of them.
template <int K, class T, class I>
KERNEL void gather(const Call& call, const PixelRun& pixels) {
  using A = Real<T>;
  const i64 channels = call.channels, taps = K ? K : pixels.taps;
  const i64 count = pixels.count, from_step = pixels.from_step * channels, to_step = pixels.to_step;
  i64 offsets[K ? K : PixelRun::kMostTaps];
  for (i64 t = 0; t < taps; ++t) offsets[t] = pixels.offsets[t] * channels;
  const T* const grads = static_cast<const T*>(call.source);
  const I* const indices = static_cast<const I*>(call.indices);
  T* const plane = static_cast<T*>(call.target) + pixels.plane * call.target_pixels() * channels;
  i64 from = (pixels.plane * call.source_pixels() + pixels.from) * channels, to = pixels.to;
  for (i64 i = 0; i < count; ++i, from += from_step, to += to_step) {
    const auto pixel = splat(Int<A>(to));
    each_vector<kLanes<A>>({0, channels}, [&](i64 c) {
      const auto tap = [&](i64 t) {
        const i64 at = from + c + offsets[t];
        return masked<Sum<A>>(load_indices<A>(indices + at) == pixel, {Cells<T, A>::load(grads + at)});
      };
      typename Sum<A>::Item sum;
      if constexpr (K == 0) {
        sum = reduce<Sum<A>>(taps, tap);
      } else {
        sum = reduce<Sum<A>, K>(tap);
      }
      store(plane + to * channels + c, Cells<T, A>::pack(sum.part[0]));
    });
  }
}

// Adds the gradients of `count` outputs of one channel. Neighbours often name the same cell, so four
// distant runs go side by side, and no addition waits for the one before.
template <class S, class T, class I>
KERNEL void scatter_plane(S* sums, Span owned, const T* grads, const I* indices, i64 count) {
  const auto add = [=](i64 o) {
    const uint64_t cell = uint64_t(indices[o]) - owned.begin;
    if (cell < uint64_t(owned.size())) [[likely]]
      sums[cell] += to_real(grads[o]);
  };
  const i64 run = count / 4;
  for (i64 o = 0; o < run; ++o) add(o), add(o + run), add(o + 2 * run), add(o + 3 * run);
  for (i64 o = 4 * run; o < count; ++o) add(o);
}

template <class S, class T, class I>
KERNEL void scatter_channels(S* sums, Span owned, const T* grads, const I* indices, i64 count, i64 some,
                             i64 channels) {
  for (i64 o = 0; o < count; ++o, grads += channels, indices += channels) {
    for (i64 c = 0; c < some; ++c) {
      const uint64_t pixel = uint64_t(indices[c]) - owned.begin;
      if (pixel < uint64_t(owned.size())) [[likely]]
        sums[pixel * some + c] += to_real(grads[c]);
    }
  }
}

// A task is some channels of a band along the outermost axis. It looks through every output that covers the
// band, and sums in S: in place where it can, and otherwise in scratch memory.
template <class S, class T, class I>
void scatter(const Call& call) {
  const auto is_flat = [](const Axis& axis) { return axis.sources() == 1 && axis.targets() == 1; };
  const Axis& axis = !is_flat(call.depth) ? call.depth : !is_flat(call.height) ? call.height : call.width;
  const i64 channels = call.channels, pixels = call.target_pixels(), outputs = call.source_pixels();
  const i64 pixels_apart = pixels / axis.targets(), outputs_apart = outputs / axis.sources();
  const Pieces groups(channels, 32, 16);
  // Bands share the outputs on their borders, so cut only as many as it takes to have enough tasks.
  const i64 window = axis.most_taps() > 1 ? ceil_div(axis.most_taps() * axis.targets(), axis.sources()) : 1;
  const i64 cells = (call.planes * groups.count >= 64 ? 16 : 1) * kTaskCells;
  const Pieces bands(axis.targets(), std::max(cells / (pixels_apart * groups.size), 8 * (window - 1)));
  const bool in_place = std::is_same_v<S, T> && groups.count == 1;

  parallel(call, call.planes * bands.count * groups.count, [&](Span share) {
    const Scratch<S> scratch(in_place ? 0 : bands.size * pixels_apart * groups.size);
    i64 group = share.begin % groups.count, band = share.begin / groups.count % bands.count;
    i64 plane = share.begin / groups.count / bands.count;
    for (i64 task = share.begin; task < share.end; ++task) {
      const Span some = groups[group],
                 covering = bands.count > 1 ? axis.real(axis.reach(bands[band])) : Span{0, axis.sources()};
      const Span owned{bands[band].begin * pixels_apart, bands[band].end * pixels_apart};
      const i64 first = (plane * outputs + covering.begin * outputs_apart) * channels + some.begin;
      const T* grads = static_cast<const T*>(call.source) + first;
      const I* indices = static_cast<const I*>(call.indices) + first;
      T* target = static_cast<T*>(call.target) + (plane * pixels + owned.begin) * channels + some.begin;
      S* sums = in_place ? reinterpret_cast<S*>(target) : scratch.data();
      std::memset(sums, 0, owned.size() * some.size() * sizeof(S));
      if (channels == 1) {
        scatter_plane(sums, owned, grads, indices, covering.size() * outputs_apart);
      } else {
        scatter_channels(sums, owned, grads, indices, covering.size() * outputs_apart, some.size(), channels);
      }
      const i64 runs = in_place ? 0 : groups.count == 1 ? 1 : owned.size();
      for (i64 r = 0, run = runs ? owned.size() * some.size() / runs : 0; r < runs; ++r) {
        if constexpr (std::is_same_v<S, Real<T>>) {
          store_reals(target + r * channels, sums + r * run, run);
        } else {
          for (i64 i = 0; i < run; ++i) target[r * channels + i] = to_cell<T>(Real<T>(sums[r * run + i]));
        }
      }
      if (++group < groups.count) continue;
      group = 0;
      if (++band == bands.count) band = 0, ++plane;
    }
  });
}

template <class T, class I>
void run(const Call& call) {
  if (unpool_blocks<T, I>(call)) return;
  if constexpr (sizeof(T) < 8) {
    if (suits_gather_rows(call)) {
      if (call.width.kernel() == 1) return GatherRows<1, 1, T, I>(call).run();
      return call.width.stride() == 1 ? GatherRows<3, 1, T, I>(call).run()
                                      : GatherRows<3, 2, T, I>(call).run();
    }
  }
  const i64 overlap = most_taps(call);
  if (call.channels < kLanes<Real<T>> || overlap > PixelRun::kMostTaps) {
    return overlap <= kLongestFloatSum ? scatter<Real<T>, T, I>(call) : scatter<double, T, I>(call);
  }
  each_run(call, [&](const PixelRun& pixels) {
    const auto run = [&](auto k) { gather<k, T, I>(call, pixels); };
    if constexpr (std::is_same_v<T, float>) {
      with_one_of<1, 2, 4, 9, 18, 25, 27>(pixels.taps, run);
    } else {
      with_one_of<1>(pixels.taps, run);
    }
  });
}

}  // namespace

void max_backward(const Call& call, i64 dtype) {
  with_float_type(dtype,
                  [&]<class T>(T) { call.index_bytes == 4 ? run<T, int32_t>(call) : run<T, int64_t>(call); });
}
