// Channels_last with large windows, global ones included. Each pixel is a row of channels, and a window's
// rows are combined as they stream by.
#include "input_reader.hpp"
#include "reduce_rows.hpp"
#include "width_kernels.hpp"

namespace pooling {

namespace {

// Where windows are too few to share out, each is cut into segments, up to about kLeastTasks in all.
constexpr i64 kLeastSegmentVectors = 4096;
constexpr i64 kBandBytes = 4096, kCopiedBytes = 16 * 1024, kWideLanes = 256;

// One window's taps, as lines of evenly spaced pixels.
struct Taps {
  struct Step {
    i64 count, elements, pixels;
  } steps[3];  // the innermost first
  i64 start, pixel = 0;

  Taps(const Call& call, i64 output) {
    const Axis* const axes[] = {&call.width, &call.height, &call.depth};
    const i64 strides[] = {call.strides.pixel, call.strides.row, call.strides.depth};
    i64 pixels = 1, offset = 0;
    for (int a = 0, line = 0; a < 3; pixels *= axes[a++]->sources()) {
      const i64 outer = quotient(output, axes[a]->targets()), position = output - outer * axes[a]->targets();
      const Window window = axes[a]->window(position);
      if (call.has_divisors()) divisor *= axes[a]->divisor(position);
      output = outer, offset += window.start * strides[a], pixel += window.start * pixels;
      steps[a] = {window.taps, axes[a]->tap_step() * strides[a], axes[a]->tap_step() * pixels};
      Step& inner = steps[line];
      const bool continues =
          steps[a].elements == inner.count * inner.elements && steps[a].pixels == inner.count * inner.pixels;
      a > line&& continues ? inner.count *= std::exchange(steps[a].count, 1) : line = a;
    }
    start = call.plane_start(output) + offset;
  }
  i64 count() const { return steps[0].count * steps[1].count * steps[2].count; }
  i64 divisor = 1;
};

// One thread's share of the work.
class Worker {
 public:
  Worker(const Call& call, i64 pitch)
      : call_(call),
        pitch_(pitch),
        reader_(call, call.lane_bytes),
        reducer_(call),
        write_(width_kernel(call, Kernel::kWidthStride1, 1)),
        output_(call),
        spare_(std::max(pitch, kWideLanes), call.lane_bytes),
        wide_(kWideLanes + call.lanes(), call.lane_bytes),
        copy_(kCopiedBytes / call.lane_bytes + call.lanes(), call.lane_bytes) {}

  // A line of narrow pixels is first reduced as one of wider pixels, which each hold several of them.
  void reduce(const Taps& taps, Span some, Span channels, LanePointer target) const {
    const i64 size = channels.size(), group = std::min(kWideLanes / size, sum_block(some.size()) / 2);
    const bool adjacent =
        taps.steps[0].count == taps.count() && taps.steps[0].elements == size && call_.strides.channel == 1;
    if (call_.finds_indices() || !adjacent || group < 4 || some.size() < 4 * group)
      return reduce_taps(taps, some, channels, target);
    const i64 count = some.size() / group;
    Taps wide = taps;
    wide.start += some.begin * size + channels.begin, wide.steps[0] = {count, group * size};
    reduce_taps(wide, {0, count}, {0, group * size}, wide_);
    reduce_taps(taps, {some.begin + count * group, some.end}, channels, target);
    reducer_.run({.width = size, .from = {0, 0, size}, .source = wide_, .target = target, .carry = target},
                 group, spare_);
  }

