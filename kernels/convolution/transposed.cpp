// Transposed convolutions. Outputs that lie a stride apart are reached by the same taps, so each such phase
// is a small ordinary convolution, and needs no memory of its own.
#include "indirect.hpp"
#include "panel.hpp"

namespace {

// Along one axis: the outputs first, first + stride, ... The j-th of them reads input j + shift under a tap.
struct Phase {
  struct Tap {
    i64 index, shift;
  };
  i64 first;
  std::vector<Tap> taps;
};

std::vector<Phase> phases(const PlanAxis& axis) {
  std::vector<Phase> all;
  for (i64 first = 0; first < std::min(axis.stride, axis.output); ++first) {
    Phase& phase = all.emplace_back(Phase{first, {}});
    for (i64 k = 0; k < axis.kernel; ++k) {
      const i64 distance = first + axis.padding - k * axis.dilation;
      if (distance % axis.stride == 0) phase.taps.push_back({k, distance / axis.stride});
    }
  }
  return all;
}

// With one channel in each group, the lanes hold channels.
KERNEL void sum_depthwise(const PlanConvolution& p, const float* const* inputs, const std::vector<i64>& taps,
                          i64 pixel, const Epilogue& epilogue) {
  cover(p.groups, [&](i64 c, i64 lanes) {
    Floats sum[1][1] = {};
    for (size_t t = 0; t < taps.size(); ++t)
      if (inputs[t]) sum[0][0] += get(inputs[t] + c, lanes) * get(p.weights + taps[t] * p.groups + c);
    epilogue.early(sum, {pixel, 1, c, lanes});
  });
}

void sum_phase(const PlanConvolution& p, const float* source, Span rows, const Phase& depth,
               const Phase& height, const Phase& width, IndirectWindows& windows, const Epilogue& epilogue) {
  std::vector<std::array<i64, 3>> shifts;
  windows.taps.clear();
  for (const auto z : depth.taps) {
    for (const auto y : height.taps) {
      for (const auto x : width.taps) {
        windows.taps.push_back((z.index * p.height.kernel + y.index) * p.width.kernel + x.index);
        shifts.push_back({z.shift, y.shift, x.shift});
      }
    }
  }
  std::vector<const float*> lines(shifts.size()), inputs(shifts.size());
  Pixel at(rows.begin, p.depth.output, p.height.output, 1);
  for (i64 row = rows.begin; row < rows.end; ++row, at.advance(p.depth.output, p.height.output, 1)) {
    if (at.z % p.depth.stride != depth.first || at.y % p.height.stride != height.first) continue;
    for (size_t t = 0; t < shifts.size(); ++t) {
      const i64 z = at.z / p.depth.stride + shifts[t][0], y = at.y / p.height.stride + shifts[t][1];
      const i64 line = (at.image * p.depth.input + z) * p.height.input + y;
      const bool exists = inside(z, p.depth.input) && inside(y, p.height.input);
      lines[t] = exists ? source + line * p.width.input * p.source_pitch : nullptr;
    }
    for (i64 j = 0, x = width.first; x < p.width.output; ++j, x += p.width.stride) {
      const auto find = [&](i64 t) {
        const i64 column = j + shifts[t][2];
        return lines[t] && inside(column, p.width.input) ? lines[t] + column * p.source_pitch : nullptr;
      };
      if (is_depthwise(p)) {
        for (size_t t = 0; t < inputs.size(); ++t) inputs[t] = find(t);
        sum_depthwise(p, inputs.data(), windows.taps, row * p.width.output + x, epilogue);
      } else {
        windows.add(row * p.width.output + x, find);
      }
    }
  }
  windows.flush();
}

bool tiles_the_output(const PlanAxis& axis) {
  return axis.kernel == axis.stride && axis.dilation == 1 && !axis.padding &&
         axis.output == axis.input * axis.stride;
}

// Each output has one tap, so each tap is a 1x1 layer whose results lie a stride apart.
void spread_row(const PlanConvolution& p, const float* source, const Epilogue& epilogue, i64 row,
                Span panels) {
  const Pixel at(row, p.depth.output, p.height.output, 1);
  const i64 line =
      (at.image * p.depth.input + at.z / p.depth.stride) * p.height.input + at.y / p.height.stride;
  const i64 taps = p.depth.kernel * p.height.kernel * p.width.kernel;
  const i64 first_tap = (at.z % p.depth.stride * p.height.kernel + at.y % p.height.stride) * p.width.kernel;
  const float* rows = source + line * p.width.input * p.source_pitch;
  Lookahead none;
  for (i64 x = 0; x < p.width.stride; ++x) {
    const Epilogue phase = epilogue.spaced(x, p.width.stride);
    for (i64 first = panels.begin * kPanel; first < panels.end * kPanel; first += kPanel) {
      const i64 channels = std::min(kPanel, p.outputs - first);
      const float* weights =
          p.weights + (first * taps + (first_tap + x) * round_up(channels, kWidth)) * p.inputs;
      multiply_panel({rows, p.source_pitch, weights, p.inputs, weights, 0}, phase,
                     {row * p.width.input, p.width.input, first, channels}, {}, none);
    }
  }
}

}  // namespace

int dnnl_ops_plan_transposed_convolution(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanConvolution*>(problem);
  const auto* source = static_cast<const float*>(operands[0]);
  const Epilogue epilogue(p, operands[1], operands[2]);
  const auto depth = phases(p.depth), height = phases(p.height), width = phases(p.width);
  const i64 rows = p.batch * p.depth.output * p.height.output, each = ceil_div(p.outputs, kPanel);
  const i64 phase_width = ceil_div(p.width.output, p.width.stride),
            panels = is_depthwise(p) ? 1 : p.groups * each;
  const auto channel = [&](i64 panel) {
    return panel == panels ? p.groups * p.outputs : panel / each * p.outputs + panel % each * kPanel;
  };
  const bool is_tiled = p.groups == 1 && p.width.input >= 12 && tiles_the_output(p.depth) &&
                        tiles_the_output(p.height) && tiles_the_output(p.width);
  const Grid grid(threads, rows, panels, 0.1, 8.0 * height.size() / phase_width);
  const i64 work = rows * p.width.output * (panels * (p.inputs + 16) * 2 + p.groups);
  parallel(threads, grid.down * grid.across, work, [&](Span tasks) {
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      const Span band = share(rows, grid.down, task / grid.across);
      const Span own = share(panels, grid.across, task % grid.across);
      IndirectWindows windows(p, epilogue, own);
      const Pieces blocks(band.size(), std::max<i64>(96 / phase_width, 1) * height.size());
      for (i64 b = 0; b < blocks.count; ++b) {
        const Span block{band.begin + blocks[b].begin, band.begin + blocks[b].end};
        if (is_tiled) {
          for (i64 row = block.begin; row < block.end; ++row) spread_row(p, source, epilogue, row, own);
        } else {
          for (const Phase& z : depth)
            for (const Phase& y : height)
              for (const Phase& x : width) sum_phase(p, source, block, z, y, x, windows, epilogue);
        }
        epilogue.late({block.begin * p.width.output, block.size() * p.width.output, channel(own.begin),
                       channel(own.end) - channel(own.begin)});
      }
    }
  });
  return PLAN_DONE;
}
