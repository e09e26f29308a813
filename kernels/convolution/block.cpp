// A block of a mobile network, a strip of rows at a time. Its wide middle stays in one core's cache.
#include "kernels.hpp"
#include "panel.hpp"

namespace {

// A part is the channels that one pass of the last layer sums. A chunk is those that the first two layers
// take at a time.
constexpr i64 kPartChannels = 256, kLeastChunk = std::max<i64>(32, kPanel);
// What suits the first and second levels of the cache. Fewer pixels would not pay for reading the weights.
constexpr i64 kChunkElements = 8 * 1024, kStripElements = 64 * 1024, kStripPixels = 96;

// Some pixels of a tensor, and some of their channels, in memory of their own.
struct Piece {
  float* data;
  i64 pitch, pixel = 0, channel = 0;
  // Where the whole tensor would begin.
  float* origin() const {
    return reinterpret_cast<float*>(intptr_t(data) - (pixel * pitch + channel) * i64(sizeof(float)));
  }
};

Epilogue writing_to(Epilogue epilogue, Piece piece) {
  epilogue.target = piece.origin(), epilogue.pitch = piece.pitch;
  return epilogue;
}

// A 1x1 layer's sums over some `inputs`. `outputs` begin where a panel does.
void pointwise(const PlanConvolution& p, Piece source, const Epilogue& epilogue, Span pixels, Span inputs,
               Span outputs, Pass pass) {
  const auto weights = [&](i64 first, i64 input) {
    return p.weights + first * p.inputs + input * std::min(kPanel, round_up(p.outputs, kWidth) - first);
  };
  const float* rows = source.origin() + pixels.begin * source.pitch + inputs.begin;
  const i64 ahead_step = ceil_div(kPanel * sizeof(float), ceil_div(pixels.size(), kTileRows));
  Lookahead none;
  for (i64 first = outputs.begin; first < outputs.end; first += kPanel) {
    const float* next =
        first + kPanel < p.outputs ? weights(first + kPanel, inputs.begin) : weights(0, inputs.end);
    multiply_panel({rows, source.pitch, weights(first, inputs.begin), inputs.size(), next, ahead_step},
                   epilogue, {pixels.begin, pixels.size(), first, std::min(kPanel, outputs.end - first)},
                   pass, none);
  }
  if (pass.last) epilogue.late({pixels.begin, pixels.size(), outputs.begin, outputs.size()});
}

// Cuts `count` channels at the boundaries of panels.
Span channel_share(i64 count, i64 parts, i64 part) {
  const Span panels = share(ceil_div(count, kPanel), parts, part);
  return {panels.begin * kPanel, std::min(panels.end * kPanel, count)};
}

class Block {
 public:
  Block(const PlanBlock& p, void* const* operands)
      : p_(p),
        height_(p.depthwise.height),
        width_(p.depthwise.width),
        channels_(p.depthwise.groups),
        rows_(p.depthwise.batch * height_.output),
        source_{static_cast<float*>(operands[0]), (p.expand.groups ? p.expand : p.depthwise).source_pitch},
        expanded_(p.expand, nullptr, nullptr),
        filtered_(p.depthwise, operands[1], p.project.groups ? nullptr : operands[2]),
        projected_(p.project, operands[1], operands[2]),
        parts_(count_parts()) {}