  void reduce_taps(const Taps& taps, Span some, Span channels, LanePointer target) const {
    const auto [length, step, pixels] = taps.steps[0];
    const i64 most_copied = quotient(kCopiedBytes, channels.size() * call_.lane_bytes);
    const auto find = [&](i64 first, i64 most, RowJob& job) {
      const i64 line = quotient(some.begin + first, length), column = some.begin + first - line * length;
      const i64 depth = quotient(line, taps.steps[1].count), row = line - depth * taps.steps[1].count;
      const i64 start = taps.start + depth * taps.steps[2].elements + row * taps.steps[1].elements +
                        column * step + channels.begin * call_.strides.channel;
      job.tag = taps.pixel + depth * taps.steps[2].pixels + row * taps.steps[1].pixels + column * pixels;
      i64 count = std::min(most, length - column);
      if (reader_.holds_lanes() && call_.strides.channel == 1 &&
          start + (count - 1) * step + round_up(channels.size(), call_.lanes()) <= call_.source_extent) {
        job.source = reader_.in_place(start), job.from.tap = step;
      } else {
        count = std::min(count, most_copied);
        reader_.read(start, {{count, step}, {channels.size(), call_.strides.channel}}, copy_);
        job.source = copy_, job.from.tap = channels.size();
      }
      return count;
    };
    const RowReducer::Loader loader(find);
    reducer_.run({.width = channels.size(), .target = target, .twin = pitch_, .tag_steps = {0, 0, pixels}},
                 some.size(), spare_, &loader);
  }

  // Combines the results of a window's segments.
  void merge(LanePointer parts, i64 count, Span channels, LanePointer target) const {
    reducer_.run({.width = channels.size(),
                  .from = {0, 0, pitch_ * call_.parts()},
                  .source = parts,
                  .target = target,
                  .twin = pitch_,
                  .source_has_indices = true},
                 count, spare_);
  }

  void write(LanePointer result, i64 pixel, Span channels, i64 divisor) const {
    Output output = output_;
    if (call_.has_divisors()) output.divide_by(divisor);
    output.skip(pixel * call_.channels + channels.begin), output.width = channels.size(), output.room = 0;
    const i64 shift = 0;
    write_({.rows = result, .twin = pitch_, .shifts = &shift}, output);
  }

 private:
  const Call& call_;
  const i64 pitch_;
  const InputReader reader_;
  const RowReducer reducer_;
  WidthKernel* const write_;
  const Output output_;
  const LaneScratch spare_, wide_, copy_;
};

}  // namespace

void run_nhwc_large(const Call& call) {
  const Pieces bands(call.channels, kBandBytes / call.lane_bytes / call.parts(), call.lanes());
  const i64 pitch = round_up(bands.size, call.lanes()), apart = pitch * call.parts();
  const i64 rows = call.planes * call.target_pixels() * bands.count;
  const i64 segments = std::clamp<i64>(call.most_taps() * (pitch / call.lanes()) / kLeastSegmentVectors, 1,
                                       ceil_div(kLeastTasks, rows));
  const LaneScratch parts(segments > 1 ? rows * segments * apart : 0, call.lane_bytes);
  parallel(call, rows * segments, [&](Span share) {
    const Worker worker(call, pitch);
    const LaneScratch own(apart, call.lane_bytes);
    for (i64 task = share.begin; task < share.end; ++task) {
      const i64 row = quotient(task, segments), segment = task - row * segments,
                pixel = quotient(row, bands.count);
      const Span channels = bands[row - pixel * bands.count];
      const Taps taps(call, pixel);
      const Span some{quotient(taps.count() * segment, segments),
                      quotient(taps.count() * (segment + 1), segments)};
      worker.reduce(taps, some, channels, segments > 1 ? parts + task * apart : own + 0);
      if (segments == 1) worker.write(own, pixel, channels, taps.divisor);
    }
  });
  if (segments == 1) return;
  parallel(call, 1, [&](Span) {
    const Worker worker(call, pitch);
    const LaneScratch own(apart, call.lane_bytes);
    for (i64 row = 0; row < rows; ++row) {
      const i64 pixel = row / bands.count;
      worker.merge(parts + row * segments * apart, segments, bands[row % bands.count], own);
      worker.write(own, pixel, bands[row % bands.count], Taps(call, pixel).divisor);
    }
  });
}

}  // namespace pooling
