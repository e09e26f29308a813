// 3x3 convolutions by Winograd's F(4x4, 3x3): 36 products for a tile of 16 outputs, instead of 144.
//
// The points are 0, +-sqrt(1/2), +-sqrt(2) and infinity, which round far less than small integers do. Weights
// are transformed as they are used: kept transformed, they would take four times the memory and its traffic.
#include <optional>

#include "indirect.hpp"
#include "kernels.hpp"
#include "winograd_guard.hpp"

namespace {

constexpr float kA = M_SQRT1_2, kB = M_SQRT2;
constexpr i64 kBlockTiles = 60, kBlockChannels = VECTOR_BYTES == 64 ? 32 : 64;
// Each of the 36 matrices is a cache line longer than it need be, so that they fall in different sets.
constexpr i64 kWeightsStep = kBlockChannels * kPanel + 16;

// A tile costs about as much as seven direct sums, so it does not pay for fewer outputs.
constexpr int kMostRefused = 9;

// The three transforms along one axis: in(i) gives an operand, and out(i, v) takes a result.
inline void transform_input(auto in, auto out) {
  const Floats d1 = in(1), d2 = in(2), d3 = in(3), d4 = in(4);
  const Floats even_a = d4 - 2 * d2, odd_a = d3 - 2 * d1, even_b = d4 - 0.5f * d2, odd_b = d3 - 0.5f * d1;
  out(0, in(0) - 2.5f * d2 + d4);
  out(1, even_a + kA * odd_a), out(2, even_a - kA * odd_a);
  out(3, even_b + kB * odd_b), out(4, even_b - kB * odd_b);
  out(5, d1 - 2.5f * d3 + in(5));
}

inline void transform_weights(auto in, auto out) {
  const Floats g0 = in(0), g1 = in(1), g2 = in(2), even_a = g0 + 0.5f * g2, even_b = g0 + 2 * g2;
  out(0, g0);
  out(1, even_a + kA * g1), out(2, even_a - kA * g1);
  out(3, even_b + kB * g1), out(4, even_b - kB * g1);
  out(5, g2);
}

inline void transform_output(auto in, auto out) {
  const Floats m1 = in(1), m2 = in(2), m3 = in(3), m4 = in(4);
  const Floats even_a = (m1 + m2) * (-2.f / 3), odd_a = (m1 - m2) * (-2 * kA / 3);
  const Floats even_b = (m3 + m4) * (1.f / 6), odd_b = (m3 - m4) * (kB / 6);
  out(0, in(0) + even_a + even_b);
  out(1, odd_a + odd_b);
  out(2, 0.5f * even_a + 2 * even_b);
  out(3, 0.5f * odd_a + 2 * odd_b + in(5));
}

template <int Rows, int Vectors>
struct PointTile {
  KERNEL static void run(const Product& product, float* to, bool first) {
    Floats sums[Rows][Vectors];
    multiply(product, sums);
    UNROLL for (int r = 0; r < Rows; ++r) {
      UNROLL for (int v = 0; v < Vectors; ++v) {
        float* at = to + r * kPanel + v * kWidth;
        store(at, first ? sums[r][v] : sums[r][v] + get(at));
      }
    }
  }
};

// `taps` is [9, inputs, vectors], from the first channel wanted.
KERNEL void spread_weights(const float* taps, i64 inputs, i64 channels, i64 vectors, float* to) {
  const i64 width = vectors * kWidth;
  for (i64 at = 0; at < channels * width; at += kWidth) {
    Floats half[6][3];
    UNROLL for (int x = 0; x < 3; ++x) {
      transform_weights([&](int y) { return get(taps + (y * 3 + x) * inputs * width + at); },
                        [&](int y, Floats v) { half[y][x] = v; });
    }
    UNROLL for (int y = 0; y < 6; ++y) {
      transform_weights([&](int x) { return half[y][x]; },
                        [&](int x, Floats v) { store(to + (y * 6 + x) * kWeightsStep + at, v); });
    }
  }
}

class Winograd {
 public:
  Winograd(const PlanConvolution& p, const float* source, const Epilogue& epilogue)
      : p_(p),
        source_(source),
        epilogue_(epilogue),
        down_(ceil_div(p.height.output, 4)),
        across_(ceil_div(p.width.output, 4)),
        parts_(p.inputs, kBlockChannels, kWidth),
        pitch_(round_up(parts_.size, kWidth)) {}

  void run(int threads) const {
    const i64 tiles = p_.batch * p_.depth.output * down_ * across_, panels = ceil_div(p_.outputs, kPanel);
    const Grid grid(threads, tiles, panels, 0.6, 4);
    parallel(threads, grid.down * grid.across, tiles * panels * p_.inputs * 72, [&](Span tasks) {
      for (i64 task = tasks.begin; task < tasks.end; ++task)
        run(share(tiles, grid.down, task / grid.across), share(panels, grid.across, task % grid.across));
    });
  }

