// Small windows in channels_last, in one pass with no scratch memory.
#include "kernels.hpp"
#include "nhwc_runs.hpp"
#include "output_writer.hpp"

namespace pooling {

namespace {

// K is 0 for any number of taps.
template <int K, class Op, class T>
KERNEL void pool_run(const PixelRun& pixels, const Output& output) {
  using Lane = typename Op::Lane;
  const Call& call = *output.call;
  const PixelRun run = pixels;
  Writer<Op, T> writer(output);
  const i64 channels = call.channels, taps = K ? K : run.taps;
  i64 held[K + 1];
  unrolled<K>([&](int t) { held[t] = run.offsets[t]; });
  const i64* const offsets = K ? held : run.offsets;
  [[maybe_unused]] Vec<Int<Lane>> tags[K + 1];
  if constexpr (Op::kFindsIndices) unrolled<K>([&](int t) { tags[t] = splat(Int<Lane>(run.pixels[t])); });
  const Vec<Lane> scale = writer.scale(0);
  const T* source = static_cast<const T*>(call.source) + run.start;
  i64 to = (run.plane * call.target_pixels() + run.to) * channels;
  for (i64 i = 0; i < run.count; ++i, source += run.step, to += run.to_step * channels) {
    each_vector<Op::kWidth>({0, channels}, [&](i64 c) {
      const auto tap = [&](i64 t) { return Op::lift(Cells<T, Lane>::load(source + c + offsets[t])); };
      auto item = Op::identity();
      if (K || taps) [[likely]] {
        prefetch_ahead(source + c + offsets[taps - 1], kPrefetchBytes / 4);
        item = tap(0);
        if constexpr (Op::kFindsIndices) {  // in PyTorch's order, which also gives a NaN its index
          Vec<Int<Lane>> found = {};
          const auto offer = [&](i64 t) {
            const Vec<Lane> next = tap(t).part[0];
            const auto better = (next > item.part[0]) | (next != next);
            item.part[0] = better ? next : item.part[0];
            found = better ? K ? tags[t] : splat(Int<Lane>(run.pixels[t])) : found;
          };
          unrolled<std::max(K - 1, 0)>([&](int t) { offer(t + 1); });
          for (i64 t = 1; !K && t < taps; ++t) offer(t);
          item = Op::mark(item, found + Int<Lane>(run.from + i * run.from_step));
        } else if constexpr (K) {
          item = reduce<Op, K>(tap);
        } else if (Op::kSums && run.weights) {
          item.part[0] *= Lane(run.weights[0]);
          for (i64 t = 1; t < taps; ++t) item.part[0] += tap(t).part[0] * Lane(run.weights[t]);
        } else {
          for (i64 t = 1; t < taps; ++t) item = Op::combine(tap(t), item);
        }
      }
      writer.put(to + c, writer.scaled(item, scale));
    });
  }
}

using RunKernel = void(const PixelRun&, const Output&);

template <class Op, class T>
RunKernel* pool_run_for(i64 taps) {
  const auto kernel = [](auto k) { return pool_run<k, Op, T>; };
  if constexpr (!kTuned<Op>) {
    return with_one_of<>(taps, kernel);
  } else if constexpr (Op::kSums) {
    return with_one_of<1, 2, 4, 9>(taps, kernel);
  } else {
    return with_one_of<4, 9>(taps, kernel);
  }
}

// Bytes need no wider lanes here.
auto pool_runs_for(const Call& call) {
  if (call.dtype == DNNL_OPS_U8) return pool_run_for<Max<uint8_t>, uint8_t>;
  if (call.dtype == DNNL_OPS_I8) return pool_run_for<Max<int8_t>, int8_t>;
  return with_reduction(call, [&]<class Op>(Op) {
    if constexpr (sizeof(typename Op::Lane) == 2) {
      return call.dtype == DNNL_OPS_F16 ? pool_run_for<Op, Half> : pool_run_for<Op, BFloat16>;
    } else {
      return with_storage<Op>(call, []<class T>(T) { return pool_run_for<Op, T>; });
    }
  });
}

}  // namespace

bool takes_nhwc_small(const Call& call) {
  if (call.strides.channel != 1 || call.most_taps() > (call.sums() ? sum_block(0) : 64 * 1024)) return false;
  return call.has_bytes() ? !call.finds_indices() && call.channels >= VECTOR_BYTES
                          : call.channels >= call.lanes();
}

void run_nhwc_small(const Call& call) {
  const auto kernel_for_taps = pool_runs_for(call);
  parallel(call, pixel_run_tasks(call), [&](Span tasks) {
    Output output(call);
    each_pixel_run(call, tasks, [&](const PixelRun& run) {
      if (run.divisor) output.divide_by(run.divisor);
      kernel_for_taps(run.weights ? 0 : run.taps)(run, output);
    });
  });
}

}  // namespace pooling
