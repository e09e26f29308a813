// The general kernel: each tile is reduced along the depth, then the height, then the width.
#pragma once

#include "columns.hpp"
#include "down.hpp"

// One thread's scratch memory and tables.
template <class Op, class T>
class Separable {
  using Lane = typename Op::Lane;

 public:
  bool saw_nan = false;

  Separable(const Call& call, const Tiling& tiling)
      : call_(call),
        tiling_(tiling),
        divides_(Sink<Op, T>::divides(call)),
        columns_(call, tiling, divides_),
        slice_lanes_(tiling.rows.size * tiling.pitch),
        depth_lanes_(tiling.depth_rows * tiling.pitch),
        rows_at_(tiling.margin),
        ladder_at_(rows_at_ + tiling.slices.size * slice_lanes_ + tiling.margin),
        depth_at_(ladder_at_ + columns_.ladder_lanes()),
        running_at_(depth_at_ + tiling.slices.size * depth_lanes_ + kStripReach),
        spare_at_(running_at_ +
                  (tiling.shares_rows ? (tiling.slices.size - 1) * slice_lanes_ + tiling.pitch : 0)),
        twin_(spare_at_ + spare_lanes()),
        lanes_(twin_ * Op::kParts),
        row_tags_(Op::kMarks ? std::min(call.height.most_reach(tiling.rows.size), call.height.sources()) : 0),
        depth_tags_(Op::kMarks ? call.depth.most_taps() : 0),
        row_divisors_(divides_ ? tiling.slices.size * tiling.rows.size : 0) {
    if (divides_)
      std::fill_n(row_divisors_.data(), tiling.slices.size * tiling.rows.size, Lane(call.divisor));
  }

  // A line is the tiles that lie side by side. Tiles are numbered down one band of columns for some lines,
  // and then down the next: a band is set up seldom, and yet the output is finished a few pages at a time.
  void run(Span tiles) {
    const i64 rows = tiling_.rows.count, lines = tiling_.slices.count * rows, bands = tiling_.columns.count;
    const i64 most = bands == 1 ? lines : Tiling::kLinesOfOneBand;
    for (i64 tile = tiles.begin; tile < tiles.end;) {
      const i64 first = tile / (most * bands) * most, count = std::min(most, lines - first);
      const i64 band = (tile - first * bands) / count, line = first + (tile - first * bands) % count;
      const bool changed = columns_.select(tiling_.columns[band]);
      if (changed && tiling_.across != Across::kStrips) clear<Op>(lanes_.data(), twin_, depth_at_);
      const i64 stop = std::min(tile + first + count - line, tiles.end);
      for (i64 slice = line / rows, row = line % rows; tile < stop; ++tile) {
        if (tile == tiles.begin || rows > 1) select_rows(tiling_.rows[row]);
        run_tile(tiling_.slices[slice]);
        if (++row == rows) row = 0, ++slice;
      }
    }
  }

 private:
  i64 spare_lanes() const {
    const bool long_sums =
        Op::kSums && std::max(call_.depth.most_taps(), call_.height.most_taps()) > sum_block(0);
    return long_sums ? tiling_.slices.size * std::max(slice_lanes_, depth_lanes_) : 0;
  }

  void select_rows(Span band) {
    const Axis& axis = call_.height;
    const Span reach = axis.reach(band);
    const bool inner =
        !axis.adaptive() && axis.period() == 1 && reach.begin >= 0 && reach.end <= axis.sources();
    const bool same = inner && inner_rows_ && band.size() == target_rows_.size();
    target_rows_ = band, source_rows_ = axis.real(reach), inner_rows_ = inner;
    if (!same) divisors_known_ = false;
    const bool in_strips = tiling_.across == Across::kStrips;
    if (in_strips && Op::kFindsIndices) return;  // They count their own indices.
    for (i64 i = 0; Op::kMarks && i < source_rows_.size(); ++i) {
      row_tags_[i] = tag_of<Op>(axis, source_rows_.begin + i, call_.width.sources());
    }
    if (same || in_strips) return;
    steps_.clear();
    (tiling_.shares_rows ? list_shared : list_windows)(axis, band, source_rows_.begin, steps_);
  }

