#include "call.hpp"

#include <cfenv>

namespace pooling {

Call::Call(const DnnlOpsProblem& problem, const void* source, void* target, void* indices, int threads)
    : is_max(problem.reduction == DNNL_OPS_MAX),
      backward(problem.backward),
      dtype(problem.dtype),
      index_bytes(problem.index_bytes),
      lane_bytes(std::max<i64>(element_bytes(dtype), is_max && !index_bytes ? 2 : 4)),
      planes(problem.planes),
      channels(problem.channels),
      depth(problem.axes[0], problem.count_padding, backward),
      height(problem.axes[1], problem.count_padding, backward),
      width(problem.axes[2], problem.count_padding, backward),
      divisor(problem.divisor),
      dense(!problem.strides.planes_per_batch),
      strides(problem.strides),
      source(source),
      target(target),
      indices(indices),
      threads(threads) {
  if (!divisor && depth.has_one_divisor() && height.has_one_divisor() && width.has_one_divisor())
    divisor = depth.divisor(0) * height.divisor(0) * width.divisor(0);
  // An axis of one element has no stride of its own.
  if (dense || channels == 1) strides.channel = 1;
  if (dense || width.sources() == 1) strides.pixel = channels;
  if (dense || height.sources() == 1) strides.row = width.sources() * strides.pixel;
  if (dense || depth.sources() == 1) strides.depth = height.sources() * strides.row;
  if (dense) strides.plane = depth.sources() * strides.depth, strides.planes_per_batch = planes;
  simplify_axes();
  if (strides.batch == strides.planes_per_batch * strides.plane) strides.planes_per_batch = planes;
  source_extent = plane_start(planes - 1) + (depth.sources() - 1) * strides.depth +
                  (height.sources() - 1) * strides.row + (width.sources() - 1) * strides.pixel +
                  (channels - 1) * strides.channel + 1;
}

// Restates the problem with fewer axes, and with longer rows.
void Call::simplify_axes() {
  for (Axis* axis : {&depth, &height, &width}) {
    const bool copies = axis->sources() == 1 && axis->targets() == 1 && axis->window(0).taps == 1;
    if (copies && (is_max || divisor || axis->divisor(0) == 1)) *axis = Axis();
  }
  // An axis with one window leaves no trace in the output's order, so it can go where the source has it.
  const auto order = [](Axis& outer, i64& outer_stride, Axis& inner, i64& inner_stride) {
    const bool is_free = outer.targets() == 1 || inner.targets() == 1;
    if (is_free && inner.sources() > 1 && outer.sources() > 1 && outer_stride < inner_stride)
      std::swap(outer, inner), std::swap(outer_stride, inner_stride);
  };
  for (int pass = 0; pass < 2 && !dense && !index_bytes; ++pass)
    order(height, strides.row, width, strides.pixel), order(depth, strides.depth, height, strides.row);
  if (depth.sources() == 1) strides.depth = height.sources() * strides.row;
  // With no index to count them in, axes that are left as they are just make more planes, or more channels.
  if (dense && !index_bytes && depth.is_identity()) {
    planes *= std::exchange(depth, Axis()).sources();
    if (height.is_identity()) planes *= std::exchange(height, Axis()).sources();
    strides.plane = strides.depth = height.sources() * strides.row, strides.planes_per_batch = planes;
  }
  for (int moves = 0; moves < 2 && width.is_identity(); ++moves) {
    // Channels_last kernels go a pixel at a time, which for tall windows is against memory's order.
    const bool tall =
        channels > 1 && !backward && height.most_taps() > 9 && 2 * height.stride() >= height.kernel();
    const bool joins = !index_bytes && has_dense_rows() && (tall || width.sources() * channels < lanes());
    if (width.sources() > 1 && !joins) break;
    channels *= width.sources();
    width = std::exchange(height, std::exchange(depth, Axis()));
    strides.pixel = width.sources() > 1 ? strides.row : channels;
    strides.row = height.sources() > 1 ? strides.depth : width.sources() * strides.pixel;
    strides.depth = height.sources() * strides.row;
  }
  if (height.is_identity() && height.sources() == 1) {
    height = std::exchange(depth, Axis());
    if (height.sources() > 1) strides.row = strides.depth;
    strides.depth = height.sources() * strides.row;
  }
}

void parallel(const Call& call, i64 tasks, FunctionRef<void(Span)> work) {
  ::parallel(call.threads, tasks, call.source_elements() + call.target_elements(), [&](Span share) {
    // The CPU's sticky flag tells for free whether any sum overflowed.
    if (call.sums() && std::fetestexcept(FE_OVERFLOW)) std::feclearexcept(FE_OVERFLOW);
    work(share);
    if (call.sums() && std::fetestexcept(FE_OVERFLOW)) call.needs_mending = true;
  });
}

}  // namespace pooling
