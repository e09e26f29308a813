#include "tiling.hpp"

#include "window_steps.hpp"

namespace pooling {

namespace {

constexpr i64 kMostScratchBytes = 4 << 20, kMostCopiedBytes = 96 * 1024, kWindow3x3Lanes = 4096;

// Sharing costs three passes a row whatever the window, and makes a sum one long chain of additions.
bool worth_sharing(const Call& call) {
  const Axis& height = call.height;
  const i64 taps = height.most_taps(), advance = ceil_div(height.sources(), height.targets());
  const i64 chain = std::min(taps, kMostSharingRows * advance), elements = taps * call.width.most_taps();
  const bool accurate = !call.sums() || chain <= 64 || chain * chain <= 25 * elements;
  return !height.adaptive() && height.tap_step() == 1 && taps > 8 * advance && accurate;
}

}  // namespace

Tiling::Tiling(const Call& call, Kernel kernel)
    : kernel(kernel),
      padded(kernel == Kernel::kWindow3x3 || kernel == Kernel::kWidthStride1 ||
             kernel == Kernel::kWidthStride2 || kernel == Kernel::kWidthDilated),
      shares_rows(worth_sharing(call)),
      has_depth(call.depth.sources() > 1 || !call.depth.is_identity()),
      in_place(element_bytes(call.dtype) == call.lane_bytes && call.lane_bytes > 2 && !call.weighted() &&
               call.has_dense_rows()) {
  const Axis &height = call.height, &width = call.width;
  const i64 channels = call.channels, lanes = call.lanes(),
            budget = kTileBytes / call.lane_bytes / call.parts();
  const bool is_3x3 = kernel == Kernel::kWindow3x3;

  // Neighbouring tiles both read the elements that their windows share, so keep those few.
  const i64 overlap = width.most_reach(2) > width.most_reach(1) * 3 / 2 ? 0 : width.most_reach(1);
  // The first, the second and the last band each fill their tables, which must stay a small share of the
  // work.
  const i64 reads = padded || width.adaptive()
                        ? 2 * budget
                        : std::clamp(call.source_elements() / 64, budget / 4, 2 * budget);
  const i64 most_columns = width.targets_within(std::max(reads / channels, 8 * overlap));
  columns = Pieces(width.targets(), is_3x3 ? width.targets() : most_columns,
                   width.period() * (channels == 1 ? lanes : 1));
  const i64 reach = width.most_reach(columns.size);
  pitch = round_up((padded ? reach : std::min(reach, width.sources())) * channels, lanes);
  margin = pitch + (8 + (kernel == Kernel::kWidthDilated ? width.stride() : 0)) * lanes;

  // Rows that shrink a lot are cheap to keep but dear to make, so bound a tile's input and output as well.
  const i64 row_cost = std::max(pitch, columns.size * channels / 4);
  const i64 shrink = std::max<i64>(height.sources() / height.targets(), 1);
  i64 most_rows = budget / (row_cost * (has_depth ? shrink + 1 : in_place ? ceil_div(shrink, 4) : shrink));
  if (is_3x3 && !has_depth) most_rows = std::max<i64>(kWindow3x3Lanes / (pitch * shrink), 4);
  // Each band of rows repeats the copy, or the pass along the depth, for rows that it shares with its
  // neighbours.
  if ((has_depth || !in_place) && height.most_taps() > shrink)
    most_rows = std::max(most_rows, std::min(2 * height.most_taps(), has_depth ? height.targets() : 16));
  if (shares_rows) most_rows = std::max(most_rows, std::min(height.most_taps(), kMostSharingRows));
  rows = Pieces(height.targets(), most_rows);
  const bool whole_slices = columns.count == 1 && rows.count == 1;
  slices = Pieces(call.planes * call.depth.targets(), whole_slices ? most_rows / height.targets() : 1);
  source_rows = std::min(height.most_reach(rows.size), height.sources());

  const double scratch = double(pitch) * (slices.size * (rows.size + (has_depth ? source_rows : 0)) + 2);
  const i64 longest_window =
      (i64{1} << std::min<i64>(8 * call.lane_bytes - 2, 30)) - 1;  // that a lane can count
  fits = scratch * call.lane_bytes * call.parts() <= kMostScratchBytes &&
         (kernel != Kernel::kWidthWindows || width.most_taps() < longest_window);
  if (!fits) return;

  const i64 tile = slices.size * source_rows * pitch;
  const bool skips_rows = height.most_taps() * rows.size * 2 <= source_rows && pitch >= 8 * lanes;
  copies_tiles = !has_depth && (is_3x3 || (tile * call.lane_bytes <= kMostCopiedBytes && !skips_rows));
  copied_lanes = copies_tiles ? tile : std::max(has_depth ? source_rows * pitch : pitch, budget);
}

}  // namespace pooling
