// Any convolution, as a product of windows and packed weights.
#include "kernels.hpp"
#include "panel.hpp"

namespace {

// A block of windows stays in the second-level cache while the panels pass by.
constexpr i64 kBlockDepth = 512, kBlockElements = 40 * 1024, kMostBlockRows = 96;
constexpr i64 kCachedWeights = 128 * 1024, kSlidingElements = 6 * 1024;

bool is_pointwise(const PlanAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
}

// Writes elements `part` of each pixel's window, in the order of the weights.
KERNEL void gather(const PlanConvolution& p, const float* source, Span pixels, Span part, float* to,
                   i64 pitch) {
  const PlanAxis depth = p.depth, height = p.height, width = p.width;
  const i64 step = p.source_pitch;
  // Where a row of the window lies in one piece, its taps count as one.
  const bool joins = step == p.inputs && width.dilation == 1;
  const i64 channels = p.inputs, line = width.kernel * channels;
  const i64 first_line = part.begin / line, first_z = first_line / height.kernel,
            first_y = first_line % height.kernel;
  const bool is_flat = joins && depth.kernel == 1 && part.size() == height.kernel * line;
  Pixel at(pixels.begin, depth.output, height.output, width.output);
  for (i64 n = pixels.size(); n--; to += pitch, at.advance(depth.output, height.output, width.output)) {
    const i64 z0 = at.z * depth.stride - depth.padding, y0 = at.y * height.stride - height.padding;
    const i64 x0 = at.x * width.stride - width.padding;
    const auto offset = [&](i64 z, i64 y) {
      return (((at.image * depth.input + z) * height.input + y) * width.input + x0) * step;
    };
    const bool is_whole = x0 >= 0 && x0 + (width.kernel - 1) * width.dilation < width.input;
    if (is_flat && is_whole && inside(z0, depth.input) && y0 >= 0 &&
        y0 + (height.kernel - 1) * height.dilation < height.input) {
      const float* from = source + offset(z0, y0);
      for (i64 y = 0; y < height.kernel; ++y)
        copy_run(to + y * line, from + y * height.dilation * width.input * step, line);
      continue;
    }
    const auto piece = [&](i64 begin, i64 count, bool exists, i64 from) {
      const i64 low = std::max(begin, part.begin), high = std::min(begin + count, part.end);
      if (low >= high) return;
      if (exists) return copy_run(to + (low - part.begin), source + (from + low - begin), high - low);
      std::fill_n(to + (low - part.begin), high - low, 0.f);
    };
    for (i64 begin = first_line * line, kz = first_z, ky = first_y; begin < part.end; begin += line) {
      const i64 z = z0 + kz * depth.dilation, y = y0 + ky * height.dilation;
      const bool exists = inside(z, depth.input) && inside(y, height.input);
      if (!exists || (joins && is_whole)) {
        piece(begin, line, exists, offset(z, y));
      } else {
        for (i64 kx = 0, x = 0; kx < width.kernel; ++kx, x += width.dilation)
          piece(begin + kx * channels, channels, inside(x0 + x, width.input), offset(z, y) + x * step);
      }
      if (++ky == height.kernel) ky = 0, ++kz;
    }
  }
}

KERNEL void normalise(const PlanConvolution& p, const float* source, Span pixels, Span part, float* to,
                      i64 pitch) {
  const Floats floor = splat(float(p.source_floor)), ceiling = splat(INFINITY);
  const float *scale = p.source_scale + part.begin, *shift = p.source_shift + part.begin;
  for (i64 pixel = pixels.begin; pixel < pixels.end; ++pixel, to += pitch) {
    const float* from = source + pixel * p.source_pitch + part.begin;
    cover(part.size(), [=](i64 i, i64 lanes) {
      store(to + i, clamp(get(from + i, lanes) * get(scale + i) + get(shift + i), floor, ceiling));
    });
  }
}

class Convolution {
 public:
  Convolution(const PlanConvolution& p, const float* source, const Epilogue& epilogue)
      : p_(p),
        source_(source),
        epilogue_(epilogue),
        depth_(p.depth.kernel * p.height.kernel * p.width.kernel * p.inputs),
        panels_(ceil_div(p.outputs, kPanel)),
        parts_(depth_, kBlockDepth, kWidth),
        reads_in_place_(is_pointwise(p.depth) && is_pointwise(p.height) && is_pointwise(p.width) &&
                        !p.source_scale) {}

