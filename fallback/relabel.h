// To relabel a tensor is to show the same bytes under the other device.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "device/runtime/device.h"

namespace dpcpp {

inline bool on_dpcpp(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl()->is_privateuseone(); }

// Strided, with nothing but a storage behind it.
bool is_plain(const at::Tensor& tensor);

// A storage over the bytes of `owner`, which it keeps alive. It is valid until `owner` is resized.
c10::DataPtr borrow_bytes(const c10::Storage& owner, c10::Device label);
c10::Storage borrow(const c10::Storage& owner, c10::Device label);
// The owner of a borrowed storage. Null for any other, and for one that has been resized since.
c10::StorageImpl* lender(const c10::Storage& storage);

// A tensor of any layout on `label`, over the storages that `storage_for` gives for those of `tensor`.
// It shares the version counter, and has no history.
at::Tensor relabel(const at::Tensor& tensor, c10::Device label,
                   c10::function_ref<c10::Storage(const c10::Storage&)> storage_for);

// Moves a CPU tensor to the device as it is, if nobody else can see it or its storage.
bool adopt(const at::Tensor& tensor);

// A relabel that may outlive the call and passes gradients. To autograd, torch.func and tracers it is
// `to(label)`, so they need no rule for it. Tensors that they wrap, and sparse ones, are really copied.
at::Tensor relabel_with_gradient(const at::Tensor& tensor, c10::Device label);
// For the kernel of `_to_copy`: the relabel, if this is the call made by relabel_with_gradient.
std::optional<at::Tensor> requested_relabel(const at::Tensor& tensor);

// Makes the device storage under `tensor` use the memory of the CPU storage under `host`.
void move_into(const at::Tensor& tensor, const at::Tensor& host);

}  // namespace dpcpp
