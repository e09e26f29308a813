// How targets are cut into tiles, and where the sources of a tile lie once they are copied.
//
// The copy takes strides out: along each axis, neighbouring targets read neighbouring slots. Taps that
// share no sources, because of a stride or a wide dilation, get segments of their own.
#pragma once

#include <vector>

#include "correlation.hpp"
#include "simd/parallel.hpp"

namespace filters {

// Slot `slot + i` holds position `start + i * stride`, counted from the tile's first position.
struct Segment {
  i64 start, slot, size;
};

// The tile's target t reads this tap at slot `slot + t`.
struct Tap {
  i64 index, slot;
};

struct TiledAxis {
  Pieces tiles;
  i64 slots = 0;
  std::vector<Segment> segments;
  std::vector<Tap> taps;  // in the order of their slots

  TiledAxis() = default;
  [[gnu::noinline]] TiledAxis(const Axis& axis, Pieces tiles) : tiles(tiles) {
    const i64 common = std::gcd(axis.stride, axis.dilation);
    const i64 period = axis.stride / common, gap = axis.dilation / common;
    taps.reserve(axis.taps);
    for (i64 phase = 0; phase < std::min(period, axis.taps); ++phase) {
      for (i64 k = phase; k < axis.taps; k += period) {
        if (k == phase || gap > tiles.size) segments.push_back({k * axis.dilation, slots, 0});
        const i64 more = segments.back().size ? gap : tiles.size;
        segments.back().size += more, slots += more;
        taps.push_back({k, slots - tiles.size});
      }
    }
  }
  // How many more slots than targets.
  i64 halo() const { return slots - tiles.size; }
};

// The inner loop takes this many rows at once.
constexpr i64 kRows = 4;

// A tile's copy should fit the first-level cache if its halo allows, and must fit the second.
constexpr i64 kRowBytes = 8 * 1024, kSmallTileBytes = 24 * 1024, kLargeTileBytes = 384 * 1024;

inline std::array<TiledAxis, 3> cut_into_tiles(const Correlation& c, i64 element_bytes) {
  const auto& [depth, height, width] = c.axes;
  const auto reach = [](const Axis& axis) { return (axis.taps - 1) * axis.dilation / axis.stride; };
  const i64 pixel_bytes = c.pixel * element_bytes;
  i64 most[3];
  most[kWidth] = std::min(std::max({kRowBytes / pixel_bytes, 4 * reach(width), i64(1)}), width.targets);
  const i64 rows =
      kSmallTileBytes / round_up(most[kWidth] * pixel_bytes, VECTOR_BYTES) / width.stride / height.stride;
  most[kHeight] = std::min(std::max({rows, 6 * reach(height), kRows}), height.targets);
  most[kDepth] = std::min(std::max({rows / most[kHeight], 4 * reach(depth), i64(1)}), depth.targets);
  const i64 least[3] = {1, kRows, ceil_div(4 * VECTOR_BYTES, pixel_bytes)};
  while (true) {
    std::array<TiledAxis, 3> tiled;
    i64 bytes = c.inputs * pixel_bytes;
    int loosest = -1;  // the axis whose halo is the smallest part of it
    for (int a = kDepth; a <= kWidth; ++a) {
      tiled[a] = TiledAxis(c.axes[a], Pieces(c.axes[a].targets, most[a], a == kHeight ? kRows : 1));
      bytes *= tiled[a].slots;
      const auto waste = [&](int b) {
        return double(std::min(reach(c.axes[b]), most[b] * c.axes[b].taps)) / most[b];
      };
      if (most[a] > least[a] && (loosest < 0 || waste(a) < waste(loosest))) loosest = a;
    }
    if (bytes <= kLargeTileBytes || loosest < 0) return tiled;
    most[loosest] = std::max(most[loosest] * 2 / 3, least[loosest]);
  }
}

// Elements in memory, as [input][depth][height][width * pixel].
struct Pitches {
  i64 input, plane, row;
};

}  // namespace filters