  void run(int threads) const {
    const i64 pixels = p_.batch * p_.depth.output * p_.height.output * p_.width.output;
    const i64 panels = p_.groups * panels_;
    const Grid grid(threads, pixels, panels, p_.groups > 1 ? 0 : 0.6, 8);
    const i64 work = (pixels + 4) * panels * (depth_ + 16) * 2;
    parallel(threads, grid.down * grid.across, work, [&](Span tasks) {
      for (i64 task = tasks.begin; task < tasks.end; ++task)
        run(share(pixels, grid.down, task / grid.across), share(panels, grid.across, task % grid.across));
    });
  }

  void slide(int threads) const {
    const i64 rows = p_.batch * p_.depth.output * p_.height.output;
    parallel(threads, rows, rows * p_.width.output * p_.groups * panels_ * (depth_ + 16) * 2,
             [&](Span own) { slide(own); });
  }

 private:
  // Copies a band of the input with its padding, one group at a time, and reads the windows in that copy.
  void slide(Span rows) const {
    const PlanAxis height = p_.height, width = p_.width;
    const i64 line = reach(width, width.output) * p_.inputs, padded = round_up(p_.outputs, kWidth);
    const i64 most_rows =
        std::max((kSlidingElements / line - height.kernel) / height.stride + 1, height.kernel);
    const i64 size = reach(height, std::min(most_rows, height.output)) * line;
    float* band = workspace(size);
    std::fill_n(band, size, 0.f);
    Lookahead none;
    for (i64 row = rows.begin, count; row < rows.end; row += count) {
      const i64 y = row % height.output;
      count = std::min({most_rows, height.output - y, rows.end - row});
      for (i64 group = 0; group < p_.groups; ++group) {
        copy_band(row / height.output, {y, y + count}, group, band, line);
        for (i64 panel = 0; panel < panels_; ++panel) {
          const i64 channels = std::min(kPanel, p_.outputs - panel * kPanel);
          const float* weights = p_.weights + (group * padded + panel * kPanel) * depth_;
          Product product{
              band, width.stride * p_.inputs, weights, width.kernel * p_.inputs, band, 0, height.kernel,
              line};
          for (i64 r = 0; r < count; ++r) {
            product.rows = band + r * height.stride * line;
            const Patch patch{(row + r) * width.output, width.output, group * p_.outputs + panel * kPanel,
                              channels};
            multiply_panel(product, epilogue_, patch, {}, none);
          }
        }
      }
      epilogue_.late({row * width.output, count * width.output, 0, p_.groups * p_.outputs});
    }
  }

  // The band's columns of padding are zero already.
  KERNEL void copy_band(i64 image, Span rows, i64 group, float* to, i64 line) const {
    const PlanAxis height = p_.height, width = p_.width;
    const i64 channels = p_.inputs, pitch = p_.source_pitch;
    const i64 count = std::min(width.input, line / channels - width.padding);
    if (count <= 0) return;
    to += width.padding * channels;
    const i64 top = rows.begin * height.stride - height.padding;
    for (i64 y = top; y < top + reach(height, rows.size()); ++y, to += line) {
      const i64 from = (image * height.input + y) * width.input * pitch + group * channels;
      if (!inside(y, height.input)) {
        std::fill_n(to, count * channels, 0.f);
      } else if (pitch == channels) {
        copy_run(to, source_ + from, count * channels);
      } else {
        for (i64 x = 0; x < count; ++x) copy_run(to + x * channels, source_ + from + x * pitch, channels);
      }
    }
  }

