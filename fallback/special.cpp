#include "fallback/special.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/tensor_split_native.h>
#include <ATen/ops/view_native.h>

#include "device/runtime/allocator.h"
#include "fallback/kernels.h"
#include "fallback/relabel.h"

namespace dpcpp {
namespace {

constexpr c10::DispatchKeySet kDenseKeys(c10::DispatchKey::PrivateUse1);

// torch.use_deterministic_algorithms(True) promises known values even here.
at::Tensor initialised(at::Tensor tensor) {
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory()) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

at::Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<at::Device> device, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  check_index(device.value_or(the_device()));
  return initialised(
      at::detail::empty_generic(size, device_allocator(), kDenseKeys, c10::dtype_or_default(dtype), format));
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device> device, std::optional<bool>) {
  check_index(device.value_or(the_device()));
  return initialised(at::detail::empty_strided_generic(size, stride, device_allocator(), kDenseKeys,
                                                       c10::dtype_or_default(dtype)));
}

void to_copy(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  std::optional<at::Tensor> relabelled = requested_relabel(arguments(op, stack)[0].toTensor());
  if (!relabelled) return run_cpu_kernel(op, keys, stack);
  torch::jit::drop(*stack, op.schema().arguments().size());
  stack->emplace_back(std::move(*relabelled));
}

// There is one stream, and nothing is pending on it.
void record_stream(at::Tensor&, at::Stream) {}

// With this, `module.to()` keeps its Parameter objects, and so tied weights and optimizers' references.
bool can_take_data_of(const at::Tensor& self, const at::Tensor& from) {
  const auto in_host_memory = [](const at::Tensor& t) { return is_plain(t) && (t.is_cpu() || on_dpcpp(t)); };
  return (in_host_memory(self) && in_host_memory(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

// Other devices take a fused kernel, which rounds differently from CPU's product. The in-place form does not.
at::Tensor dropout(const at::Tensor& input, double p, bool train) {
  if (!train || !(p > 0 && p < 1) || input.sym_numel() == 0) return at::native::dropout(input, p, train);
  at::Tensor noise = at::ones_like(input);
  return input.mul(at::dropout_(noise, p, train));
}

// The composite kernel wants its indices on CPU.
std::vector<at::Tensor> tensor_split(const at::Tensor& self, const at::Tensor& indices, int64_t dim) {
  return at::native::tensor_split(self, indices.cpu(), dim);
}

}  // namespace

void register_basics(torch::Library& aten) {
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("_to_copy", torch::CppFunction::makeFromBoxedFunction<to_copy>());
  aten.impl("record_stream", TORCH_FN(record_stream));
}

void register_composites(torch::Library& aten) {
  aten.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_data_of));
  aten.impl("dropout", TORCH_FN(dropout));
  aten.impl("tensor_split.tensor_indices_or_sections", TORCH_FN(tensor_split));
}

}  // namespace dpcpp
