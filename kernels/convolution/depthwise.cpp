// Depthwise layers. A band of the input is copied with its padding, so that the sums meet no border.
#include "kernels.hpp"

namespace {

constexpr int kRun = 7;  // outputs at a time: feature maps tend to be multiples of it wide
constexpr i64 kBandVectors =
    24 * 1024 / VECTOR_BYTES;             // of the copy, which should stay in the first-level cache
constexpr i64 kBandElements = 48 * 1024;  // of the input with all its channels, for the second level

// Some rows of one output plane, and one vector of their channels.
struct Band {
  i64 image, z;
  Span rows;
  i64 channel, lanes;
};

// The copy is [kernel depth, lines, columns]. Its columns of padding are zero already.
KERNEL void fill(const PlanConvolution& p, const float* source, Band band, Floats* copy, i64 lines,
                 i64 columns) {
  const i64 pitch = p.source_pitch, left = p.width.padding, count = std::min(p.width.input, columns - left);
  if (count <= 0) return;
  for (i64 plane = 0; plane < p.depth.kernel; ++plane) {
    const i64 z = band.z * p.depth.stride - p.depth.padding + plane * p.depth.dilation;
    for (i64 line = 0; line < lines; ++line) {
      const i64 y = band.rows.begin * p.height.stride - p.height.padding + line;
      Floats* to = copy + (plane * lines + line) * columns + left;
      if (!inside(z, p.depth.input) || !inside(y, p.height.input)) {
        std::fill_n(to, count, Floats{});
        continue;
      }
      const float* from = source +
                          ((band.image * p.depth.input + z) * p.height.input + y) * p.width.input * pitch +
                          band.channel;
      if (band.lanes < kWidth) {
        for (i64 x = 0; x < count; ++x) to[x] = get(from + x * pitch, band.lanes);
      } else {
#pragma GCC unroll 4
        for (i64 x = 0; x < count; ++x) to[x] = get(from + x * pitch);
      }
    }
  }
}

// With `Taps` 0, the window's width, stride and dilation are any.
template <int Taps, int Stride>
KERNEL void convolve(const PlanConvolution& p, const Epilogue& given, Band band, const Floats* copy,
                     i64 lines, i64 columns) {
  const Epilogue epilogue = given;
  const PlanAxis height = p.height, width = p.width;
  const i64 channels = p.groups, planes = p.depth.kernel;
  for (i64 y = band.rows.begin; y < band.rows.end; ++y) {
    const i64 pixel = ((band.image * p.depth.output + band.z) * height.output + y) * width.output;
    for (i64 x = 0; x < width.output; x += kRun) {
      Floats sums[kRun];
      UNROLL for (Floats& sum : sums) sum = Floats{};
      const float* weights = p.weights + band.channel;
      for (i64 plane = 0; plane < planes; ++plane) {
        const Floats* from =
            copy + (plane * lines + (y - band.rows.begin) * height.stride) * columns + x * width.stride;
        for (i64 ky = 0; ky < height.kernel; ++ky, from += height.dilation * columns) {
          if constexpr (Taps) {
            Floats taps[Taps];
            UNROLL for (Floats& tap : taps) tap = get(weights), weights += channels;
            UNROLL for (int i = 0; i < (kRun - 1) * Stride + Taps; ++i) {
              const Floats v = from[i];
              UNROLL for (int k = i % Stride; k < Taps; k += Stride) {
                if (i >= k && (i - k) / Stride < kRun) sums[(i - k) / Stride] += v * taps[k];
              }
            }
          } else {
            for (i64 k = 0; k < width.kernel; ++k, weights += channels) {
              UNROLL for (int i = 0; i < kRun; ++i) sums[i] +=
                  from[i * width.stride + k * width.dilation] * get(weights);
            }
          }
        }
      }
      epilogue.early<kRun>({pixel + x, width.output - x, band.channel, band.lanes},
                           [&](int i) { return sums[i]; });
    }
  }
}

auto choose(const PlanAxis& width) {
  if (width.dilation == 1 && width.stride <= 2) {
    if (width.kernel == 3) return width.stride == 1 ? convolve<3, 1> : convolve<3, 2>;
    if (width.kernel == 5) return width.stride == 1 ? convolve<5, 1> : convolve<5, 2>;
    if (width.kernel == 7) return width.stride == 1 ? convolve<7, 1> : convolve<7, 2>;
  }
  return convolve<0, 0>;
}

}  // namespace

void convolve_depthwise(const PlanConvolution& p, const float* source, const Epilogue& epilogue,
                        int threads) {
  const auto kernel = choose(p.width);
  const i64 columns = reach(p.width, round_up(p.width.output, kRun)), planes = p.batch * p.depth.output;
  const i64 fitting =
      std::min(kBandVectors, kBandElements / std::min<i64>(p.groups, 128)) / (columns * p.depth.kernel);
  const i64 most_rows = std::max((fitting - reach(p.height, 1)) / p.height.stride + 1, reach(p.height, 1));
  // Threads share rows as the layers around do, so that each finds its input in its own cache. Small maps are
  // shared by channels, in whole cache lines.
  const i64 rows = planes * p.height.output, vectors = std::max<i64>(p.groups / 16, 1);
  const bool by_rows = rows * p.width.output >= p.groups / 4 && rows >= threads;
  const i64 tasks = std::min<i64>(threads, by_rows ? rows : vectors);
  parallel(threads, tasks, rows * p.width.output * p.groups * 4, [&](Span own) {
    const Span all_rows = by_rows ? Span{rows * own.begin / tasks, rows * own.end / tasks} : Span{0, rows};
    const auto boundary = [&](i64 task) { return task == tasks ? p.groups : vectors * task / tasks * 16; };
    const Span channels = by_rows ? Span{0, p.groups} : Span{boundary(own.begin), boundary(own.end)};
    const i64 size = p.depth.kernel * reach(p.height, std::min(most_rows, p.height.output)) * columns;
    Floats* copy = reinterpret_cast<Floats*>(workspace(size * kWidth));
    std::fill_n(copy, size, Floats{});
    for (i64 row = all_rows.begin, count; row < all_rows.end; row += count) {
      const i64 plane = row / p.height.output, y = row % p.height.output;
      count = Pieces(std::min(p.height.output - y, all_rows.end - row), most_rows).size;
      const i64 lines = reach(p.height, count);
      cover(channels.size(), [&](i64 c, i64 lanes) {
        const Band band{
            plane / p.depth.output, plane % p.depth.output, {y, y + count}, channels.begin + c, lanes};
        fill(p, source, band, copy, lines, columns);
        kernel(p, epilogue, band, copy, lines, columns);
      });
      epilogue.late({row * p.width.output, count * p.width.output, channels.begin, channels.size()});
    }
  });
}