  void run_tile(Span slices) {
    const i64 row_cells = call_.width.sources() * call_.channels,
              slice_cells = call_.height.sources() * row_cells;
    const T* const input = static_cast<const T*>(call_.source);
    const i64 corner = source_rows_.begin * row_cells + columns_.sources.begin * call_.channels;
    const TensorRows<Op, T> source{input + corner, input + call_.source_cells()};
    const Sink<Op, T> sink = sink_for(slices);
    const bool in_strips = tiling_.across == Across::kStrips;
    if (tiling_.has_depth) {
      const i64 pitch = reduce_depth(source, slices, row_cells, slice_cells);
      const ScratchRows<Op> rows{&lanes_[depth_at_], twin_};
      if (in_strips) return run_strips(rows, sink, slices.size(), pitch, depth_lanes_);
      reduce_height(rows, slices.size(), pitch, depth_lanes_);
    } else {
      const TensorRows<Op, T> rows = source + slices.begin * slice_cells;
      const i64 cells = (slices.size() - 1) * slice_cells + source_rows_.size() * row_cells;
      if (in_strips)
        return run_strips(with_margins(rows, cells), sink, slices.size(), row_cells, slice_cells);
      if constexpr (std::is_same_v<T, Lane> && !Op::kMarks) {  // Rows that need no work are read in place.
        const bool evenly_spaced = tiling_.columns.count == 1 && row_cells <= tiling_.pitch;
        const i64 reach = sink.rows == 1 ? tiling_.pitch : cells;
        if (call_.height.is_identity() && !columns_.overhangs && (evenly_spaced || sink.rows == 1) &&
            rows.end - rows.cells >= reach + tiling_.margin) {
          return columns_.reduce(rows.cells, sink.rows == 1 ? tiling_.pitch : row_cells, twin_,
                                 &lanes_[ladder_at_], sink);
        }
      }
      reduce_height(rows, slices.size(), row_cells, slice_cells);
    }
    columns_.reduce(&lanes_[rows_at_], tiling_.pitch, twin_, &lanes_[ladder_at_], sink);
  }

  // Strips read a little past their rows, so a tile at either end of the tensor is copied first.
  TensorRows<Op, T> with_margins(TensorRows<Op, T> rows, i64 cells) {
    const i64 before = rows.cells - static_cast<const T*>(call_.source),
              after = rows.end - rows.cells - cells;
    if ((before > 0 || !columns_.lead) && after >= kStripReach) return rows;
    copy_.resize(cells + 2 * kStripReach);
    std::copy_n(rows.cells, cells, &copy_[kStripReach]);
    return {&copy_[kStripReach], copy_.data() + copy_.size()};
  }

  template <class Source>
  void run_strips(Source source, const Sink<Op, T>& sink, i64 slices, i64 row_step, i64 slice_step) {
    if constexpr (kTuned<Op, T>) {
      const Axis& width = call_.width;
      const StripTile<Lane> tile{slices,
                                 slice_step,
                                 row_step,
                                 target_rows_.size(),
                                 call_.height.reach(target_rows_).begin,
                                 source_rows_,
                                 columns_.lead,
                                 width.sources(),
                                 row_tags_.data(),
                                 columns_.tags()};
      if (width.stride() == 1) return strips<3, 1>(source, sink, tile);
      if constexpr (!(Op::kSums && Op::kMarks)) strips<3, 2>(source, sink, tile);
    }
  }

