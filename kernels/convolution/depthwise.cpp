// Depthwise layers. A run of outputs along a row goes through all of its channels, reading the input in
// place. Groups narrower than a vector run here too: each way to swap lanes within a group is one more line.
#include <vector>

#include "kernels.hpp"

namespace {

constexpr int kRun = 7;  // outputs at a time: feature maps tend to be multiples of it wide

// A row of the window that lies in the input, and the weights for it.
struct Line {
  const float *input, *weights;
  int32_t swap;  // Lane i reads lane i ^ swap.
};

struct Row {
  const Line *begin, *end;
  i64 pitch;  // of the input
  i64 pixel;  // its first output
  Span channels;
};

// The outputs of a row that lie a dilation apart. Among themselves, their windows have none.
struct Phase {
  PlanAxis width;
  i64 offset, pitch;  // of its inputs in a line
};

// A run `IsWhole` if it is as long as it can be, and its windows meet no padding at the sides.
template <int Taps, int Stride, bool Mixes, bool IsWhole>
KERNEL void convolve_run(const PlanConvolution& p, const Epilogue& epilogue, const Row& row,
                         const Phase& phase, i64 x) {
  constexpr int kColumns = (kRun - 1) * Stride + Taps;
  const i64 pitch = phase.pitch, channels = p.groups, left = x * Stride - phase.width.padding;
  const i64 offset = phase.offset + left * pitch, count = IsWhole ? kRun : phase.width.output - x;
  const auto below = [](i64 column) { return (1u << std::clamp<i64>(column, 0, kColumns)) - 1; };
  const unsigned exists = below(phase.width.input - left) & ~below(-left);
  each_vector<kWidth>(row.channels, [&, begin = row.begin, end = row.end](i64 channel) {
    Floats sums[kRun][1];
    UNROLL for (auto& sum : sums) sum[0] = Floats{};
    for (const Line* line = begin; line != end; ++line) {
      Floats taps[Taps];
      UNROLL for (int k = 0; k < Taps; ++k) taps[k] = get(line->weights + channel + k * channels);
      const float* from = line->input + offset + channel;
      const auto partners = iota<float>() ^ line->swap;
      UNROLL for (int i = 0; i < kColumns; ++i, from += pitch) {
        asm("" : "+r"(from));  // Otherwise GCC keeps each column's offset on the stack.
        if (!IsWhole && !(exists >> i & 1)) [[unlikely]]
          continue;
        Floats v = Mixes ? permute(get(from), partners) : get(from);
        asm("" : "+v"(v));  // One load, not one for each tap.
        UNROLL for (int k = i % Stride; k < Taps; k += Stride) {
          if (i >= k && (i - k) / Stride < kRun) sums[(i - k) / Stride][0] += v * taps[k];
        }
      }
    }
    epilogue.early(sums, {x, count, channel, kWidth});
  });
}

template <int Taps, int Stride, bool Mixes = false>
void convolve_row(const PlanConvolution& p, const Epilogue& epilogue, const Row& row) {
  const i64 step = p.width.dilation;
  for (i64 first = 0; first < std::min(step, p.width.output); ++first) {
    Phase phase{p.width, 0, row.pitch * step};
    PlanAxis& width = phase.width;
    if (step > 1) {
      const i64 column = ((first - width.padding) % step + step) % step;
      width = {ceil_div(width.input - column, step),
               ceil_div(width.output - first, step),
               Taps,
               1,
               (column - first + width.padding) / step,
               1};
      phase.offset = column * row.pitch;
    }
    const Epilogue spaced = epilogue.spaced(row.pixel + first, step);
    for (i64 x = 0; x < width.output; x += kRun) {
      const i64 left = x * Stride - width.padding;
      const bool is_whole = left >= 0 && left + reach(width, kRun) <= width.input && x + kRun <= width.output;
      const auto run =
          is_whole ? convolve_run<Taps, Stride, Mixes, true> : convolve_run<Taps, Stride, Mixes, false>;
      run(p, spaced, row, phase, x);
    }
  }
}

// For any width, stride and dilation, and for less than a vector of channels.
KERNEL void convolve_any_row(const PlanConvolution& p, const Epilogue& epilogue, const Row& row) {
  const PlanAxis width = p.width;
  const i64 pitch = row.pitch, channels = p.groups, span = (kRun - 1) * width.stride;
  for (i64 x = 0; x < width.output; x += kRun) {
    cover(row.channels.size(), [&](i64 c, i64 lanes) {
      const i64 channel = row.channels.begin + c;
      Floats sums[kRun][1];
      UNROLL for (auto& sum : sums) sum[0] = Floats{};
      for (const Line* line = row.begin; line != row.end; ++line) {
        for (i64 k = 0, left = x * width.stride - width.padding; k < width.kernel;
             ++k, left += width.dilation) {
          if (left + span < 0 || left >= width.input) continue;
          const Floats tap = get(line->weights + k * channels + channel);
          const auto add = [&](int i) {
            const Floats v = get(line->input + (left + i * width.stride) * pitch + channel, lanes);
            sums[i][0] += tap * (line->swap ? permute(v, iota<float>() ^ line->swap) : v);
          };
          if (left >= 0 && left + span < width.input) {
            UNROLL for (int i = 0; i < kRun; ++i) add(i);
          } else {
            UNROLL for (int i = 0; i < kRun; ++i) {
              if (inside(left + i * width.stride, width.input)) add(i);
            }
          }
        }
      }
      epilogue.early(sums, {row.pixel + x, width.output - x, channel, lanes});
    });
  }
}

auto choose(const PlanAxis& width, i64 channels, bool mixes) {
  const bool has_runs =
      width.dilation == 1 ? width.stride <= 2 : width.stride == 1 && width.output >= 4 * width.dilation;
  if (has_runs && channels >= kWidth) {
    if (mixes) return width.stride == 1 ? convolve_row<3, 1, true> : convolve_row<3, 2, true>;
    if (width.kernel == 3) return width.stride == 1 ? convolve_row<3, 1> : convolve_row<3, 2>;
    if (width.kernel == 5) return width.stride == 1 ? convolve_row<5, 1> : convolve_row<5, 2>;
    if (width.kernel == 7) return width.stride == 1 ? convolve_row<7, 1> : convolve_row<7, 2>;
  }
  return convolve_any_row;
}

}  // namespace