  void run(int threads) const {
    // Bands of rows each expand the lines at their borders again. Parts leave sums to be added.
    const i64 shared_lines = p_.expand.groups && p_.depthwise.batch % threads ? halo() : 0;
    const double row_cost = p_.project.groups ? 12.0 * parts_ / channels_ : 0;
    const Grid grid(threads, rows_, parts_, row_cost, 0.25 * shared_lines / height_.stride);
    const double busiest =
        (ceil_div(rows_, grid.down) + 0.25 * shared_lines / height_.stride) * ceil_div(parts_, grid.across);
    if (busiest * threads > 1.3 * rows_ * parts_) return run_by_layers(threads);

    const i64 size = round_up(pixels({0, rows_}).end * p_.project.outputs, 16);
    float* partials = p_.project.groups && grid.across > 1 ? workspace<1>(parts_ * size) : nullptr;
    parallel(threads, grid.down * grid.across, work(), [&](Span tasks) {
      for (i64 task = tasks.begin; task < tasks.end; ++task)
        run_band(share(rows_, grid.down, task / grid.across), share(parts_, grid.across, task % grid.across),
                 partials, size);
    });
    if (partials)
      parallel(threads, pixels({0, rows_}).end, parts_ * size,
               [&](Span own) { add_partials(partials, size, own); });
  }

 private:
  // By shape alone, since the sums round by parts. A small map has enough of them for threads to share.
  i64 count_parts() const {
    const i64 needed = ceil_div(channels_, kPartChannels), panels = ceil_div(channels_, kPanel);
    if (p_.project.groups && rows_ > (channels_ > p_.project.outputs ? 16 : 8)) return needed;
    return std::min(round_up(needed, channels_ >= 2 * kPartChannels ? 4 : 2), panels);
  }

  i64 work() const {
    return pixels({0, rows_}).end * channels_ * (4 + (p_.expand.inputs + p_.project.outputs) / 8);
  }
  i64 halo() const { return std::max<i64>(reach(height_, 1) - height_.stride, 0); }
  Span pixels(Span rows) const { return {rows.begin * width_.output, rows.end * width_.output}; }

  // The input's lines under these rows. Both count through all images.
  Span lines_under(Span rows) const {
    const auto line = [&](i64 row, i64 down) {
      const i64 y = row % height_.output * height_.stride - height_.padding + down;
      return row / height_.output * height_.input + std::clamp<i64>(y, 0, height_.input);
    };
    return {line(rows.begin, 0), line(rows.end - 1, reach(height_, 1))};
  }

  void expand(Span pixels, Span channels, Piece target) const {
    if (pixels.size() > 0)
      pointwise(p_.expand, source_, writing_to(expanded_, target), pixels, {0, p_.expand.inputs}, channels,
                {});
  }

  void filter(Piece source, Span rows, Span channels, Piece middle) const {
    depthwise_part(p_.depthwise, source.origin(), source.pitch,
                   p_.project.groups ? writing_to(filtered_, middle) : filtered_, rows, channels);
  }

  void project(Piece middle, Span pixels, i64 part, Span outputs) const {
    pointwise(p_.project, middle, projected_, pixels, channel_share(channels_, parts_, part), outputs,
              {part == 0, part == parts_ - 1});
  }

