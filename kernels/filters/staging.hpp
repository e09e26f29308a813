// Copies the sources of a tile into the slots of tiles.hpp: converted, padded with zeros, and dense.
#pragma once

#include <vector>

#include "lanes.hpp"
#include "simd/convert.hpp"
#include "tiles.hpp"

namespace filters {

// The part of a segment of the width that holds sources: `count` pixels, from `source` on, go to `slot` on.
struct Stretch {
  i64 source, slot, count;
};

template <class T>
class Stager {
  using A = Real<T>;
  using Lanes = Vec<Int<A>>;
  static constexpr i64 kWide = kLanes<A>;

 public:
  // Nothing may be read from `end` on.
  [[gnu::noinline]] Stager(const Correlation& c, const std::array<TiledAxis, 3>& tiled, Pitches pitches,
                           const T* end)
      : c_(c), tiled_(tiled), pitches_(pitches), end_(end), channels_(c.pixel) {
    for (i64 i = 0; i < c.pixel; ++i) channels_[i] = i / c.outputs * c.inputs * c.source_channel_step;
    const Axis& width = c.axes[kWidth];
    const i64 step = width.stride * width.source_step, to_step = width.spread * c.pixel;
    const i64 room = 2 * kWide - 1 - channels_.back();
    together_ = room < 0 ? 0 : std::min(kWide / to_step, step ? room / step + 1 : kWide);
    for (i64 i = 0; i < together_; ++i) {
      for (i64 channel = 0; channel < c.pixel; ++channel)
        lanes_[i * to_step + channel] = i * step + channels_[channel], filled_[i * to_step + channel] = -1;
    }
  }

  // `first` is the tile's first target along each axis. `to` was zero at first, and is ours since.
  KERNEL void copy(const T* source, const std::array<i64, 3>& first, A* to) {
    if (first[kWidth] != column_) plan_rows(first[kWidth], to);
    const Axis &depth = c_.axes[kDepth], &height = c_.axes[kHeight];
    for (const Segment& rows : tiled_[kHeight].segments) {
      const i64 top = height.first + first[kHeight] * height.stride + rows.start;
      const Span inside = slots_inside(height, top, rows.size);
      for (i64 input = 0; input < c_.inputs; ++input) {
        for (const Segment& planes : tiled_[kDepth].segments) {
          for (i64 i = 0; i < planes.size; ++i) {
            const i64 z = depth.first + (first[kDepth] + i) * depth.stride + planes.start;
            const Span some = z >= 0 && z < depth.sources ? inside : Span{0, 0};
            const Rows<A> slots = {
                to + input * pitches_.input + (planes.slot + i) * pitches_.plane + rows.slot * pitches_.row,
                pitches_.row};
            clear(slots.first, some.begin * slots.pitch);
            clear(slots.from(some.end).first, (rows.size - some.end) * slots.pitch);
            if (!some.size()) continue;
            const Rows<const T> from = {source + input * c_.source_channel_step + z * depth.source_step +
                                            (top + some.begin * height.stride) * height.source_step,
                                        height.stride * height.source_step};
            for (const Stretch& stretch : stretches_)
              copy_rows(from.from(0, stretch.source), slots.from(some.begin, stretch.slot), some.size(),
                        stretch.count);
          }
        }
      }
    }
  }

 private:
  static i64 steps_to(i64 position, i64 step) {
    return position <= 0 ? 0 : step == 1 ? position : ceil_div(position, step);
  }

  // Which of `size` slots, the first of which holds position `start`, hold sources.
  static Span slots_inside(const Axis& axis, i64 start, i64 size) {
    return {std::min(steps_to(-start, axis.stride), size),
            std::min(steps_to(axis.sources - start, axis.stride), size)};
  }