 private:
  using Tiles = std::vector<Pixel>;

  void run(Span band, Span panels) const {
    WinogradGuard guard(p_, source_);
    std::optional<IndirectWindows> windows;
    Tiles tiles;
    std::vector<std::pair<Pixel, unsigned>> refused;
    const Pieces blocks(band.size(), kBlockTiles, kTileRows);
    tiles.reserve(blocks.size);
    Pixel at(band.begin, p_.depth.output, down_, across_);
    for (i64 b = 0; b < blocks.count; ++b, tiles.clear(), refused.clear()) {
      for (i64 n = blocks[b].size(); n--; at.advance(p_.depth.output, down_, across_)) {
        const unsigned all = outputs(at), some = guard.refused(at) & all;
        const bool pays = some != all && std::popcount(some) <= kMostRefused;
        if (pays) tiles.push_back(at);
        if (some) refused.emplace_back(at, pays ? some : all);
      }
      if (!tiles.empty()) transform(tiles, panels);
      if (!refused.empty()) {
        if (!windows) windows.emplace(p_, epilogue_, panels);
        for (const auto& [tile, some] : refused) sum_directly(tile, some, *windows);
        windows->flush();
      }
      if (epilogue_.has_late) {
        finish({band.begin + blocks[b].begin, band.begin + blocks[b].end},
               {panels.begin * kPanel, std::min(panels.end * kPanel, p_.outputs)});
      }
    }
  }

  // A bit for each output of the tile that lies in the image.
  unsigned outputs(const Pixel& tile) const {
    const i64 rows = std::min<i64>(4, p_.height.output - tile.y * 4);
    return ((1u << std::min<i64>(4, p_.width.output - tile.x * 4)) - 1) * 0x1111 >> (4 - rows) * 4;
  }

  void sum_directly(const Pixel& tile, unsigned outputs, IndirectWindows& windows) const {
    for (Pixel at = tile; outputs; outputs &= outputs - 1) {
      at.y = tile.y * 4 + std::countr_zero(outputs) / 4, at.x = tile.x * 4 + std::countr_zero(outputs) % 4;
      windows.add_window(source_, at);
    }
  }

  void transform(const Tiles& tiles, Span panels) const {
    // A slab is some channels of one plane of the window's depth.
    const i64 count = tiles.size(), slabs = p_.depth.kernel * parts_.count;
    const i64 inputs_step = round_up(count * pitch_, 16) | 16, sums_step = round_up(count * kPanel, 16) | 16;
    float* weights = workspace(36 * (kWeightsStep + sums_step + slabs * inputs_step));
    float *sums = weights + 36 * kWeightsStep, *inputs = sums + 36 * sums_step;
    for (i64 slab = 0; slab < slabs; ++slab)
      spread_inputs(tiles, slab / parts_.count, parts_[slab % parts_.count], inputs + slab * 36 * inputs_step,
                    inputs_step);

    const auto taps = [&](i64 panel, i64 slab) {
      const i64 width = std::min(kPanel, round_up(p_.outputs, kWidth) - panel * kPanel);
      return p_.weights + panel * p_.depth.kernel * 9 * p_.inputs * kPanel +
             (slab / parts_.count * 9 * p_.inputs + parts_[slab % parts_.count].begin) * width;
    };
    for (i64 panel = panels.begin; panel < panels.end; ++panel) {
      const i64 channels = std::min(kPanel, p_.outputs - panel * kPanel),
                vectors = ceil_div(channels, kWidth);
      for (i64 slab = 0; slab < slabs; ++slab) {
        const i64 depth = parts_[slab % parts_.count].size();
        spread_weights(taps(panel, slab), p_.inputs, depth, vectors, weights);
        const float* next =
            slab + 1 < slabs ? taps(panel, slab + 1) : taps(std::min(panel + 1, panels.end - 1), 0);
        for (i64 point = 0; point < 36; ++point) {
          const float* rows = inputs + (slab * 36 + point) * inputs_step;
          // The first tile fetches a 36th of the next weights, and the others the inputs that come next.
          Product product{rows,
                          pitch_,
                          weights + point * kWeightsStep,
                          depth,
                          next + (point / 4 * p_.inputs * 4 + point % 4 * depth) * kPanel / 4,
                          kPanel};
          for (i64 tile = 0, height; tile < count; tile += height) {
            height = tile_rows(count - tile);
            product.rows = rows + tile * pitch_;
            if (tile)
              product.ahead = product.rows + height * pitch_, product.ahead_step = kTileRows * sizeof(float);
            tile_function<PointTile>(height, vectors)(product, sums + point * sums_step + tile * kPanel,
                                                      slab == 0);
          }
        }
      }
      write(tiles, panel * kPanel, channels, sums, sums_step);
    }
  }

