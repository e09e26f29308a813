// The kernels that stand above autograd, and so relabel in a way that passes gradients.
#include "device/runtime/allocator.h"
#include "fallback/autocast_state.h"
#include "fallback/kernels.h"
#include "fallback/relabel.h"

namespace dpcpp {
namespace {

// Where an op that works in place has its result. Empty if it makes a new one.
std::optional<c10::Device> written_device(const Op& op, std::span<c10::IValue> values) {
  const c10::FunctionSchema& schema = op.schema();
  std::optional<c10::Device> device;
  if (!schema.returns().empty() && !is_written(schema.returns()[0])) return device;
  for (size_t i = 0; i < values.size() && !device; ++i) {
    if (!is_written(schema.arguments()[i])) continue;
    for_each_tensor(values[i], [&](const at::Tensor& tensor) { device = tensor.device(); });
  }
  return device;
}

// The engine refuses a gradient on another device than its tensor. A relabel's backward brings it home.
void bring_to_one_device(const Op& op, std::span<c10::IValue> values) {
  bool any_cpu = false, any_dpcpp = false, any_gradient = false;
  for (const c10::IValue& value : values) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      any_cpu |= tensor.is_cpu();
      any_dpcpp |= on_dpcpp(tensor);
      any_gradient |= tensor.requires_grad();
    });
  }
  if (!any_cpu || !any_dpcpp || !any_gradient) return;
  const c10::Device home = written_device(op, values).value_or(the_device());
  for (size_t i = 0; i < values.size(); ++i) {
    if (is_written(op.schema().arguments()[i])) continue;
    change_tensors(values[i], [&](at::Tensor& tensor) {
      const bool away = home.is_cpu() ? on_dpcpp(tensor) : tensor.is_cpu() && tensor.requires_grad();
      if (away) tensor = relabel_with_gradient(tensor, home);
    });
  }
}

}  // namespace

void run_whole_on_cpu(const Op& op, c10::DispatchKeySet, Stack* stack) {
  const c10::Argument* argument = op.schema().arguments().data();
  for (c10::IValue& value : arguments(op, stack)) {
    // Autocast casts a leaf once, but would cast its relabel at every step of a sequence.
    const bool cast = (argument++)->name() == "params" && at::autocast::is_autocast_enabled(kType);
    change_tensors(value, [&](at::Tensor& tensor) {
      if (cast) tensor = at::autocast::cached_cast(at::autocast::get_autocast_dtype(kType), tensor, kType);
      if (!on_dpcpp(tensor)) return;
      // Even with gradients off, matmul chooses its kernel by whether the weight asks for one.
      const bool asks = tensor.requires_grad();
      tensor = relabel_with_gradient(tensor, c10::kCPU);
      if (asks && !c10::GradMode::is_enabled()) tensor.set_requires_grad(true);
    });
  }
  {
    DeviceAutocastOnCpu autocast;
    PooledScope pooled(true);
    op.callBoxed(stack);
  }
  for (c10::IValue& value : results(op, stack)) {
    change_tensors(value, [](at::Tensor& tensor) { tensor = relabel_with_gradient(tensor, the_device()); });
  }
}

void differentiate_mixed(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  if (may_be_mixed(keys)) bring_to_one_device(op, arguments(op, stack));
  op.redispatchBoxed(to_stock_autograd(keys), stack);
}

}  // namespace dpcpp
