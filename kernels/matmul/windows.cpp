// Convolutions in int8 and bfloat16: the pixels are encoded once, and each window of them is a row.
#include "linear.hpp"

int dnnl_ops_plan_windows(const void* problem, void* const* operands, int threads) {
  using namespace matmul;
  const auto& p = *static_cast<const PlanWindows*>(problem);
  const auto &depth = p.axes[0], &height = p.axes[1], &width = p.axes[2];
  const auto floats = [&](int operand) { return static_cast<float*>(operands[operand]); };
  const i64 pixels = p.batch * depth.input * height.input * width.input;
  const i64 bytes = encoded_bytes(p.weights, p.channels);
  const auto encode_pixel = [&](i64 pixel, char* to) {
    encode(p.weights, floats(0) + pixel * p.source_pitch, p.channels, to);
  };
  // Where windows do not overlap, each pixel is encoded when it is needed.
  const bool overlap =
      std::any_of(p.axes, p.axes + 3, [](PlanAxis axis) { return axis.kernel > axis.stride; });
  const Scratch<char> encoded(overlap ? pixels * bytes : 0);
  if (overlap) {
    parallel(threads, pixels, pixels * p.channels, [&](Span own) {
      for (i64 pixel = own.begin; pixel < own.end; ++pixel) encode_pixel(pixel, &encoded[pixel * bytes]);
    });
  }
  const PlanLinear linear{.rows = p.batch * depth.output * height.output * width.output,
                          .target_pitch = p.target_pitch,
                          .residual_pitch = p.residual_pitch,
                          .activation = p.activation,
                          .weights = p.weights};
  Layer layer{.p = linear,
              .residual = floats(2),
              .target = floats(1),
              .residual_first = floats(2) && !p.residual_last};
  layer.encoded_row = [&](i64 row, char* to) {
    const Pixel at(row, depth.output, height.output, width.output);
    const auto place = [](const PlanAxis& axis, i64 output, i64 tap) {
      return output * axis.stride - axis.padding + tap * axis.dilation;
    };
    for (i64 i = 0; i < depth.kernel; ++i) {
      for (i64 j = 0; j < height.kernel; ++j) {
        for (i64 k = 0; k < width.kernel; ++k, to += bytes) {
          const i64 z = place(depth, at.z, i), y = place(height, at.y, j), x = place(width, at.x, k);
          const i64 pixel = ((at.image * depth.input + z) * height.input + y) * width.input + x;
          if (!inside(z, depth.input) || !inside(y, height.input) || !inside(x, width.input))
            std::memset(to, 0, bytes);
          else if (overlap)
            std::memcpy(to, &encoded[pixel * bytes], bytes);
          else
            encode_pixel(pixel, to);
        }
      }
    }
  };
  if (std::all_of(p.axes, p.axes + 3,
                  [](PlanAxis a) { return a.kernel * a.stride == 1 && !a.padding && a.input == a.output; }))
    layer.encoded_row = encode_pixel;
  run(layer, threads);
  return PLAN_DONE;
}