  KERNEL void spread_inputs(const Tiles& tiles, i64 plane, Span channels, float* to, i64 step) const {
    alignas(64) static constexpr float kZeros[kBlockChannels] = {};
    const i64 height = p_.height.input, width = p_.width.input, pitch = p_.source_pitch;
    for (const Pixel& at : tiles) {
      const i64 z = at.z * p_.depth.stride - p_.depth.padding + plane * p_.depth.dilation;
      const i64 top = at.y * 4 - p_.height.padding, left = at.x * 4 - p_.width.padding;
      const i64 corner =
          (((at.image * p_.depth.input + z) * height + top) * width + left) * pitch + channels.begin;
      const float* from[6][6];
      for (int y = 0; y < 6; ++y) {
        const bool exists = inside(z, p_.depth.input) && inside(top + y, height);
        UNROLL for (int x = 0; x < 6; ++x) {
          from[y][x] =
              exists && inside(left + x, width) ? source_ + (corner + (y * width + x) * pitch) : kZeros;
        }
      }
      cover(channels.size(), [&](i64 c, i64 lanes) {
        Floats half[6][6];
        UNROLL for (int x = 0; x < 6; ++x) {
          transform_input([&](int y) { return get(from[y][x] + c, lanes); },
                          [&](int y, Floats v) { half[y][x] = v; });
        }
        float* next = to + c;
        UNROLL for (int y = 0; y < 6; ++y) {
          transform_input([&](int x) { return half[y][x]; },
                          [&](int, Floats v) { store(next, v), next += step; });
        }
      });
      to += pitch_;
    }
  }

  // The outputs in row `y` of a tile.
  Patch row(const Pixel& tile, i64 y, i64 channel, i64 channels) const {
    const i64 line = (tile.image * p_.depth.output + tile.z) * p_.height.output + tile.y * 4 + y;
    return {line * p_.width.output + tile.x * 4, std::min<i64>(4, p_.width.output - tile.x * 4), channel,
            channels};
  }

  KERNEL void write(const Tiles& tiles, i64 channel, i64 channels, const float* sums, i64 step) const {
    const Epilogue epilogue = epilogue_;
    for (const Pixel& at : tiles) {
      const i64 rows = std::min<i64>(4, p_.height.output - at.y * 4);
      for (i64 c = 0; c < channels; c += kWidth) {
        Floats half[4][6];
        UNROLL for (int x = 0; x < 6; ++x) {
          transform_output([&](int y) { return get(sums + (y * 6 + x) * step + c); },
                           [&](int y, Floats v) { half[y][x] = v; });
        }
        for (i64 y = 0; y < rows; ++y) {
          Floats line[4][1];
          transform_output([&](int x) { return half[y][x]; }, [&](int x, Floats v) { line[x][0] = v; });
          epilogue.early(line, row(at, y, channel + c, channels - c));
        }
      }
      sums += kPanel;
    }
  }

  void finish(Span tiles, Span channels) const {
    for (i64 tile = tiles.begin, count; tile < tiles.end; tile += count) {
      const Pixel at(tile, p_.depth.output, down_, across_);
      count = std::min(across_ - at.x, tiles.end - tile);
      for (i64 y = 0; y < std::min<i64>(4, p_.height.output - at.y * 4); ++y) {
        Patch patch = row(at, y, channels.begin, channels.size());
        patch.count = std::min(count * 4, p_.width.output - at.x * 4);
        epilogue_.late(patch);
      }
    }
  }

  const PlanConvolution& p_;
  const float* source_;
  const Epilogue& epilogue_;
  const i64 down_, across_;
  const Pieces parts_;
  const i64 pitch_;
};

}  // namespace

// Whether it saves more products than its transforms cost. Those of the weights are paid once.
bool suits_winograd(const PlanConvolution& p) {
  if (p.groups > 1) return false;
  for (const PlanAxis& axis : {p.height, p.width})
    if (axis.kernel != 3 || axis.stride != 1 || axis.dilation != 1) return false;
  const double tiles = p.batch * p.depth.output * ceil_div(p.height.output, 4) * ceil_div(p.width.output, 4);
  const double overhead = 1 + 24.0 / p.inputs + 24.0 / p.outputs;
  return 4 * (tiles * overhead + 5) < p.batch * p.depth.output * p.height.output * p.width.output;
}

void convolve_winograd(const PlanConvolution& p, const float* source, const Epilogue& epilogue, int threads) {
  Winograd(p, source, epilogue).run(threads);
}
