// Transposed convolutions. Outputs that lie a stride apart are reached by the same taps, so each such phase
// is a small ordinary convolution, and needs no memory of its own.
#include "indirect.hpp"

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

void sum_phase(const PlanConvolution& p, const float* source, Span rows, const Phase& depth,
               const Phase& height, const Phase& width, IndirectWindows& windows) {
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
  std::vector<const float*> lines(shifts.size());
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
      windows.add(row * p.width.output + x, [&](i64 t) {
        const i64 column = j + shifts[t][2];
        return lines[t] && inside(column, p.width.input) ? lines[t] + column * p.source_pitch : nullptr;
      });
    }
  }
  windows.flush();
}

}  // namespace

int dnnl_ops_plan_transposed_convolution(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanConvolution*>(problem);
  const auto* source = static_cast<const float*>(operands[0]);
  const Epilogue epilogue(p, operands[1], operands[2]);
  const auto depth = phases(p.depth), height = phases(p.height), width = phases(p.width);
  const i64 rows = p.batch * p.depth.output * p.height.output, each = ceil_div(p.outputs, kPanel);
  const i64 phase_width = ceil_div(p.width.output, p.width.stride), panels = p.groups * each;
  const auto channel = [&](i64 panel) { return panel / each * p.outputs + panel % each * kPanel; };
  const Grid grid(threads, rows, panels, 0.1, 8.0 * height.size() / phase_width);
  const i64 work = rows * p.width.output * panels * (p.inputs + 16) * 2;
  parallel(threads, grid.down * grid.across, work, [&](Span tasks) {
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      const Span band = share(rows, grid.down, task / grid.across);
      const Span own = share(panels, grid.across, task % grid.across);
      IndirectWindows windows(p, epilogue, own);
      const Pieces blocks(band.size(), std::max<i64>(96 / phase_width, 1) * height.size());
      for (i64 b = 0; b < blocks.count; ++b) {
        const Span block{band.begin + blocks[b].begin, band.begin + blocks[b].end};
        for (const Phase& z : depth)
          for (const Phase& y : height)
            for (const Phase& x : width) sum_phase(p, source, block, z, y, x, windows);
        epilogue.late({block.begin * p.width.output, block.size() * p.width.output, channel(own.begin),
                       channel(own.end) - channel(own.begin)});
      }
    }
  });
  return PLAN_DONE;
}
