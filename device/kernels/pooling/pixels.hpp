// Small windows in channels_last, in one pass with no scratch memory.
#pragma once

#include "runs.hpp"
#include "sink.hpp"

// K is 0 for any number of taps.
template <int K, class Op, class T>
KERNEL void pool_run(const Call& call, const PixelRun& pixels, const Sink<Op, T>& output, bool may_divide) {
  using Lane = typename Op::Lane;
  Sink<Op, T> sink = output;
  const i64 channels = call.channels, taps = K ? K : pixels.taps, count = pixels.count;
  const i64 from_step = pixels.from_step, to_step = pixels.to_step;
  i64 offsets[K ? K : PixelRun::kMostTaps];
  [[maybe_unused]] Vec<Lane> tags[K ? K : PixelRun::kMostTaps];
  for (i64 t = 0; t < taps; ++t) {
    offsets[t] = pixels.offsets[t] * channels;
    if constexpr (Op::kFindsIndices) tags[t] = bit_cast<Vec<Lane>>(splat(Int<Lane>(pixels.offsets[t])));
  }
  const T* const plane = static_cast<const T*>(call.source) + pixels.plane * call.source_pixels() * channels;
  const i64 outer =
      !may_divide || call.divisor ? 0 : call.depth.divisor(pixels.depth) * call.height.divisor(pixels.row);
  i64 from = pixels.from, to = (pixels.plane * call.target_pixels() + pixels.to) * channels;
  [[maybe_unused]] Vec<Lane> scale = splat(sink.factor);
  [[maybe_unused]] bool divides = false;
  for (i64 i = 0, divisor = 0; i < count; ++i, from += from_step, to += to_step * channels) {
    if constexpr (Op::kSums) {
      const i64 next = !may_divide ? 0 : outer ? outer * call.width.divisor(pixels.column + i) : call.divisor;
      if (std::exchange(divisor, next) != next) {
        divides = sink.divides_by(Lane(divisor));
        scale = splat(divides ? Lane(divisor) : 1 / Lane(divisor));
      }
    }
    each_vector<Op::kWidth>({0, channels}, [&](i64 c) {
      const auto tap = [&](i64 t) {
        if (t == taps - 1) prefetch_ahead(plane + from * channels + c + offsets[t], kPrefetchBytes / 4);
        const auto item = Op::lift(Cells<T, Lane>::load(plane + from * channels + c + offsets[t]));
        if constexpr (Op::kFindsIndices) return Op::mark(item, tags[t]);
        return item;
      };
      typename Op::Item item;
      if constexpr (K == 0) {
        item = reduce<Op>(taps, tap);
      } else {
        item = reduce<Op, K>(tap);
      }
      if constexpr (Op::kFindsIndices) {
        if (K || taps) item = Op::mark(item, bit_cast<Vec<Lane>>(splat(Int<Lane>(from))));
      }
      if constexpr (Op::kSums) item.part[0] = divides ? item.part[0] / scale : item.part[0] * scale;
      sink.put(to + c, item);
    });
  }
  sink.close();
}

// One pass reads a cell once for each window that holds it. For a plain maximum that pays only while
// windows overlap little: a sum's taps are cheaper, and with indices a second pass is dearer.
template <class Op>
bool suits_pixels(const Call& call) {
  const i64 taps = most_taps(call);
  const bool overlaps = taps * call.target_pixels() > 4 * call.source_pixels();
  return call.channels >= Op::kWidth && taps <= 9 && (Op::kSums || Op::kFindsIndices || !overlaps);
}

// Returns whether an index needs mending.
template <class Op, class T>
bool pool_pixels(const Call& call) {
  const bool may_divide = Sink<Op, T>::divides(call);
  std::atomic<bool> saw_nan = false;
  each_run(call, [&](const PixelRun& pixels) {
    bool nan = false;
    const Sink<Op, T> sink(call, &nan);
    const auto run = [&](auto k) { pool_run<k>(call, pixels, sink, may_divide); };
    if constexpr (!kTuned<Op, T>) {
      with_one_of<>(pixels.taps, run);
    } else if constexpr (Op::kSums) {
      with_one_of<1, 2, 4, 6, 8, 9>(pixels.taps, run);
    } else {
      with_one_of<4, 6, 8, 9>(pixels.taps, run);
    }
    if (nan) saw_nan = true;
  });
  return saw_nan;
}
