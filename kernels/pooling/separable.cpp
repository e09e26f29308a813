// The general kernel: each tile is reduced along the depth, then the height, then the width.
#include "tile_source.hpp"
#include "window3x3.hpp"
#include "window_steps.hpp"

namespace pooling {

namespace {

constexpr i64 kLinesOfOneBand = 64;

// One thread's scratch memory and tables.
class Separable {
 public:
  Separable(const Call& call, const Tiling& tiling)
      : call_(call),
        tiling_(tiling),
        is_3x3_(tiling.kernel == Kernel::kWindow3x3),
        reducer_(call),
        width_pass_(call, tiling, reducer_),
        source_(call, tiling, width_pass_),
        whole_output_(call),
        slice_lanes_(tiling.rows.size * tiling.pitch),
        depth_lanes_(tiling.has_depth ? tiling.source_rows * tiling.pitch : 0),
        rows_at_(tiling.margin),
        ladder_at_(rows_at_ + tiling.slices.size * slice_lanes_ + tiling.margin),
        depth_at_(ladder_at_ + width_pass_.ladder_lanes()),
        running_at_(depth_at_ + tiling.slices.size * depth_lanes_ + kWindow3x3Reach),
        spare_at_(running_at_ +
                  (tiling.shares_rows ? (tiling.slices.size - 1) * slice_lanes_ + tiling.pitch : 0)),
        twin_(spare_at_ + spare_lanes()),
        lanes_(twin_ * call.parts(), call.lane_bytes),
        row_divisors_(call.has_divisors() ? tiling.slices.size * tiling.rows.size : 0, call.lane_bytes) {}

