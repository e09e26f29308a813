// The general backward pass of a maximum: each output's gradient goes to the element that its index names.
// A task owns the elements that it writes, so there are no atomics. An index that names none of them is
// passed over, which also makes any index safe.
#include "kernels.hpp"
#include "simd/compress.hpp"

namespace pooling {

namespace {

constexpr i64 kTaskElements = 4096, kLongestFloatSum = 64;

struct ScatterJob {
  void* sums;  // dense, of the owned pixels and some channels
  Span owned;
  i64 first, outputs;  // the first gradient, and how many pixels of them there are
  i64 channels;
};

// Returns how many gradients it passed over.
template <class S, class T, class I>
KERNEL i64 scatter(const Call& call, const ScatterJob& job) {
  S* const sums = static_cast<S*>(job.sums);
  const T* grads = static_cast<const T*>(call.source) + job.first;
  const I* indices = static_cast<const I*>(call.indices) + job.first;
  const uint64_t begin = job.owned.begin, size = job.owned.size();
  const i64 outputs = job.outputs, some = job.channels, channels = call.channels;
  i64 passed = 0;
  const auto add = [&](i64 o, i64 apart, i64 channel) {
    const uint64_t pixel = uint64_t(indices[o]) - begin;
    if (pixel < size) [[likely]] {
      sums[pixel * apart + channel] += to_real(grads[o]);
    } else {
      ++passed;
    }
  };
  // Neighbours often name the same element, so four distant runs go side by side, and no addition waits for
  // the one before.
  const i64 run = channels == 1 ? outputs / 4 : 0;
  for (i64 o = 0; o < run; ++o) unrolled<4>([&](int j) { add(o + j * run, 1, 0); });
  grads += 4 * run, indices += 4 * run;
  for (i64 o = 4 * run; o < outputs; ++o, grads += channels, indices += channels) {
    for (i64 c = 0; c < some; ++c) add(c, some, c);
  }
  return passed;
}

// Lane i gets lane i - By, or zero if there is none.
template <int By, class V>
inline V shift_lanes(V v) {
  return shuffle<decltype([](int i) { return By > 0 ? kFloats + i - By : i - By; })>(By > 0 ? V{} : v,
                                                                                     By > 0 ? v : V{});
}

// The same for one channel whose windows overlap along the width, so that runs of neighbours name one
// element. Each run is summed within its vector, and only then added to the element.
template <class T, class I>
KERNEL i64 scatter_runs(const Call& call, const ScatterJob& job) {
  constexpr i64 kBatch = 256;
  float* const sums = static_cast<float*>(job.sums);
  const T* const grads = static_cast<const T*>(call.source) + job.first;
  const I* const indices = static_cast<const I*>(call.indices) + job.first;
  const uint32_t begin = job.owned.begin, size = job.owned.size();
  const i64 outputs = job.outputs;
  if (outputs < kFloats) return scatter<float, T, I>(call, job);
  Vec<int32_t> placed = {};
  for (i64 first = 0; first < outputs; first += kBatch) {
    uint32_t pixels[kBatch + kFloats];
    float totals[kBatch + kFloats];
    i64 count = 0;
    for (i64 next = first, end = std::min(first + kBatch, outputs); next < end; next += kFloats) {
      const i64 o = std::min(next, outputs - kFloats);
      auto named = Vec<uint32_t>(load_indices<float>(indices + o)) - begin;
      if (o < next) named |= Vec<uint32_t>(iota<float>() < int32_t(next - o));  // These lanes are done.
      Vec<float> total = Cells<T, float>::load(grads + o);
      Vec<int32_t> joined = (named == shift_lanes<1>(named)) & (iota<float>() > 0);
      const Vec<int32_t> owned = named < size, ends = owned & ~shift_lanes<-1>(joined);
      with_indices<std::countr_zero(uint64_t(kFloats))>([&](auto... step) {
        ((total += Vec<float>(joined & Vec<int32_t>(shift_lanes<1 << step>(total))),
          joined &= shift_lanes<1 << step>(joined)),
         ...);
      });
      if constexpr (sizeof(I) == 8) placed -= owned;
      count += store_selected(ends, pixels + count, named, totals + count, total);
    }
#pragma GCC unroll 2
    for (i64 i = 0; i < count; ++i) sums[pixels[i]] += totals[i];
  }
  return outputs - sum_lanes(placed);
}

// Rounds `runs` runs of sums into the target.
template <class S, class T>
void write_sums(const Call& call, const void* from, i64 at, i64 runs, i64 length) {
  const S* sums = static_cast<const S*>(from);
  T* target = static_cast<T*>(call.target) + at;
  for (i64 r = 0; r < runs; ++r, sums += length, target += call.channels) {
    if constexpr (std::is_same_v<S, Real<T>>) {
      store_reals(target, sums, length);
    } else {
      using Wide = Vec<S, kLanes<Real<T>>>;
      i64 i = 0;
      for (; i + kSize<Wide> <= length; i += kSize<Wide>)
        store(target + i,
              Cells<T, Real<T>>::pack(__builtin_convertvector(load<Wide>(sums + i), Vec<Real<T>>)));
      for (; i < length; ++i) target[i] = to_cell<T>(Real<T>(sums[i]));
    }
  }
}

}  // namespace

// The windows of a row that choose one element lie side by side, so it gets one addition from each of their
// vectors. Those must be few enough for a sum in float.
bool takes_scatter_runs(const Call& call) {
  const Axis& width = call.width;
  const i64 chain = call.depth.most_taps() * call.height.most_taps() * (width.most_taps() / kFloats + 2);
  return kSpecialKernels && call.lane_bytes == 4 && call.channels == 1 && width.extent() == width.kernel() &&
         call.source_pixels() >= kFloats &&
         (chain <= kLongestFloatSum || chain * chain <= 25 * call.most_taps());
}

bool is_sparse(const Call& call) {
  const bool is_dilated = call.width.extent() > call.width.kernel();
  return call.target_pixels() >= (is_dilated ? 6 : 32) * call.source_pixels();
}

// A task is some channels of a band along the outermost axis. It looks through every output that covers the
// band, and sums in place where it can, and otherwise in scratch memory.
void run_scatter(const Call& call, Kernel kernel, bool any_index) {
  const bool runs = kernel == Kernel::kScatterRuns;
  const i64 terms = std::min(call.most_taps(), call.source_pixels());
  const i64 sum_bytes = any_index || (!runs && terms > kLongestFloatSum) ? 8 : call.lane_bytes;
  const auto [add, write] = with_float_type(call.dtype, [&]<class T>(T) {
    const auto in = [&]<class S>(S) {
      return std::pair(call.index_bytes == 4 ? scatter<S, T, int32_t> : scatter<S, T, int64_t>,
                       &write_sums<S, T>);
    };
    auto loops = sum_bytes == 8 ? in(double{}) : in(Real<T>{});
    if constexpr (kSpecialKernels && sizeof(T) < 8) {
      if (runs) loops.first = call.index_bytes == 4 ? scatter_runs<T, int32_t> : scatter_runs<T, int64_t>;
    }
    return loops;
  });

  const auto is_flat = [](const Axis& axis) { return axis.sources() == 1 && axis.targets() == 1; };
  const Axis& axis = !is_flat(call.depth) ? call.depth : !is_flat(call.height) ? call.height : call.width;
  const i64 channels = call.channels, pixels = call.target_pixels(), outputs = call.source_pixels();
  const i64 pixels_apart = pixels / axis.targets(), outputs_apart = outputs / axis.sources();
  const bool only_fills = is_sparse(call) && sum_bytes == element_bytes(call.dtype) && call.planes > 1;
  const Pieces groups = any_index ? Pieces(channels, 1) : Pieces(channels, only_fills ? channels : 32, 16);
  // Bands share the outputs on their borders, so cut only as many as it takes to have enough tasks.
  const i64 window = axis.most_taps() > 1 ? ceil_div(axis.most_taps() * axis.targets(), axis.sources()) : 1;
  const i64 elements = (call.planes * groups.count >= 64 ? 16 : 1) * kTaskElements;
  const Pieces bands(
      axis.targets(),
      any_index ? axis.targets() : std::max(elements / (pixels_apart * groups.size), 8 * (window - 1)));
  const bool in_place = sum_bytes == element_bytes(call.dtype) && groups.count == 1;

  parallel(call, call.planes * bands.count * groups.count, [&](Span share) {
    const Scratch<char> scratch(in_place ? 0 : bands.size * pixels_apart * groups.size * sum_bytes);
    i64 group = share.begin % groups.count, band = share.begin / groups.count % bands.count;
    i64 plane = share.begin / groups.count / bands.count, placed = 0;
    for (i64 task = share.begin; task < share.end; ++task) {
      const Span some = groups[group];
      const Span covering = bands.count > 1 ? axis.real(axis.reach(bands[band])) : Span{0, axis.sources()};
      const Span owned{bands[band].begin * pixels_apart, bands[band].end * pixels_apart};
      const i64 at = (plane * pixels + owned.begin) * channels + some.begin;
      const ScatterJob job{in_place ? static_cast<char*>(call.target) + at * sum_bytes : scratch.data(),
                           owned, (plane * outputs + covering.begin * outputs_apart) * channels + some.begin,
                           covering.size() * outputs_apart, some.size()};
      std::memset(job.sums, 0, owned.size() * some.size() * sum_bytes);
      placed += job.outputs * some.size() - add(call, job);
      if (groups.count > 1) {
        write(call, job.sums, at, owned.size(), some.size());
      } else if (!in_place) {
        write(call, job.sums, at, 1, owned.size() * channels);
      }
      if (++group < groups.count) continue;
      group = 0;
      if (++band == bands.count) band = 0, ++plane;
    }
    call.gradients_placed += placed;
  });
}

}  // namespace pooling
