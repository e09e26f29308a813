#include "tile_source.hpp"

namespace pooling {

TileSource::TileSource(const Call& call, const Tiling& tiling, const WidthPass& width_pass)
    : call_(call),
      tiling_(tiling),
      width_pass_(width_pass),
      reader_(call, call.lane_bytes),
      copy_(tiling.copied_lanes + tiling.pitch + 2 * tiling.margin, call.lane_bytes),
      row_weights_(call.weighted() ? tiling.source_rows : 0, call.lane_bytes) {}

void TileSource::select_rows(Span band, bool same) {
  rows = band;
  for (i64 i = 0; call_.weighted() && !same && i < rows.size(); ++i)
    row_weights_.set_real(i, 1.0 / call_.height.divisor(rows.begin + i));
}

TileRows TileSource::in_place(i64 plane, i64 offset, i64 slices, i64 slice_step, i64 reach) const {
  const i64 start = call_.plane_start(plane) + offset + corner(rows.begin);
  const i64 end = start + (slices - 1) * slice_step + (rows.size() - 1) * call_.strides.row + row_lanes();
  const bool reads_lead = tiling_.kernel == Kernel::kWindow3x3 && !tiling_.has_depth;
  if (!tiling_.in_place || (reads_lead && start < call_.lanes()) || end + reach > call_.source_extent)
    return {};
  return {reader_.in_place(start), call_.strides.row, slice_step};
}

LanePointer TileSource::read(i64 plane, i64 depth, i64 first_row, i64 count, i64 step, LanePointer to) const {
  const i64 start = call_.plane_start(plane) + depth * call_.strides.depth + corner(first_row);
  const InputReader::Extent some_rows{count, step * call_.strides.row};
  if (!call_.weighted())
    return reader_.read(start,
                        {some_rows,
                         {width_pass_.sources.size(), call_.strides.pixel},
                         {call_.channels, call_.strides.channel}},
                        to);
  const InputReader::Weights weights{tiling_.has_depth ? 1.0 / call_.depth.divisor(depth) : 1,
                                     row_weights_ + (first_row - rows.begin), width_pass_.weights()};
  return reader_.read_weighted(start, some_rows, row_lanes(), weights, to);
}

TileRows TileSource::copy_planes(Span planes) const {
  LanePointer to = copy();
  if (call_.weighted()) {
    for (i64 plane = planes.begin; plane < planes.end; ++plane)
      to = read(plane, 0, rows.begin, rows.size(), 1, to);
  } else {
    const InputReader::Extent columns{width_pass_.sources.size(), call_.strides.pixel};
    reader_.read_planes(
        planes, corner(rows.begin),
        {{{1, 0}, {rows.size(), call_.strides.row}, columns, {call_.channels, call_.strides.channel}}}, to);
  }
  return {copy(), row_lanes(), rows.size() * row_lanes()};
}

i64 TileSource::copy_depths(i64 plane, i64 first, i64 most) const {
  const i64 count =
      std::min(most, quotient(tiling_.copied_lanes, std::max<i64>(rows.size() * row_lanes(), 1)));
  LanePointer to = copy();
  for (i64 i = 0; i < count; ++i)
    to = read(plane, first + i * call_.depth.tap_step(), rows.begin, rows.size(), 1, to);
  return count;
}

i64 TileSource::copy_rows(i64 plane, i64 first, i64 most) const {
  const i64 count = std::min(most, quotient(tiling_.copied_lanes, std::max<i64>(row_lanes(), 1)));
  read(plane, 0, first, count, call_.height.tap_step(), copy());
  return count;
}

}  // namespace pooling