  // The padding of a row is written only here, when it moves.
  [[gnu::noinline]] void plan_rows(i64 column, A* to) {
    const Axis& axis = c_.axes[kWidth];
    bool padded = axis.spread > 1;
    stretches_.clear();
    for (const Segment& segment : tiled_[kWidth].segments) {
      const i64 start = axis.first + column * axis.stride + segment.start;
      Stretch stretch;
      if (axis.spread > 1) {
        const i64 begin = steps_to(start, axis.spread);
        const i64 end = std::min(steps_to(start + segment.size, axis.spread), axis.sources);
        stretch = {begin, begin * axis.spread - start, end - begin};
      } else {
        const auto [begin, end] = slots_inside(axis, start, segment.size);
        stretch = {start + begin * axis.stride, begin, end - begin};
      }
      padded |= stretch.count < segment.size;
      if (stretch.count <= 0) continue;
      stretches_.push_back(
          {stretch.source * axis.source_step, (segment.slot + stretch.slot) * c_.pixel, stretch.count});
    }
    if (padded && column_ >= 0) clear(to, c_.inputs * pitches_.input);
    column_ = column;
  }

  static void clear(A* to, i64 count) {
    for (i64 i = 0; i < count; i += kWide) {
      store(to + i, Vec<A>{});
      asm("");  // A call of memset costs more than a short row.
    }
  }

  // The first `count` elements, and then zeros.
  Vec<A> load_head(const T* from, i64 count) const {
    if (end_ - from < kWide) return load_some<A>(from, count);
    return iota<A>() < Int<A>(count) ? Cells<T, A>::load(from) : Vec<A>{};
  }

  void copy_dense(const T* from, A* to, i64 count) const {
    if (count < kWide) return store(to, load_head(from, count));
    for (i64 i = 0; i < count - kWide; i += kWide) store(to + i, held(Cells<T, A>::load(from + i)));
    store(to + count - kWide, Cells<T, A>::load(from + count - kWide));
  }

  // Copies `count` pixels of each row. It may write up to a vector of zeros beyond them, into slots that are
  // padding or are yet to be written.
  [[gnu::noinline, gnu::flatten]] void copy_rows(Rows<const T> source, Rows<A> slots, i64 rows,
                                                 i64 count) const {
    const i64 pixel = c_.pixel, to_step = c_.axes[kWidth].spread * pixel;
    const i64 step = c_.axes[kWidth].stride * c_.axes[kWidth].source_step;
    const auto each_row = [&](auto copy) {
      for (i64 y = 0; y < rows; ++y) copy(source.from(y).first, slots.from(y).first);
    };
    const auto one_by_one = [&](const T* from, A* to) {
      for (i64 channel = 0; channel < pixel; ++channel) {
        const T* at = from + channels_[channel];
        for (i64 i = 0; i < count; ++i, at += step) to[i * to_step + channel] = to_real(*opaque(at));
      }
    };
    if (c_.has_dense_pixels() && step == pixel && to_step == pixel) {
      each_row([&](const T* from, A* to) { copy_dense(from, to, count * pixel); });
    } else if (together_ > 1) {
      const i64 whole = (count - 1) / together_, reach = whole * together_ * step + 2 * kWide;
      const Lanes last = filled_ & (iota<A>() < Int<A>((count - whole * together_) * to_step));
      each_row([&, lanes = lanes_, filled = filled_, n = together_](const T* from, A* to) {
        if (end_ - from < reach) return one_by_one(from, to);
        const auto copy = [&](Lanes kept) {
          prefetch_ahead(from);
          const Vec<A> picked = pick(Cells<T, A>::load(from), Cells<T, A>::load(from + kWide), lanes);
          store(to, bit_cast<Lanes>(picked) & kept);
        };
        for (i64 i = 0; i < whole; ++i, from += n * step, to += n * to_step) copy(filled);
        copy(last);
      });
    } else if (pixel > 1 && c_.has_dense_pixels()) {
      each_row([&](const T* from, A* to) {
        for (i64 i = 0; i < count; ++i) copy_dense(from + i * step, to + i * to_step, pixel);
      });
    } else {
      each_row(one_by_one);
    }
  }

  const Correlation c_;
  const std::array<TiledAxis, 3>& tiled_;
  const Pitches pitches_;
  const T* const end_;
  std::vector<i64> channels_;  // where each channel of a target's pixel lies in the source's
  // Where pixels are small and close, one shuffle of two vectors brings this many of them into these lanes.
  i64 together_;
  Lanes lanes_ = {}, filled_ = {};
  std::vector<Stretch> stretches_;
  i64 column_ = -1;
};

}  // namespace filters
