// 1x1 layers on contiguous images. Each image is a matrix of planes, which the weight multiplies from the
// left. So the pixels make up the panels, and nothing needs to be turned but a backward pass's weight.
#include "kernels.hpp"
#include "matmul/product.hpp"

namespace {

constexpr i64 kBlockElements = 32 * 1024, kMostPixels = 512, kMostDepth = 384;

// The last vector may overlap the one before it.
template <int Rows, int Vectors>
struct Tile {
  KERNEL static void run(const Product& product, const float* bias, const float* before, float* to, i64 pitch,
                         i64 last) {
    Floats sums[Rows][Vectors];
    multiply(product, sums);
    UNROLL for (int r = 0; r < Rows; ++r) {
      UNROLL for (int v = 0; v < Vectors; ++v) {
        const i64 at = r * pitch + (v + 1 < Vectors ? v * kWidth : last);
        sums[r][v] += before ? get(before + at) : splat(bias[r]);
      }
      UNROLL for (int v = 0; v < Vectors; ++v)
          store(to + r * pitch + (v + 1 < Vectors ? v * kWidth : last), sums[r][v]);
    }
  }
};

class Pointwise {
 public:
  Pointwise(const Pass& pass, const float* weight, const float* bias)
      : sources_(pass.sources()),
        targets_(pass.targets()),
        weight_(weight),
        bias_(bias),
        parts_(sources_.channels, kMostDepth),
        // Every panel has a whole vector, and the last may have up to one more than the others.
        panels_(ceil_div(sources_.pixels - kWidth + 1, kPanel)),
        blocks_(panels_, std::min(kBlockElements / parts_.size, kMostPixels) / kPanel) {}

  void run(i64 batch, int threads) const {
    const i64 blocks = batch * blocks_.count, tiles = ceil_div(targets_.channels, kTileRows);
    const Grid grid(threads, blocks, tiles, 1, 0.1);
    const i64 work = batch * sources_.pixels * targets_.channels * (sources_.channels + 16) / kWidth;
    parallel(threads, grid.down * grid.across, work, [&](Span tasks) {
      const Scratch<float> packed(parts_.size * (blocks_.size + 1) * kPanel);
      for (i64 task = tasks.begin; task < tasks.end; ++task) {
        const Span own = share(blocks, grid.down, task / grid.across),
                   rows = share(tiles, grid.across, task % grid.across);
        for (i64 block = own.begin; block < own.end; ++block)
          for (i64 part = 0; part < parts_.count; ++part)
            multiply_block(block, parts_[part],
                           {rows.begin * kTileRows, std::min(rows.end * kTileRows, targets_.channels)},
                           packed.data());
      }
    });
  }

 private:
  // A block's pixels. One that ends an image takes the odd ones too.
  Span pixels_of(i64 block) const {
    const Span panels = blocks_[block % blocks_.count];
    return {panels.begin * kPanel, panels.end == panels_ ? sources_.pixels : panels.end * kPanel};
  }

  // The next panel of a run of pixels. It leaves none, or at least a vector.
  static i64 panel_pixels(i64 left) {
    return left <= kPanel ? left : left < kPanel + kWidth ? kPanel - kWidth : kPanel;
  }

  KERNEL void pack(Matrix<const float> from, i64 depth, i64 pixels, float* to) const {
    for (i64 first = 0; first < depth; first += 4) {
      float* panel = to;
      for (i64 x = 0, count; x < pixels; x += count) {
        count = panel_pixels(pixels - x);
        const i64 width = round_up(count, kWidth);
        for (i64 c = first; c < std::min(first + 4, depth); ++c) {
          for (i64 i = 0; i < width; i += kWidth)
            store(panel + c * width + i, get(from.data + c * from.channel + x + std::min(i, count - kWidth)));
        }
        panel += depth * width;
      }
    }
  }

  void multiply_block(i64 block, Span part, Span rows, float* packed) const {
    const i64 image = block / blocks_.count;
    const Span pixels = pixels_of(block), next = pixels_of(block + 1);
    pack(sources_[image].at(part.begin, pixels.begin), part.size(), pixels.size(), packed);
    Prefetcher ahead;
    if (parts_.count == 1 && (block + 1) % blocks_.count)
      ahead.add(sources_[image].at(0, next.begin), part.size(), next.size());
    ahead.spread_over(ceil_div(rows.size(), kTileRows) * ceil_div(pixels.size(), kPanel));
    const i64 pitch = targets_.pixels;
    for (i64 row = rows.begin, height; row < rows.end; row += height) {
      height = tile_rows(rows.end - row);
      Product product{
          weight_ + row * sources_.channels + part.begin, sources_.channels, packed, part.size(), packed, 0};
      for (i64 x = pixels.begin, count; x < pixels.end; x += count) {
        count = panel_pixels(pixels.end - x);
        const i64 vectors = (count + kWidth - 1) / kWidth;
        float* to = targets_[image].at(row, x).data;
        ahead.fetch();
        UNROLL for (int r = kTileRows; r < 2 * kTileRows; ++r) {
          UNROLL for (int i = 0; i < kPanel; i += 16) prefetch_ahead(to, (r * pitch + i) * sizeof(float));
        }
        tile_function<Tile>(height, vectors)(product, bias_ + row, part.begin ? to : nullptr, to, pitch,
                                             count - kWidth);
        product.panel += part.size() * vectors * kWidth;
      }
    }
  }

  const Images<const float> sources_;
  const Images<float> targets_;
  const float *weight_, *bias_;
  const Pieces parts_;
  const i64 panels_;
  const Pieces blocks_;
};

}  // namespace

bool suits_pointwise(const DnnlOpsLayer& p) {
  const bool is_plain = taps(p) == 1 && volume(sides(p, &PlanAxis::stride)) == 1;
  return is_plain && p.groups == 1 && !p.channels_last && p.axes[2].input >= 12 * kWidth;
}

int pass_pointwise(const Pass& pass, int threads) {
  const DnnlOpsLayer& p = pass.p;
  const std::vector<float> zeros(pass.bias ? 0 : pass.targets().channels);
  const Scratch<float> turned(pass.backward ? p.inputs * p.outputs : 0);
  if (pass.backward) {
    parallel(threads, p.inputs, p.inputs * p.outputs, [&](Span own) {
      copy_matrix({pass.weight + own.begin, 1, p.inputs}, {&turned[own.begin * p.outputs], p.outputs, 1},
                  own.size(), p.outputs);
    });
  }
  Pointwise(pass, pass.backward ? turned.data() : pass.weight, pass.bias ? pass.bias : zeros.data())
      .run(p.batch, threads);
  return PLAN_DONE;
}
