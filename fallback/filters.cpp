// Convolutions with one input channel for each group go to kernels written in Python, which have aten's
// arguments under other names. The rest are told apart here, so that they pay nothing for it.
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "fallback/kernels.h"
#include "fallback/special.h"

namespace dpcpp {
namespace {

// While Python has a call, whatever comes back here is meant for the CPU kernel.
thread_local bool in_python = false;

template <bool kBackward>
void convolve(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  static const Op filter = c10::Dispatcher::singleton().findSchemaOrThrow(
      kBackward ? "dpcpp::filter_backward" : "dpcpp::filter", "");
  const auto values = arguments(op, stack);
  const at::Tensor &input = values[kBackward].toTensor(), &weight = values[kBackward + 1].toTensor();
  const bool transposed = values[kBackward + 6].toBool();
  const bool is_filter = !transposed && weight.dim() >= 3 && weight.dim() <= 5 && weight.size(1) == 1;
  if (!is_filter || input.dim() != weight.dim() || in_python) return run_cpu_kernel(op, keys, stack);
  in_python = true;
  const auto leave = c10::make_scope_exit([] { in_python = false; });
  filter.redispatchBoxed(keys, stack);
}

}  // namespace

void register_filters(torch::Library& aten) {
  auto& ours = *new torch::Library(torch::Library::FRAGMENT, "dpcpp", std::nullopt, __FILE__, __LINE__);
  const auto like = [](const char* name) { return c10::Dispatcher::singleton().findSchemaOrThrow(name, ""); };
  ours.def(like("aten::_convolution").schema().cloneWithName("filter", ""));
  ours.def(like("aten::convolution_backward").schema().cloneWithName("filter_backward", ""));
  aten.impl("_convolution", torch::CppFunction::makeFromBoxedFunction<convolve<false>>());
  aten.impl("convolution_backward", torch::CppFunction::makeFromBoxedFunction<convolve<true>>());
}

}  // namespace dpcpp
