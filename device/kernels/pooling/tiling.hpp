// Cuts a pooling problem into tiles whose partial results stay in the first-level cache.
#pragma once

#include "fold.hpp"
#include "simd/parallel.hpp"

// Which kernel reduces along the width: one of across.hpp, or strips.hpp, which takes the height too.
enum class Across { kShifted, kUnzipped, kGrouped, kSpread, kPacked, kPixels, kStrips };

template <class Op>
constexpr bool kPacks = std::is_same_v<typename Op::Lane, float> && VECTOR_BYTES > 16;

// A slice is one depth of one output plane. A tile is some columns of some rows of one slice, or several
// whole slices.
struct Tiling {
  static constexpr i64 kTileBytes = 12 * 1024;
  static constexpr i64 kMostScratchBytes = 4 << 20;
  static constexpr i64 kMostSharingRows = 64;
  static constexpr i64 kStripCells = 4096;
  static constexpr i64 kLinesOfOneBand = 64;

  Across across;
  bool padded;       // whether rows in scratch memory have their padding written out
  bool shares_rows;  // whether tall, overlapping windows share their partial results
  bool has_depth;
  Pieces columns, rows, slices;
  i64 pitch;       // of a row in scratch memory, in lanes
  i64 margin;      // lanes that may be read before the first row and after the last
  i64 depth_rows;  // of one slice's result of the pass along the depth
  bool fits;       // whether the scratch memory stays within its bound

  template <class Op>
  static Tiling of(const Call& call, bool has_strips) {
    using Lane = typename Op::Lane;
    const Axis &height = call.height, &width = call.width;
    const i64 channels = call.channels, budget = kTileBytes / sizeof(Lane) / Op::kParts;
    Tiling t;
    t.across = has_strips && suits_strips(call) ? Across::kStrips : choose_across<Op>(call);
    t.padded = t.across == Across::kShifted || t.across == Across::kUnzipped || t.across == Across::kStrips;
    t.shares_rows = worth_sharing<Op>(call);
    t.has_depth = call.depth.sources() > 1 || !call.depth.is_identity();

    // Neighbouring tiles both read the cells that their windows share, so keep those few.
    const i64 overlap = width.most_reach(2) > width.most_reach(1) * 3 / 2 ? 0 : width.most_reach(1);
    const i64 most_columns = width.targets_within(std::max(2 * budget / channels, 8 * overlap));
    t.columns = Pieces(width.targets(), t.across == Across::kStrips ? width.targets() : most_columns,
                       width.period() * (channels == 1 ? Op::kWidth : 1));
    const i64 reach = width.most_reach(t.columns.size);
    const i64 cells = (t.padded ? reach : std::min(reach, width.sources())) * channels;
    t.pitch = round_up(cells, Op::kWidth);
    t.margin = t.pitch + 8 * Op::kWidth;

    // Rows that shrink a lot are cheap to keep but dear to make, so bound a tile's input and output as well.
    const i64 row_cost = std::max(t.pitch, t.columns.size * channels / 4);
    const i64 shrink = std::max<i64>(height.sources() / height.targets(), 1);
    i64 most_rows = budget / (row_cost * (t.has_depth ? shrink + 1 : ceil_div(shrink, 4)));
    if (t.across == Across::kStrips && !t.has_depth)
      most_rows = std::max<i64>(kStripCells / (t.pitch * shrink), 4);
    // Each band of rows repeats the pass along the depth for the rows that it shares with its neighbours.
    if (t.has_depth && height.most_taps() > shrink)
      most_rows = std::max<i64>(most_rows, 2 * height.most_taps());
    if (t.shares_rows) most_rows = std::max(most_rows, std::min(height.most_taps(), kMostSharingRows));
    t.rows = Pieces(height.targets(), most_rows);
    const bool whole_slices = t.columns.count == 1 && t.rows.count == 1;
    t.slices = Pieces(call.planes * call.depth.targets(), whole_slices ? most_rows / height.targets() : 1);

    t.depth_rows = t.has_depth ? std::min(height.most_reach(t.rows.size), height.sources()) : 0;
    const double lanes = double(t.pitch) * (t.slices.size * (t.rows.size + t.depth_rows) + 2);
    t.fits = lanes * sizeof(Lane) * Op::kParts <= kMostScratchBytes &&
             (t.across != Across::kGrouped || width.most_taps() < std::numeric_limits<Int<Lane>>::max() / 2);
    return t;
  }

  i64 tiles() const { return columns.count * slices.count * rows.count; }

  // Rows that are very long leave too few of them in the cache, and have little overhead to save.
  static bool suits_strips(const Call& call) {
    const Axis &height = call.height, &width = call.width;
    const bool square = height.kernel() == width.kernel() && height.stride() == width.stride() &&
                        height.extent() == height.kernel() && width.extent() == width.kernel();
    const bool halves = width.stride() == 2 && !width.transposed();
    return call.channels == 1 && square && width.kernel() == 3 && (halves || width.stride() == 1) &&
           width.sources() <= kStripCells / 4;
  }

 private:
  template <class Op>
  static Across choose_across(const Call& call) {
    const Axis& width = call.width;
    if (width.slides() && width.targets() > 1) return Across::kShifted;
    if (Op::kSums && width.spreads()) {
      const i64 pixels = ceil_div(Op::kWidth - 1, call.channels);  // that a vector holds after its first
      const i64 advance = width.adaptive() ? ceil_div(pixels * width.sources(), width.targets())
                                           : ceil_div(pixels, width.stride());
      if ((advance + 1) * call.channels <= Op::kWidth) return Across::kSpread;
    }
    if (kPacks<Op> && call.channels > 1 && call.channels <= kGroup<float>) return Across::kPacked;
    if (call.channels > 1 || width.tap_step() > 1) return Across::kPixels;
    const i64 kernel = width.transposed() ? 0 : width.kernel(), stride = width.stride();
    return stride == 2 && kernel >= 2 && kernel <= 8 ? Across::kUnzipped : Across::kGrouped;
  }

  // Sharing costs three passes a row whatever the window, and makes a sum one long chain of additions.
  template <class Op>
  static bool worth_sharing(const Call& call) {
    const Axis& height = call.height;
    const i64 taps = height.most_taps(), advance = ceil_div(height.sources(), height.targets());
    const i64 chain = std::min(taps, kMostSharingRows * advance), cells = taps * call.width.most_taps();
    const bool accurate = !Op::kSums || chain <= 64 || chain * chain <= 25 * cells;
    return !height.adaptive() && height.tap_step() == 1 && taps > 8 * advance && accurate;
  }
};
