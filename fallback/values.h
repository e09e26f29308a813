// Walks over the boxed arguments and results of an op.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>

#include <span>

namespace dpcpp {

using Op = c10::OperatorHandle;
using Stack = torch::jit::Stack;

inline std::span<c10::IValue> arguments(const Op& op, Stack* stack) {
  return std::span(*stack).last(op.schema().arguments().size());
}

inline std::span<c10::IValue> results(const Op& op, Stack* stack) {
  return std::span(*stack).last(op.schema().returns().size());
}

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

inline bool may_hold_tensors(const c10::IValue& value) {
  if (!value.isList()) return false;
  const auto items = value.toListRef();
  return !items.empty() && (items[0].isTensor() || items[0].isNone() || items[0].isList());
}

// Calls `visit` on each defined tensor in `value`, which may be a list, or a list of lists.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (may_hold_tensors(value)) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// Like for_each_tensor, but `change` may assign to the tensor. A list that the caller holds is left whole.
template <typename Change>
void change_tensors(c10::IValue& value, const Change& change) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) change(value.toTensor());
  } else if (may_hold_tensors(value)) {
    auto list = std::move(value).toList();
    if (list.use_count() > 1) list = list.copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.extract(i);
      change_tensors(item, change);
      list.set(i, std::move(item));
    }
    value = std::move(list);
  }
}

inline c10::DispatchKeySet with_cpu_backend(c10::DispatchKeySet keys) {
  return keys.remove_backend(c10::BackendComponent::PrivateUse1Bit) |
         c10::DispatchKeySet(c10::BackendComponent::CPUBit);
}

inline bool may_be_mixed(c10::DispatchKeySet keys) {
  return keys.has_backend(c10::BackendComponent::CPUBit) && c10::GradMode::is_enabled();
}

// The keys that lead to the kernel which ours at autograd's key stands in front of.
inline c10::DispatchKeySet to_stock_autograd(c10::DispatchKeySet keys) {
  using c10::DispatchKey;
  const c10::DispatchKeySet below = keys & c10::after_autograd_keyset;
  if (!keys.has(DispatchKey::PythonDispatcher)) return below.add(DispatchKey::AutogradOther);
  // Compilers put kernels of their own at autograd's keys. Let them choose as they do for CPU.
  return with_cpu_backend(below).add(DispatchKey::PythonDispatcher).add(DispatchKey::AutogradCPU);
}

}  // namespace dpcpp