  // Returns the pitch of the rows that it leaves.
  i64 reduce_depth(TensorRows<Op, T> source, Span slices, i64 row_cells, i64 slice_cells) {
    const Axis& axis = call_.depth;
    const i64 cells = columns_.sources.size() * call_.channels;
    const bool flat = cells == row_cells;
    Fold<Op> f;
    f.rows = flat ? 1 : source_rows_.size(), f.width = flat ? source_rows_.size() * cells : cells;
    f.from = {0, row_cells, axis.tap_step() * slice_cells}, f.to.row = tiling_.pitch, f.twin = twin_;
    if constexpr (Op::kMarks) f.tags = depth_tags_.data(), f.tag.tap = 1;
    i64 plane = slices.begin / axis.targets(), depth = slices.begin % axis.targets();
    for (i64 slice = 0; slice < slices.size(); ++slice) {
      const Window window = axis.window(depth);
      for (i64 t = 0; Op::kMarks && t < window.taps; ++t) {
        depth_tags_[t] = tag_of<Op>(axis, window.start + t * axis.tap_step(), slice_cells / call_.channels);
      }
      f.target = &lanes_[depth_at_ + slice * depth_lanes_];
      const i64 start = window.taps ? (plane * axis.sources() + window.start) * slice_cells : 0;
      fold(source + start, f, window.taps, &lanes_[spare_at_]);
      if (++depth == axis.targets()) depth = 0, ++plane;
    }
    return flat ? cells : tiling_.pitch;
  }

  template <class Source>
  void reduce_height(Source source, i64 slices, i64 row_cells, i64 slice_cells) {
    const i64 pitch = tiling_.pitch, tap_step = call_.height.tap_step();
    Lane* const first = &lanes_[rows_at_];
    Lane* const running = &lanes_[running_at_];
    const auto row_at = [&](i64 row) {
      return row >= 0 ? first + row * pitch : row == DownStep::kNone ? nullptr : running;
    };
    Fold<Op> f;
    f.planes = slices, f.width = columns_.sources.size() * call_.channels;
    f.twin = twin_, f.column_tags = columns_.tags();
    for (const DownStep& step : steps_) {
      f.rows = step.rows, f.target = row_at(step.target), f.carry = row_at(step.carry);
      f.from = {slice_cells, step.advance * row_cells, tap_step * row_cells};
      f.to = {target_rows_.size() * pitch, step.period * pitch};
      if (step.source == DownStep::kRunning) {
        merge(running, f);
        continue;
      }
      if constexpr (Op::kMarks) f.tags = &row_tags_[step.source], f.tag = {0, step.advance, tap_step};
      fold(source + step.source * row_cells, f, step.taps, &lanes_[spare_at_]);
    }
  }

  Sink<Op, T> sink_for(Span slices) {
    const i64 rows = target_rows_.size(), channels = call_.channels;
    Sink<Op, T> sink(call_, &saw_nan);
    sink.pitch = call_.width.targets() * channels;
    sink.skip((slices.begin * call_.height.targets() + target_rows_.begin) * sink.pitch +
              columns_.targets.begin * channels);
    sink.rows = slices.size() * rows, sink.width = columns_.targets.size() * channels;
    sink.room = sink.width == sink.pitch ? sink.rows * sink.pitch : 0;
    if (divides_) {
      if (!call_.divisor && (tiling_.has_depth || !std::exchange(divisors_known_, true)))
        list_divisors(slices);
      sink.row_divisors = row_divisors_.data(), sink.column_divisors = columns_.divisors();
    }
    return sink;
  }

  void list_divisors(Span slices) {
    const i64 rows = target_rows_.size();
    for (i64 slice = 0; slice < tiling_.slices.size; ++slice) {
      const i64 depth =
          tiling_.has_depth ? call_.depth.divisor((slices.begin + slice) % call_.depth.targets()) : 1;
      for (i64 row = 0; row < rows; ++row) {
        row_divisors_[slice * rows + row] = Lane(depth * call_.height.divisor(target_rows_.begin + row));
      }
    }
  }

  const Call& call_;
  const Tiling& tiling_;
  const bool divides_;
  Columns<Op> columns_;
  // The regions of lanes_: a margin, the tile's rows, a margin, the ladder, the depth pass's result,
  // each slice's running row, and the spare of long sums.
  const i64 slice_lanes_, depth_lanes_, rows_at_, ladder_at_, depth_at_, running_at_, spare_at_, twin_;
  Scratch<Lane> lanes_, row_tags_, depth_tags_, row_divisors_;
  std::vector<DownStep> steps_;
  std::vector<T> copy_;
  Span target_rows_{}, source_rows_{};
  bool inner_rows_ = false, divisors_known_ = false;
};
