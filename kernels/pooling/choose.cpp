// Which kernel takes a call.
#include "kernels.hpp"
#include "tiling.hpp"

namespace pooling {

namespace {

// How many windows hold an element, on average.
double overlap(const Call& call) {
  return double(call.most_taps()) * call.target_pixels() / call.source_pixels();
}

// One pass reads an element once for each window that holds it. For a plain maximum of floats that pays only
// while windows overlap little: the taps of sums and of bytes are cheaper, and with indices a second pass is
// dearer.
bool suits_nhwc_small(const Call& call) {
  const bool cheap = call.sums() || call.finds_indices() || call.has_bytes();
  const bool weighs_each_pixel = call.weighted() && call.width.adaptive() && call.channels < 8 * call.lanes();
  return takes_nhwc_small(call) && !weighs_each_pixel &&
         (call.most_taps() <= 9 ? cheap || overlap(call) <= 4 : call.most_taps() <= 32 && overlap(call) <= 1);
}

// It reads each window whole. Tiles share the work on rows, which pays unless those are long.
bool suits_long_windows(const Call& call) {
  if (!takes_long_windows(call)) return false;
  if (call.most_taps() == call.width.most_taps()) return !call.width.slides() || call.width.targets() < 4;
  return overlap(call) <= 2 && call.width.most_taps() >= 16 * call.lanes();
}

// Tiles are read whole, and a tile of many channels holds few pixels.
bool suits_nhwc_large(const Call& call) {
  if (call.backward || call.channels < call.lanes()) return false;
  const i64 vectors = call.most_taps() * (call.channels / call.lanes());
  return vectors >= 64 &&
         overlap(call) <= (call.channels >= 16 * call.lanes() || vectors >= 1024 ? 2.5 : 0.5);
}

// Moving planes into lanes and back costs about as much as a 3x3 window, which has a kernel of its own.
// Channels_last has full lanes anyway, and gains only where windows overlap a lot.
bool suits_planes_in_lanes(const Call& call) {
  if (!takes_planes_in_lanes(call)) return false;
  const bool one_row = call.height.sources() == 1 && call.height.targets() == 1;
  if (call.channels > 1) return !one_row && (call.backward ? call.most_taps() : overlap(call)) > 48;
  if (one_row && call.width.sources() > 8 * kFloats) return false;
  const i64 narrowest = std::min(call.width.sources(), call.width.targets());
  return call.planes >= kFloats && narrowest <= (one_row ? kFloats / 2 : 5 * kFloats / 2) &&
         (narrowest <= kFloats / 4 || !takes_window3x3(call));
}

Kernel choose_tiled_kernel(const Call& call) {
  const Axis& width = call.width;
  if (takes_window3x3(call)) return Kernel::kWindow3x3;
  if (width.slides() && width.targets() > 1) return Kernel::kWidthStride1;
  if (call.sums() && width.spreads()) {
    const i64 pixels = ceil_div(call.lanes() - 1, call.channels);  // that a vector holds after its first
    const i64 advance = width.adaptive() ? ceil_div(pixels * width.sources(), width.targets())
                                         : ceil_div(pixels, width.stride());
    if ((advance + 1) * call.channels <= call.lanes()) return Kernel::kWidthUpsample;
  }
  if (call.channels > 1) {
    const bool few = kSpecialKernels && call.lane_bytes == 4 && call.channels <= kGroup<float>;
    return few ? Kernel::kWidthFewChannels : Kernel::kWidthPixels;
  }
  if (!call.backward && width.stride() == 2 && width.kernel() >= 2 && width.kernel() <= 8)
    return Kernel::kWidthStride2;
  if (width.tap_step() == 1) return Kernel::kWidthWindows;
  return width.stride() <= call.lanes() ? Kernel::kWidthDilated : Kernel::kWidthPixels;
}

Kernel choose_max_backward(const Call& call) {
  if (takes_nonoverlapping(call)) return Kernel::kNonoverlappingBackward;
  if (takes_gather_rows(call) && call.planes * call.depth.targets() * call.height.targets() >= 64)
    return Kernel::kGatherRows;
  if (takes_scatter_runs(call) && call.width.most_taps() >= 3) return Kernel::kScatterRuns;
  return call.channels >= call.lanes() && call.most_taps() <= 27 && !is_sparse(call) ? Kernel::kNhwcGather
                                                                                     : Kernel::kScatter;
}

}  // namespace

Kernel choose_kernel(const Call& call) {
  if (call.is_max && call.backward) return choose_max_backward(call);
  const bool unchanged = call.depth.is_identity() && call.height.is_identity() && call.width.is_identity();
  if (unchanged && call.dense && !call.index_bytes && call.divisor == 1 && (call.is_max || !flush_mode()))
    return Kernel::kCopy;
  if (call.is_whole()) {
    if (call.backward && call.channels == 1) return Kernel::kBroadcast;
    if (!call.backward && call.channels > 1) return Kernel::kNhwcLarge;
    if (takes_global(call)) return Kernel::kGlobal;
  }
  if (takes_nonoverlapping(call))
    return call.backward ? Kernel::kNonoverlappingBackward : Kernel::kNonoverlapping;
  if (suits_long_windows(call)) return Kernel::kLongWindows;
  if (suits_nhwc_small(call)) return Kernel::kNhwcSmall;
  if (suits_nhwc_large(call)) return Kernel::kNhwcLarge;
  if (takes_sliding(call) && call.width.targets() >= (suits_planes_in_lanes(call) ? 36 : 16))
    return Kernel::kSliding;
  if (suits_planes_in_lanes(call)) return Kernel::kPlanesInLanes;
  const Kernel tiled = choose_tiled_kernel(call);
  if (Tiling(call, tiled).fits) return tiled;
  return call.channels > 1 && !call.weighted() ? Kernel::kNhwcLarge : Kernel::kScalar;
}

}  // namespace pooling