void depthwise_part(const PlanConvolution& p, const float* source, i64 pitch, const Epilogue& epilogue,
                    Span rows, Span channels) {
  static thread_local std::vector<Line> lines;
  const PlanAxis depth = p.depth, height = p.height, width = p.width;
  const auto kernel = choose(width, channels.size(), p.mixing);
  const i64 swaps = std::max<i64>(p.mixing, 1);
  Pixel at(rows.begin, depth.output, height.output, 1);
  for (i64 row = rows.begin; row < rows.end; ++row, at.advance(depth.output, height.output, 1)) {
    lines.clear();
    for (i64 kz = 0; kz < depth.kernel; ++kz) {
      for (i64 ky = 0; ky < height.kernel; ++ky) {
        const i64 z = at.z * depth.stride - depth.padding + kz * depth.dilation;
        const i64 y = at.y * height.stride - height.padding + ky * height.dilation;
        if (!inside(z, depth.input) || !inside(y, height.input)) continue;
        const float* input = source + ((at.image * depth.input + z) * height.input + y) * width.input * pitch;
        for (int32_t swap = 0; swap < swaps; ++swap) {
          const i64 index = (kz * height.kernel + ky) * swaps + swap;
          lines.push_back({input, p.weights + index * width.kernel * p.groups, swap});
        }
      }
    }
    kernel(p, epilogue, {lines.data(), lines.data() + lines.size(), pitch, row * width.output, channels});
    epilogue.late({row * width.output, width.output, channels.begin, channels.size()});
  }
}

void convolve_depthwise(const PlanConvolution& p, const float* source, const Epilogue& epilogue,
                        int threads) {
  // Threads share rows as the layers around do, so that each finds its input in its own cache. Small maps are
  // shared by channels, in whole cache lines.
  const i64 rows = p.batch * p.depth.output * p.height.output, vectors = std::max<i64>(p.groups / 16, 1);
  const bool by_rows = rows * p.width.output >= p.groups / 4 && rows >= threads;
  parallel(threads, by_rows ? rows : vectors, rows * p.width.output * p.groups * 4, [&](Span own) {
    if (by_rows) return depthwise_part(p, source, p.source_pitch, epilogue, own, {0, p.groups});
    depthwise_part(p, source, p.source_pitch, epilogue, {0, rows},
                   {own.begin * 16, own.end == vectors ? p.groups : own.end * 16});
  });
}
