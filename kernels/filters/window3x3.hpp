// A 3x3 window with unit stride. It is so little work that a copy of the source, or loading the weights
// again, would double the time. So the weights stay in registers, and masks stand for the padding.
#pragma once

#include "lanes.hpp"
#include "tiles.hpp"
#include "weights.hpp"

namespace filters {

template <class A>
class Window3x3 {
  static constexpr i64 kWide = kLanes<A>;

 public:
  static bool fits(const Correlation& c, const Weights<A>& weights) {
    constexpr i64 kLongestRow = 32 * 1024;  // A row of zeros is the scratch memory.
    const auto& [depth, height, width] = c.axes;
    return c.inputs == 1 && (c.pixel == 1 || weights.rows == 1) && c.has_dense_pixels() &&
           depth.targets * depth.taps == 1 && depth.first == 0 && height.taps == 3 && width.taps == 3 &&
           height.stride * height.dilation * width.stride * width.spread == 1 && height.targets >= kRows &&
           width.source_step == c.pixel && (width.targets + 2 * width.dilation) * c.pixel <= kLongestRow &&
           std::max(width.sources, std::abs(width.first)) * c.pixel <= kLongestRow;
  }

  Window3x3(const Correlation& c, const Weights<A>& weights) : c_(c), weights_(weights) {}

  void run(const A* source, A* target, int threads) const {
    const auto& [depth, height, width] = c_.axes;
    // A band's sources stay in the first-level cache for each of their filters. The last band takes the odd
    // rows.
    const i64 copies = c_.pixel == 1 ? c_.outputs : 1, groups = c_.planes / copies;
    const Pieces bands(height.targets / kRows * kRows,
                       kSmallTileBytes / 2 / (width.targets * c_.pixel * sizeof(A)), kRows);
    parallel(threads, c_.batch * groups * bands.count, 2 * c_.targets(), [&](Span share) {
      const std::vector<A> zeros(height.is_padded() ? width.sources * c_.pixel : 0);
      for (i64 task = share.begin; task < share.end; ++task) {
        const i64 image = quotient(task, bands.count), sample = quotient(image, groups),
                  group = image - sample * groups;
        Span rows = bands[task - image * bands.count];
        if (rows.end == bands.total) rows.end = height.targets;
        for (i64 plane = group * copies; plane < (group + 1) * copies; ++plane) {
          sum_band(weights_[weights_.rows > 1 ? plane : 0],
                   source + sample * c_.source_batch_step + group * c_.source_channel_step, zeros.data(),
                   target + c_.target_offset + sample * c_.target_batch_step + plane * c_.target_plane_step,
                   rows);
        }
      }
    });
  }

 private:
  KERNEL void sum_band(const A* weights, const A* source, const A* zeros, A* target, Span band) const {
    const Axis &height = c_.axes[kHeight], &width = c_.axes[kWidth];
    const i64 count = width.targets * c_.pixel, sources = width.sources * c_.pixel,
              first = width.first * c_.pixel;
    const i64 gap = width.dilation * c_.pixel, pitch = height.target_step;
    const i64 last = std::max<i64>(count - kWide, 0),
              last_inside = std::min(sources - first - 2 * gap, count) - kWide;
    Vec<A> w[9];
    UNROLLED for (int i = 0; i < 9; ++i) w[i] = splat(weights[1 + i]);

    each_vector<kRows>(band, [&](i64 y) {
      const A* rows[kRows + 2];
      UNROLLED for (int r = 0; r < kRows + 2; ++r) {
        const i64 row = height.first + y + r;
        rows[r] = row >= 0 && row < height.sources ? source + row * height.source_step : zeros;
      }
      const auto sum = [&](i64 x, auto read, auto write) {
        Vec<A> sums[kRows];
        A* to = target + y * pitch + x;
        UNROLLED for (int row = 0; row < kRows + 2; ++row) {
          if (row < kRows) sums[row] = splat(weights[0]);
          UNROLLED for (int column = 0; column < 3; ++column) {
            const Vec<A> elements = held(read(rows[row] + opaque(x + first + column * gap), column));
            UNROLLED for (int tap = 2; tap >= 0; --tap) if (const int r = row - tap; r >= 0 && r < kRows)
                sums[r] = multiply_add(w[3 * tap + column], elements, sums[r]);
          }
          if (row >= 2) write(to, sums[row - 2]), to = opaque(to + pitch);
        }
      };
      Ahead ahead = {intptr_t(source) + (height.first + y + kRows + 2) * height.source_step * i64(sizeof(A)),
                     intptr_t(target) + (y + kRows) * pitch * i64(sizeof(A))};
      for (i64 next = 0; next < count; next += kWide) {
        for (; next >= -first && next <= last_inside; next += kWide) {
          ahead.fetch<kRows * VECTOR_BYTES>();
          sum(next, [](const A* at, int) { return load<Vec<A>>(at); }, [](A* at, Vec<A> v) { store(at, v); });
        }
        if (next >= count) break;
        const i64 x = std::min(next, last);
        ahead.fetch<kRows * VECTOR_BYTES>();
        sum(
            x,
            [&](const A* at, int column) {
              const auto places = iota<A>() + Int<A>(x + first + column * gap);
              return load_where<A>((places >= 0) & (places < Int<A>(sources)), at);
            },
            [&](A* at, Vec<A> v) { count < kWide ? store_head(at, v, count) : store(at, v); });
      }
    });
  }

  const Correlation& c_;
  const Weights<A>& weights_;
};

}  // namespace filters
