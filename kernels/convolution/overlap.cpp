// Sums the taps of a transposed convolution that fall on each output pixel.
#include <vector>

#include "epilogue.hpp"

namespace {

// For each output position, the offsets in the source of the taps that reach it.
std::vector<std::vector<i64>> arrivals(const PlanAxis& axis, i64 pixel_step, i64 tap_step) {
  std::vector<std::vector<i64>> offsets(axis.output);
  for (i64 i = 0; i < axis.input; ++i) {
    for (i64 k = 0; k < axis.kernel; ++k) {
      const i64 position = i * axis.stride - axis.padding + k * axis.dilation;
      if (inside(position, axis.output)) offsets[position].push_back(i * pixel_step + k * tap_step);
    }
  }
  return offsets;
}

}  // namespace

int dnnl_ops_plan_overlap(const void* problem, void* const* operands, int threads) {
  void *source = operands[0], *target = operands[1], *residual = operands[2];
  const auto& p = *static_cast<const PlanConvolution*>(problem);
  const Epilogue epilogue(p, target, residual);
  const i64 line = p.width.input * p.source_pitch, plane = p.height.input * line;
  const i64 tap_line = p.width.kernel * p.outputs, tap_plane = p.height.kernel * tap_line;
  const auto depth = arrivals(p.depth, plane, tap_plane), height = arrivals(p.height, line, tap_line);
  const auto width = arrivals(p.width, p.source_pitch, p.outputs);
  const i64 rows = p.batch * p.depth.output * p.height.output, channels = p.groups * p.outputs;
  parallel(threads, rows, rows * p.width.output * channels * 2, [&](Span own) {
    std::vector<i64> lines;
    for (i64 row = own.begin; row < own.end; ++row) {
      const Pixel at(row, p.depth.output, p.height.output, 1);
      lines.clear();
      for (i64 z : depth[at.z])
        for (i64 y : height[at.y]) lines.push_back(at.image * p.depth.input * plane + z + y);
      for (i64 x = 0, pixel = row * p.width.output; x < p.width.output; ++x, ++pixel) {
        for (i64 group = 0; group < p.groups; ++group) {
          const float* from = static_cast<const float*>(source) + group * p.depth.kernel * tap_plane;
          cover(p.outputs, [&](i64 c, i64 lanes) {
            Floats sum{};
            for (i64 start : lines)
              for (i64 offset : width[x]) sum += get(from + start + offset + c, lanes);
            epilogue.early<1>({pixel, 1, group * p.outputs + c, lanes}, [=](int) { return sum; });
          });
        }
      }
      epilogue.late({row * p.width.output, p.width.output, 0, channels});
    }
  });
  return PLAN_DONE;
}
