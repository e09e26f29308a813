// The pass along the width for one band of columns: its tables, and the choice of its kernel.
#pragma once

#include "across.hpp"
#include "tiling.hpp"

// The tag of a source position along an axis: its share of a cell's index, or of its weight.
template <class Op>
typename Op::Lane tag_of(const Axis& axis, i64 position, i64 pixels_apart) {
  using Lane = typename Op::Lane;
  if constexpr (Op::kSums) return Lane(1) / Lane(axis.divisor(position));
  return bit_cast<Lane>(Int<Lane>(position * pixels_apart));
}

// A wide stride-1 window as a few shifted rows. Each level combines `radix` neighbouring blocks of the level
// before, so the cost grows with the logarithm of the width.
struct Ladder {
  static constexpr int kMostLevels = 20;
  struct Level {
    i64 radix, block;
  } levels[kMostLevels];
  i64 shifts[5 * kMostLevels];  // of the taps that make a window, in lanes from level 0
  i64 level_count = 0, taps = 0;

  Ladder() = default;
  // Blocks may overlap in a maximum. A sum takes the cells that are left over from the lower levels.
  Ladder(i64 kernel, i64 tap_step, bool sums) {
    i64 block = 1;
    const auto add_tap = [&](i64 cell) { level_of_[taps] = level_count, shifts[taps++] = cell * tap_step; };
    while (ceil_div(kernel, block) > kMostTaps) {
      const i64 blocks = kernel / block;
      i64 radix = blocks <= 12 ? 3 : 4;
      for (i64 other = 3; sums && other <= kMostTaps; ++other) {
        if (blocks / other + blocks % other * 2 < blocks / radix + blocks % radix * 2) radix = other;
      }
      for (i64 i = 0; sums && i < blocks % radix; ++i) add_tap(kernel -= block);
      levels[level_count++] = {radix, block * tap_step};
      block *= radix;
    }
    for (i64 cell = 0; cell < kernel; cell += block) add_tap(std::min(cell, kernel - block));
  }

  // The shifts, given that level l lies `first + (l - 1) * apart` lanes from level 0.
  void place(i64 first, i64 apart, i64* placed) const {
    for (i64 t = 0; t < taps; ++t)
      placed[t] = shifts[t] + (level_of_[t] ? first + (level_of_[t] - 1) * apart : 0);
  }

 private:
  int level_of_[5 * kMostLevels];
};

template <class Op>
class Columns {
  using Lane = typename Op::Lane;
  static constexpr i64 kWidth = Op::kWidth, kSpan = kGroup<Lane>;

 public:
  Span targets{}, sources{};
  bool overhangs = false;  // whether a kernel will read padding
  i64 lead = 0;            // lanes of padding before the first real cell of a row

  Columns(const Call& call, const Tiling& tiling, bool divides)
      : call_(call),
        tiling_(tiling),
        divides_(divides),
        copies_(tiling.across == Across::kSpread ? call.channels : 1),
        listed_(tiling.padded ? 0 : round_up(tiling.columns.size * copies_, kWidth)),
        starts_(2 * listed_),
        lanes_(tiling.across == Across::kPixels ? 0 : listed_ * kSpan),
        tags_(Op::kMarks ? tiling.pitch + 2 * kWidth : 0),  // with margins, which strips read and mask
        divisors_(divides ? tiling.columns.size * call.channels + kWidth : 0) {
    if (tiling.across == Across::kShifted) {
      ladder_ = Ladder(call.width.kernel(), call.width.tap_step() * call.channels, Op::kSums);
      ladder_rows_ = std::max<i64>(Tiling::kTileBytes / 3 / (tiling.pitch * sizeof(Lane) * Op::kParts), 1);
    }
  }

  // The scratch memory that reduce() needs, in lanes.
  i64 ladder_lanes() const { return ladder_.level_count * ladder_apart(); }
  const Lane* tags() const { return Op::kMarks ? tags_.data() + kWidth : nullptr; }
  const Lane* divisors() const { return divisors_.data(); }

  // Moves to another band. Returns whether its rows differ in shape from the last one's.
  bool select(Span band) {
    const Axis& axis = call_.width;
    const Span reach = axis.reach(band);
    const bool inner =
        !axis.adaptive() && reach.begin > axis.kernel() && reach.end < axis.sources() - axis.kernel();
    const bool same = inner && inner_ && band.size() == targets.size();
    targets = band, sources = axis.real(reach), inner_ = inner;
    if (Op::kFindsIndices ? tiling_.across != Across::kStrips : Op::kMarks && !same) {
      fill(
          tags_.data() + kWidth, sources, [&](i64 position) { return tag_of<Op>(axis, position, 1); },
          tiling_.pitch);
    }
    if (same) return false;
    overhangs = tiling_.padded && reach.size() > sources.size();
    lead = tiling_.padded ? std::max<i64>(sources.begin - reach.begin, 0) * call_.channels : 0;
    if (divides_) {
      const auto divisor = [&](i64 o) { return Lane(call_.divisor ? 1 : axis.divisor(o)); };
      fill(divisors_.data(), band, divisor, band.size() * call_.channels + kWidth);
    }
    if (!tiling_.padded) list_windows();
    return true;
  }

