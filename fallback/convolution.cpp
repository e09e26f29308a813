// Filters and large float32 layers go to kernels written in Python, which have aten's arguments in another
// namespace. Other convolutions are told apart here, so that they pay nothing for it.
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "fallback/kernels.h"
#include "fallback/special.h"

namespace dpcpp {
namespace {

// While Python has a call, whatever comes back here is meant for the CPU kernel.
thread_local bool in_python = false;

bool may_gain(const at::Tensor& input, const at::Tensor& weight, bool transposed) {
  if (weight.dim() < 3 || weight.dim() > 5 || input.dim() != weight.dim()) return false;
  if (!transposed && weight.size(1) == 1) return true;
  const double products = double(input.numel()) * weight.numel() / std::max<int64_t>(input.size(1), 1);
  return input.scalar_type() == at::kFloat && products >= 1 << 20;
}

template <bool kBackward>
void convolve(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  static const Op ours = c10::Dispatcher::singleton().findSchemaOrThrow(
      kBackward ? "dpcpp::convolution_backward" : "dpcpp::convolution", "");
  const auto values = arguments(op, stack);
  const at::Tensor &input = values[kBackward].toTensor(), &weight = values[kBackward + 1].toTensor();
  if (in_python || !may_gain(input, weight, values[kBackward + 6].toBool()))
    return run_cpu_kernel(op, keys, stack);
  in_python = true;
  const auto leave = c10::make_scope_exit([] { in_python = false; });
  ours.redispatchBoxed(keys, stack);
}

}  // namespace

void register_convolutions(torch::Library& aten) {
  auto& ours = *new torch::Library(torch::Library::FRAGMENT, "dpcpp", std::nullopt, __FILE__, __LINE__);
  const auto like = [](const char* name) { return c10::Dispatcher::singleton().findSchemaOrThrow(name, ""); };
  ours.def(like("aten::_convolution").schema().cloneWithName("convolution", ""));
  ours.def(like("aten::convolution_backward").schema().cloneWithName("convolution_backward", ""));
  aten.impl("_convolution", torch::CppFunction::makeFromBoxedFunction<convolve<false>>());
  aten.impl("convolution_backward", torch::CppFunction::makeFromBoxedFunction<convolve<true>>());
}

}  // namespace dpcpp
