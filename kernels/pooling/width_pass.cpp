#include "width_pass.hpp"

namespace pooling {

// Blocks may overlap in a maximum. A sum takes the elements that are left over from the lower levels.
void Ladder::build(i64 kernel, i64 tap_step, bool sums) {
  i64 block = 1;
  const auto add_tap = [&](i64 element) { taps[tap_count++] = {level_count, element * tap_step}; };
  while (ceil_div(kernel, block) > RowReducer::kMostTaps) {
    const i64 blocks = kernel / block;
    i64 radix = blocks <= 12 ? 3 : 4;
    for (i64 other = 3; sums && other <= RowReducer::kMostTaps; ++other) {
      if (blocks / other + blocks % other * 2 < blocks / radix + blocks % radix * 2) radix = other;
    }
    for (i64 i = 0; sums && i < blocks % radix; ++i) add_tap(kernel -= block);
    levels[level_count++] = {radix, block * tap_step};
    block *= radix;
  }
  for (i64 element = 0; element < kernel; element += block) add_tap(std::min(element, kernel - block));
}

WidthPass::WidthPass(const Call& call, const Tiling& tiling, const RowReducer& reducer)
    : call_(call),
      tiling_(tiling),
      reducer_(reducer),
      copies_(tiling.kernel == Kernel::kWidthUpsample ? call.channels : 1),
      listed_(tiling.padded ? 0 : round_up(tiling.columns.size * copies_, call.lanes())),
      starts_(2 * listed_),
      tags_(call.finds_indices() ? tiling.pitch : 0),
      table_(tiling.kernel == Kernel::kWidthPixels ? 0 : listed_ * 16 / call.lane_bytes, call.lane_bytes),
      weights_(call.weighted() ? tiling.pitch + call.lanes() : 0, call.lane_bytes),
      divisors_(call.has_divisors() ? tiling.columns.size * call.channels + call.lanes() : 0,
                call.lane_bytes) {
  if (tiling.kernel == Kernel::kWidthStride1) {
    ladder_.build(call.width.kernel(), call.width.tap_step() * call.channels, call.sums());
    ladder_rows_ = std::max<i64>(Tiling::kTileBytes / 3 / (tiling.pitch * call.lane_bytes * call.parts()), 1);
  }
  taps_ = tiling.kernel == Kernel::kWidthStride1 ? ladder_.tap_count : call.width.kernel();
}

bool WidthPass::select(Span band) {
  const Axis& axis = call_.width;
  const Span reach = axis.reach(band);
  const bool inner =
      !axis.adaptive() && reach.begin > axis.kernel() && reach.end < axis.sources() - axis.kernel();
  const bool same = inner && inner_ && band.size() == targets.size();
  targets = band, sources = axis.real(reach), inner_ = inner;
  if (call_.finds_indices() && tiling_.kernel != Kernel::kWindow3x3) {
    int32_t* tag = tags_.data();
    for (i64 column = sources.begin; column < sources.end; ++column)
      tag = std::fill_n(tag, call_.channels, column);
    std::fill(tag, tags_.data() + tiling_.pitch, 0);
  }
  if (same) return false;
  overhangs = tiling_.padded && reach.size() > sources.size();
  lead = tiling_.padded ? std::max<i64>(sources.begin - reach.begin, 0) * call_.channels : 0;
  if (call_.weighted()) fill_divisors(weights_, sources, true);
  if (call_.has_divisors()) fill_divisors(divisors_, band, false);
  if (!tiling_.padded)
    call_.lane_bytes == 2   ? list_windows<int16_t>()
    : call_.lane_bytes == 4 ? list_windows<int32_t>()
                            : list_windows<int64_t>();
  kernel_ = width_kernel(call_, tiling_.kernel, taps_);
  return true;
}

// Once for each channel, and then a vector of ones.
void WidthPass::fill_divisors(LanePointer table, Span outputs, bool reciprocals) const {
  i64 at = 0;
  for (i64 o = outputs.begin; o < outputs.end; ++o) {
    const double divisor = call_.width.divisor(o), value = reciprocals ? 1 / divisor : divisor;
    for (i64 c = 0; c < call_.channels; ++c) table.set_real(at++, value);
  }
  for (i64 i = 0; i < call_.lanes(); ++i) table.set_real(at++, 1);
}

// I is the integer as wide as a lane.
template <class I>
void WidthPass::list_windows() {
  constexpr i64 kWidth = kLanes<I>, kSpan = kGroup<I>;
  using Group = Vec<I, kSpan>;
  const Axis axis = call_.width;
  const Span band = targets, read = sources;
  const Kernel kernel = tiling_.kernel;
  const i64 copies = copies_, channels = call_.channels, count = round_up(band.size() * copies, kWidth);
  const auto places = with_indices<kSpan>([](auto... j) { return Group{I(j)...}; });
  int32_t *const starts = starts_.data(), *const lengths = starts + listed_;
  I* const table = table_.as<I>();
  i64 most_taps = 0;
  Window window{};
  for (i64 i = 0, target = band.begin, copy = 0; i < count; ++i, ++copy) {
    if (copy == copies) copy = 0, ++target;
    if (copy == 0) window = target < band.end ? axis.window(target) : Window{read.begin, 0};
    const i64 lane = i & (kWidth - 1), vector = i - lane, place = lane & (kSpan - 1);
    starts[i] = std::clamp<i64>(window.start - read.begin, 0, read.size()) * channels,
    lengths[i] = window.taps;
    most_taps = std::max(most_taps, window.taps);
    if (kernel == Kernel::kWidthWindows) {
      store(table + vector * kSpan + place * kWidth + lane - place, I(window.taps) - places);
    } else if (kernel == Kernel::kWidthFewChannels) {
      store(table + i * kSpan, I(window.taps) + Group{});
    } else if (kernel == Kernel::kWidthUpsample) {
      table[2 * vector + lane] = starts[i] + copy - starts[vector],
                         table[2 * vector + kWidth + lane] = window.taps;
    }
  }
  taps_ = most_taps;
}

void WidthPass::reduce(LanePointer first, i64 pitch, i64 twin, LanePointer ladder,
                       const Output& output) const {
  const WidthJob job{.rows = first + -lead,
                     .pitch = pitch,
                     .twin = twin,
                     .taps = taps_,
                     .channels = call_.channels,
                     .stride = call_.width.stride(),
                     .tap_step = call_.width.tap_step() * call_.channels,
                     .starts = starts_.data(),
                     .lengths = starts_.data() + listed_,
                     .table = table_};
  tiling_.kernel == Kernel::kWidthStride1 ? slide(job, ladder, output) : kernel_(job, output);
}

// With a ladder, a few rows at a time. Rows hold their padding, so a level is one flat pass over them all.
void WidthPass::slide(WidthJob job, LanePointer ladder, Output output) const {
  i64 shifts[Ladder::kMostTaps];
  job.shifts = shifts;
  for (i64 left = output.rows;; left -= output.rows) {
    output.rows = ladder_.level_count ? std::min(left, ladder_rows_) : left;
    RowJob level{.target = job.rows, .twin = job.twin, .source_has_indices = true};
    for (i64 l = 0; l < ladder_.level_count; ++l) {
      const auto [radix, block] = ladder_.levels[l];
      level.from.tap = block, level.source = level.target, level.target = ladder + l * ladder_apart();
      level.width = round_up(output.rows * job.pitch - block * radix + block, call_.lanes());
      reducer_.run(level, radix, {});
    }
    for (i64 t = 0; t < ladder_.tap_count; ++t) {
      const auto [l, shift] = ladder_.taps[t];
      shifts[t] = shift + (l ? ladder - job.rows + (l - 1) * ladder_apart() : 0);
    }
    kernel_(job, output);
    if (left == output.rows) return;
    job.rows = job.rows + output.rows * job.pitch;
    output.skip(output.rows * output.pitch);
    if (output.row_divisors.bytes) output.row_divisors = output.row_divisors + output.rows;
  }
}

}  // namespace pooling