  // A line is the tiles that lie side by side. Tiles are numbered down one band of columns for some lines,
  // and then down the next: a band is set up seldom, and yet the output is finished a few pages at a time.
  void run(Span tiles) {
    const i64 rows = tiling_.rows.count, lines = tiling_.slices.count * rows, bands = tiling_.columns.count;
    const i64 most = bands == 1 ? lines : kLinesOfOneBand;
    const i64 last = tiles.end - 1;  // With one band, the tiles' outputs follow one another.
    if (bands == 1)
      end_row_ =
          (tiling_.slices[last / rows].end - 1) * call_.height.targets() + tiling_.rows[last % rows].end;
    for (i64 tile = tiles.begin; tile < tiles.end;) {
      const i64 first = tile / (most * bands) * most, count = std::min(most, lines - first);
      const i64 band = (tile - first * bands) / count, line = first + (tile - first * bands) % count;
      if (width_pass_.select(tiling_.columns[band]) && !is_3x3_) reducer_.clear(lanes_, twin_, depth_at_);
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
        call_.sums() && std::max(call_.depth.most_taps(), call_.height.most_taps()) > sum_block(0);
    return long_sums ? tiling_.slices.size * std::max(slice_lanes_, depth_lanes_) : 0;
  }

  void select_rows(Span band) {
    const Axis& axis = call_.height;
    const Span reach = axis.reach(band);
    const i64 border = call_.weighted() ? axis.kernel() : 0;  // where the weights differ
    const bool inner = !axis.adaptive() && axis.period() == 1 && reach.begin >= border &&
                       reach.end <= axis.sources() - border;
    const bool same = inner && inner_rows_ && band.size() == target_rows_.size();
    target_rows_ = band, inner_rows_ = inner;
    source_.select_rows(axis.real(reach), same);
    if (!same) divisors_known_ = false;
    if (same || is_3x3_) return;
    steps_.clear();
    (tiling_.shares_rows ? list_shared : list_windows)(axis, band, source_.rows.begin, steps_);
  }

  // Null if the tile is too large to copy, and so is read a few rows at a time.
  TileRows rows_of(Span slices, i64 reach) {
    if (tiling_.has_depth) return depth_pass(slices);
    if (slices.end <= call_.batch_end(slices.begin)) {
      const TileRows rows = source_.in_place(slices.begin, 0, slices.size(), call_.strides.plane, reach);
      if (rows.first.bytes) return rows;
    }
    return tiling_.copies_tiles ? source_.copy_planes(slices) : TileRows{};
  }

  void run_tile(Span slices) {
    const Output output = output_for(slices);
    const i64 height = target_rows_.size();
    if (is_3x3_) {
      const TileRows rows = rows_of(slices, kWindow3x3Reach);
      return pool_window3x3(
          call_,
          {rows.first, rows.has_indices ? twin_ : 0, slices.size(), rows.slice_step, rows.row_step, height,
           call_.height.reach(target_rows_).begin, source_.rows, width_pass_.lead, call_.width.sources()},
          output);
    }
    // Rows that need no work go to the width pass as they are, if they are spaced as its own would be.
    const bool ready =
        call_.height.is_identity() && !tiling_.has_depth && !call_.finds_indices() && !width_pass_.overhangs;
    const TileRows rows = rows_of(slices, ready ? tiling_.pitch + tiling_.margin : call_.lanes());
    if (ready && rows.first.bytes) {
      const i64 pitch = output.rows == 1 ? tiling_.pitch : height == 1 ? rows.slice_step : rows.row_step;
      if (pitch >= source_.row_lanes() && pitch <= tiling_.pitch &&
          (slices.size() == 1 || rows.slice_step == height * pitch))
        return width_pass_.reduce(rows.first, pitch, twin_, lanes_ + ladder_at_, output);
    }
    height_pass(rows, slices);
    width_pass_.reduce(lanes_ + rows_at_, tiling_.pitch, twin_, lanes_ + ladder_at_, output);
  }

  TileRows depth_pass(Span slices) {
    const Axis& axis = call_.depth;
    const i64 width = source_.row_lanes(), rows = source_.rows.size(), tap_step = axis.tap_step();
    const i64 pixels = call_.height.sources() * call_.width.sources();
    const bool flat = !tiling_.in_place || width == call_.strides.row;
    RowJob job{.rows = flat ? 1 : rows, .width = flat ? rows * width : width, .twin = twin_};
    job.to.row = tiling_.pitch, job.tag_steps.tap = tap_step * pixels;
    i64 plane = slices.begin / axis.targets(), depth = slices.begin % axis.targets();
    for (i64 slice = 0; slice < slices.size(); ++slice) {
      const Window window = axis.window(depth);
      const TileRows taps = source_.in_place(plane, window.start * call_.strides.depth, window.taps,
                                             tap_step * call_.strides.depth, call_.lanes());
      const auto copy = [&](i64 first, i64 most, RowJob& some) {
        const i64 start = window.start + first * tap_step;
        some.source = source_.copy(), some.from = {0, width, rows * width}, some.tag = start * pixels;
        return source_.copy_depths(plane, start, most);
      };
      const RowReducer::Loader loader(copy);
      job.source = taps.first, job.from = {0, taps.row_step, taps.slice_step},
      job.tag = window.start * pixels;
      job.target = lanes_ + depth_at_ + slice * depth_lanes_;
      reducer_.run(job, window.taps, lanes_ + spare_at_, taps.first.bytes ? nullptr : &loader);
      if (++depth == axis.targets()) depth = 0, ++plane;
    }
    return {lanes_ + depth_at_, flat ? width : tiling_.pitch, depth_lanes_, true};
  }

  void height_pass(const TileRows& rows, Span slices) {
    const i64 pitch = tiling_.pitch, tap_step = call_.height.tap_step(), columns = call_.width.sources();
    const LanePointer running = lanes_ + running_at_;
    const auto row_at = [&](i64 row) {
      return row >= 0 ? lanes_ + rows_at_ + row * pitch : row == WindowStep::kNone ? LanePointer{} : running;
    };
    RowJob job{.planes = slices.size(), .width = source_.row_lanes(), .twin = twin_};
    job.source_has_indices = rows.has_indices, job.column_tags = width_pass_.tags();
    for (const WindowStep& step : steps_) {
      job.rows = step.rows, job.target = row_at(step.target), job.carry = row_at(step.carry);
      job.to = {target_rows_.size() * pitch, step.period * pitch};
      job.tag = (source_.rows.begin + step.source) * columns;
      job.tag_steps = {0, step.advance * columns, tap_step * columns};
      if (step.source == WindowStep::kRunning) {
        reducer_.merge(running, job);
      } else if (rows.first.bytes) {
        job.source = rows.first + step.source * rows.row_step;
        job.from = {rows.slice_step, step.advance * rows.row_step, tap_step * rows.row_step};
        reducer_.run(job, step.taps, lanes_ + spare_at_);
      } else {
        copy_and_reduce(job, step, slices);
      }
    }
  }

  // A step of the height pass, one window at a time.
  void copy_and_reduce(const RowJob& all, const WindowStep& step, Span planes) {
    RowJob job = all;
    job.planes = job.rows = 1, job.from = {0, 0, job.width};
    for (i64 plane = planes.begin; plane < planes.end; ++plane) {
      for (i64 row = 0; row < step.rows; ++row) {
        const auto copy = [&](i64 first, i64 most, RowJob& some) {
          const i64 start =
              source_.rows.begin + step.source + row * step.advance + first * call_.height.tap_step();
          some.source = source_.copy(), some.tag = start * call_.width.sources();
          return source_.copy_rows(plane, start, most);
        };
        const RowReducer::Loader loader(copy);
        const i64 at = (plane - planes.begin) * all.to.plane + row * all.to.row;
        job.target = all.target + at;
        if (all.carry.bytes) job.carry = all.carry + at;
        reducer_.run(job, step.taps, lanes_ + spare_at_, &loader);
      }
    }
  }

  Output output_for(Span slices) {
    const i64 rows = target_rows_.size(), channels = call_.channels;
    Output output = whole_output_;
    output.pitch = call_.width.targets() * channels;
    const i64 first_row = slices.begin * call_.height.targets() + target_rows_.begin;
    output.skip(first_row * output.pitch + width_pass_.targets.begin * channels);
    output.rows = slices.size() * rows, output.width = width_pass_.targets.size() * channels;
    output.room = output.width == output.pitch ? (end_row_ - first_row) * output.pitch : 0;
    if (!call_.has_divisors()) return output;
    const bool known = !tiling_.has_depth && std::exchange(divisors_known_, true);
    for (i64 slice = 0; !known && slice < tiling_.slices.size; ++slice) {
      const i64 depth = call_.depth.divisor((slices.begin + slice) % call_.depth.targets());
      for (i64 row = 0; row < rows; ++row)
        row_divisors_.set_real(slice * rows + row, depth * call_.height.divisor(target_rows_.begin + row));
    }
    output.row_divisors = row_divisors_, output.column_divisors = width_pass_.divisors();
    return output;
  }

  const Call& call_;
  const Tiling& tiling_;
  const bool is_3x3_;
  const RowReducer reducer_;
  WidthPass width_pass_;
  TileSource source_;
  const Output whole_output_;
  // The regions of lanes_: a margin, the tile's rows, a margin, the ladder, the depth pass's result,
  // each slice's running row, and the spare of long sums.
  const i64 slice_lanes_, depth_lanes_, rows_at_, ladder_at_, depth_at_, running_at_, spare_at_, twin_;
  const LaneScratch lanes_, row_divisors_;
  std::vector<WindowStep> steps_;
  Span target_rows_{};
  i64 end_row_ = 0;  // of the output, where this thread's share ends
  bool inner_rows_ = false, divisors_known_ = false;
};

}  // namespace

void run_separable(const Call& call, Kernel kernel) {
  const Tiling tiling(call, kernel);
  parallel(call, tiling.tiles(), [&](Span tiles) { Separable(call, tiling).run(tiles); });
}

}  // namespace pooling