  // `first` is the first real cell of the first row.
  template <class T>
  void reduce(const Lane* first, i64 pitch, i64 twin, Lane* ladder, const Sink<Op, T>& sink) const {
    const Rows<Op> rows{{first - lead, twin}, pitch};
    const WindowTable<Op> table{starts_.data(), starts_.data() + listed_, lanes_.data(), most_taps_};
    const Axis& axis = call_.width;
    switch (tiling_.across) {
      case Across::kShifted:
        return slide(rows, ladder, sink);
      case Across::kUnzipped:
        return axis.kernel() == 3 ? unzipped_taps<3>(rows, sink, 3)
                                  : unzipped_taps<0>(rows, sink, axis.kernel());
      case Across::kGrouped:
        return most_taps_ <= kSpan ? grouped_taps<true>(rows, sink, table)
                                   : grouped_taps<false>(rows, sink, table);
      case Across::kSpread:
        if constexpr (Op::kSums) {
          if (most_taps_ > 2) return spread_taps<0>(rows, sink, table, call_.channels);
          with_constant<2>(most_taps_, [&](auto k) { spread_taps<k>(rows, sink, table, call_.channels); });
        }
        return;
      case Across::kPacked:
        if constexpr (kPacks<Op>)
          packed_taps(rows, sink, table, call_.channels, axis.tap_step() * call_.channels);
        return;
      case Across::kStrips:
        return;  // They need no pass of their own along the width.
      case Across::kPixels:
        return pixel_taps(rows, sink, table, call_.channels, axis.tap_step() * call_.channels);
    }
  }

 private:
  i64 ladder_apart() const { return ladder_rows_ * tiling_.pitch + tiling_.margin; }

  // Writes value(position) to each channel of each position, and harmless ones up to `size`.
  template <class F>
  void fill(Lane* table, Span positions, F value, i64 size) const {
    const i64 channels = call_.channels;
    if (channels == 1) {
      for (i64 i = 0; i < positions.size(); ++i) table[i] = value(positions.begin + i);
    } else {
      for (i64 i = 0; i < positions.size(); ++i)
        std::fill_n(table + i * channels, channels, value(positions.begin + i));
    }
    std::fill(table + positions.size() * channels, table + size, Op::kNeutralTag);
  }

  void list_windows() {
    most_taps_ = 0;
    Window window{};
    for (i64 i = 0, target = targets.begin, copy = 0; i < round_up(targets.size() * copies_, kWidth);
         ++i, ++copy) {
      if (copy == copies_) copy = 0, ++target;
      if (copy == 0) window = target < targets.end ? call_.width.window(target) : Window{sources.begin, 0};
      const i64 start = std::clamp<i64>(window.start - sources.begin, 0, sources.size());
      const i64 lane = i % kWidth, vector = i - lane;
      starts_[i] = start * call_.channels, starts_[listed_ + i] = window.taps;
      most_taps_ = std::max(most_taps_, window.taps);
      if (tiling_.across == Across::kGrouped) {
        Int<Lane>* group = &lanes_[vector * kSpan + lane % kSpan * kWidth + lane / kSpan * kSpan];
        for (i64 place = 0; place < kSpan; ++place) group[place] = window.taps - place;
      } else if (tiling_.across == Across::kPacked) {
        std::fill_n(&lanes_[i * kSpan], kSpan, window.taps);
      } else if (tiling_.across == Across::kSpread) {
        lanes_[2 * vector + lane] = starts_[i] + copy - starts_[vector],
                            lanes_[2 * vector + kWidth + lane] = window.taps;
      }
    }
  }

  // With a ladder, a few rows at a time. Rows hold their padding, so a level is one flat fold over them all.
  template <class T>
  void slide(Rows<Op> rows, Lane* ladder, Sink<Op, T> sink) const {
    i64 shifts[5 * Ladder::kMostLevels];
    for (i64 left = sink.rows; left > 0; left -= sink.rows) {
      sink.rows = ladder_.level_count ? std::min(left, ladder_rows_) : left;
      Fold<Op> level;
      level.twin = rows.twin;
      const Lane* below = rows.lanes;
      for (i64 l = 0; l < ladder_.level_count; ++l, below = level.target) {
        const auto [radix, block] = ladder_.levels[l];
        level.from.tap = block, level.target = ladder + l * ladder_apart();
        level.width = round_up(sink.rows * rows.pitch - block * radix + block, kWidth);
        fold_chain(ScratchRows<Op>{below, rows.twin}, level, radix);
      }
      ladder_.place((intptr_t(ladder) - intptr_t(rows.lanes)) / i64(sizeof(Lane)), ladder_apart(), shifts);
      if (!kTuned<Op, T> || ladder_.taps > kMostTaps) {
        shifted_taps<0>(rows, sink, shifts, ladder_.taps);
      } else if constexpr (kTuned<Op, T>) {
        with_constant<kMostTaps>(ladder_.taps, [&](auto k) { shifted_taps<k>(rows, sink, shifts, k); });
      }
      if (left == sink.rows) break;
      rows.lanes += sink.rows * rows.pitch;
      sink.skip(sink.rows * sink.pitch);
      if (sink.row_divisors) sink.row_divisors += sink.rows;
    }
  }

  const Call& call_;
  const Tiling& tiling_;
  const bool divides_;
  const i64 copies_;  // of each window in the tables
  const i64 listed_;
  Scratch<int32_t> starts_;  // then as many lengths
  Scratch<Int<Lane>> lanes_;
  Scratch<Lane> tags_, divisors_;
  Ladder ladder_;
  i64 ladder_rows_ = 0, most_taps_ = 0;
  bool inner_ = false;
};