  void run_band(Span band, Span parts, float* partials, i64 partial_size) const {
    const i64 part_width = ceil_div(ceil_div(channels_, kPanel), parts_) * kPanel;
    const i64 most_rows = std::max(
        kStripElements / (width_.output * (part_width + height_.stride * height_.stride * kLeastChunk)),
        ceil_div(kStripPixels, width_.output));
    const Pieces strips(band.size(), most_rows);
    i64 most_lines = 1;
    for (i64 s = 0; s < strips.count; ++s)
      most_lines = std::max(most_lines,
                            lines_under({band.begin + strips[s].begin, band.begin + strips[s].end}).size());
    const i64 chunk = std::clamp(kChunkElements / (most_lines * width_.input) / kPanel * kPanel,
                                 std::min(part_width, kLeastChunk), part_width);
    const i64 line = width_.input * chunk, kept_size = strips.count > 1 ? halo() * line : 0;
    const i64 middle_size = strips.size * width_.output * (part_width | 16);
    float* lines =
        workspace(most_lines * line + middle_size + parts.size() * ceil_div(part_width, chunk) * kept_size);
    Piece middle{lines + most_lines * line, part_width | 16};

    i64 kept = 0;  // lines that the strip before has expanded already
    for (i64 s = 0; s < strips.count; ++s) {
      const Span rows{band.begin + strips[s].begin, band.begin + strips[s].end}, under = lines_under(rows);
      const i64 keep = s + 1 < strips.count
                           ? std::max<i64>(under.end - lines_under({rows.end, rows.end + 1}).begin, 0)
                           : 0;
      float* carried = middle.data + middle_size;
      for (i64 part = parts.begin; part < parts.end; ++part) {
        const Span channels = channel_share(channels_, parts_, part);
        middle.pixel = pixels(rows).begin, middle.channel = channels.begin;
        if (!p_.expand.groups) filter(source_, rows, channels, middle);
        for (i64 c = channels.begin; p_.expand.groups && c < channels.end; c += chunk, carried += kept_size) {
          const Span some{c, std::min(c + chunk, channels.end)};
          const Piece wide{lines, chunk, under.begin * width_.input, c};
          std::copy_n(carried, kept * line, lines);
          expand({(under.begin + kept) * width_.input, under.end * width_.input}, some, wide);
          std::copy_n(lines + (under.size() - keep) * line, keep * line, carried);
          filter(wide, rows, some, middle);
        }
        if (partials) {
          const Epilogue raw = writing_to(projected_, {partials + part * partial_size, p_.project.outputs});
          pointwise(p_.project, middle, raw, pixels(rows), channels, {0, p_.project.outputs}, {true, false});
        } else if (p_.project.groups) {
          project(middle, pixels(rows), part, {0, p_.project.outputs});
        }
      }
      kept = keep;
    }
  }

  KERNEL void add_partials(const float* partials, i64 size, Span pixels) const {
    const i64 outputs = p_.project.outputs;
    for (i64 pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      cover(outputs, [&](i64 c, i64 lanes) {
        const float* from = partials + pixel * outputs + c;
        Floats sum[1][1] = {{get(from, lanes)}};
        for (i64 part = 1; part < parts_; ++part) sum[0][0] += get(from + part * size, lanes);
        projected_.early(sum, {pixel, 1, c, lanes});
      });
    }
    projected_.late({pixels.begin, pixels.size(), 0, outputs});
  }

  // With more threads than strips, they share one layer at a time. The sums are the same.
  void run_by_layers(int threads) const {
    const i64 before = p_.depthwise.batch * height_.input * width_.input, after = pixels({0, rows_}).end;
    const i64 pitch = round_up(channels_, 16);
    const Piece wide{workspace<1>((before + after) * pitch), pitch},
        middle{wide.data + before * pitch, pitch};
    const auto in_grid = [&](i64 rows, i64 channels, auto task) {
      const Grid grid(threads, rows, ceil_div(channels, kPanel), 0, 0);
      parallel(threads, grid.down * grid.across, work(), [&](Span own) {
        for (i64 i = own.begin; i < own.end; ++i)
          task(share(rows, grid.down, i / grid.across),
               channel_share(channels, grid.across, i % grid.across));
      });
    };
    if (p_.expand.groups)
      in_grid(before, channels_, [&](Span pixels, Span channels) { expand(pixels, channels, wide); });
    in_grid(rows_, channels_, [&](Span rows, Span channels) {
      filter(p_.expand.groups ? wide : source_, rows, channels, middle);
    });
    if (!p_.project.groups) return;
    in_grid(after, p_.project.outputs, [&](Span pixels, Span outputs) {
      for (i64 part = 0; part < parts_; ++part) project(middle, pixels, part, outputs);
    });
  }

  const PlanBlock& p_;
  const PlanAxis height_, width_;
  const i64 channels_, rows_;
  const Piece source_;
  const Epilogue expanded_, filtered_, projected_;
  const i64 parts_;
};

}  // namespace

int dnnl_ops_plan_block(const void* problem, void* const* operands, int threads) {
  Block(*static_cast<const PlanBlock*>(problem), operands).run(threads);
  return PLAN_DONE;
}