  // Weights that stay in the cache need no fetching after the first block. The next block's pixels do.
  Lookahead look_ahead(Span block, Span panels) const {
    Lookahead next;
    if (p_.groups > 1 || panels.size() < panels_ || depth_ * p_.outputs > kCachedWeights) return next;
    const auto add = [&](const float* data, i64 pitch, i64 channels) {
      if (data && pitch < 2 * channels) next.add(data + block.end * pitch, block.size() * pitch);
    };
    if (reads_in_place_ || p_.source_scale) add(source_, p_.source_pitch, p_.inputs);
    add(epilogue_.early_residual, p_.epilogue.residual_pitch, p_.outputs);
    add(epilogue_.target, p_.target_pitch, p_.outputs);
    next.spread_over(ceil_div(block.size(), kTileRows) * panels_ * depth_);
    return next;
  }

  void run(Span pixels, Span panels) const {
    const Pieces blocks(pixels.size(), std::min(kBlockElements / parts_.size, kMostBlockRows), kTileRows);
    for (i64 b = 0; b < blocks.count; ++b) {
      const Span block{pixels.begin + blocks[b].begin, pixels.begin + blocks[b].end};
      Lookahead next = b && b + 1 < blocks.count ? look_ahead(block, panels) : Lookahead();
      for (i64 group = panels.begin / panels_; group * panels_ < panels.end; ++group) {
        const i64 first = group * panels_;
        run(block, group, {std::max<i64>(panels.begin - first, 0), std::min(panels.end - first, panels_)},
            next);
      }
      epilogue_.late(
          {block.begin, block.size(), channel(panels.begin), channel(panels.end) - channel(panels.begin)});
    }
  }

  i64 channel(i64 panel) const { return panel / panels_ * p_.outputs + panel % panels_ * kPanel; }

  void run(Span block, i64 group, Span panels, Lookahead& lookahead) const {
    const float* source = source_ + group * p_.inputs;
    for (i64 k = 0; k < parts_.count; ++k) {
      const Span part = parts_[k];
      const float* rows;
      i64 pitch = p_.source_pitch;
      if (reads_in_place_) {
        rows = source + block.begin * pitch + part.begin;
      } else {
        pitch = round_up(part.size(), 16) | 16;  // An odd number of cache lines spreads rows over the sets.
        float* windows = workspace(block.size() * pitch);
        (p_.source_scale ? normalise : gather)(p_, source, block, part, windows, pitch);
        rows = windows;
      }
      const auto weights = [&](i64 panel, i64 begin) {
        const i64 padded = round_up(p_.outputs, kWidth);
        return p_.weights + (group * padded + panel * kPanel) * depth_ +
               begin * std::min(kPanel, padded - panel * kPanel);
      };
      const i64 ahead_step = ceil_div(kPanel * sizeof(float), ceil_div(block.size(), kTileRows));
      for (i64 panel = panels.begin; panel < panels.end; ++panel) {
        const i64 channels = std::min(kPanel, p_.outputs - panel * kPanel);
        const float* next =
            panel + 1 < panels.end ? weights(panel + 1, part.begin) : weights(panels.begin, part.end);
        multiply_panel({rows, pitch, weights(panel, part.begin), part.size(), next, ahead_step}, epilogue_,
                       {block.begin, block.size(), group * p_.outputs + panel * kPanel, channels},
                       {k == 0, k == parts_.count - 1}, lookahead);
      }
    }
  }

  const PlanConvolution& p_;
  const float* source_;
  const Epilogue& epilogue_;
  const i64 depth_, panels_;
  const Pieces parts_;
  const bool reads_in_place_;
};

}  // namespace

// With few channels in or out, gathering each window would take as long as its products.
bool suits_sliding(const PlanConvolution& p) {
  const PlanAxis height = p.height, width = p.width;
  return (p.inputs <= 8 || p.outputs <= 32 || (p.groups > 1 && p.outputs <= 64)) && is_pointwise(p.depth) &&
         width.kernel > 1 && height.dilation == 1 && width.dilation == 1 && width.output >= kTileRows &&
         p.batch * p.depth.output * height.output >= 4 &&
         height.kernel * reach(width, width.output) * p.inputs <= 4 * kBlockElements;
}

void convolve_direct(const PlanConvolution& p, const float* source, const Epilogue& epilogue, int threads) {
  Convolution(p, source, epilogue).run(threads);
}

void convolve_sliding(const PlanConvolution& p, const float* source, const Epilogue& epilogue, int threads) {
  Convolution(p, source, epilogue).slide(threads);
}
