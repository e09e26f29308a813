#include "epilogue.hpp"

namespace {

KERNEL void apply(const Epilogue& epilogue, const float* sums, Span pixels, i64 channels) {
  for (i64 pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    for (i64 c = 0; c < channels; c += kWidth) {
      Floats sum[1][1] = {{get(sums + pixel * channels + c, channels - c)}};
      epilogue.early(sum, {pixel, 1, c, channels - c});
    }
  }
  epilogue.late({pixels.begin, pixels.size(), 0, channels});
}

}  // namespace

int dnnl_ops_plan_epilogue(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanSums*>(problem);
  const Epilogue epilogue(p.epilogue, p.target_pitch, operands[1], operands[2]);
  const Pieces blocks(p.pixels, 2048 / p.channels);
  parallel(threads, blocks.count, 2 * p.pixels * p.channels, [&](Span own) {
    for (i64 b = own.begin; b < own.end; ++b)
      apply(epilogue, static_cast<const float*>(operands[0]), blocks[b], p.channels);
  });
  return PLAN_DONE;
}
