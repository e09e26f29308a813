// Composite kernels that call a device's inner loop directly, where no dispatcher's fallback can see it.
#include <ATen/native/DispatchStub.h>
#include <ATen/native/SparseTensorUtils.h>

#include "fallback/kernels.h"

// torch ships no header for it. Weak, so that a torch without it still gets the device.
namespace at::native {
using FlattenIndices = Tensor (*)(const Tensor&, IntArrayRef);
DECLARE_DISPATCH(FlattenIndices, flatten_indices_stub)
[[gnu::weak]] extern decltype(flatten_indices_stub) flatten_indices_stub;
}  // namespace at::native

namespace dpcpp {

// This one serves the check that a sparse tensor is coalesced, which `torch.load` makes.
void register_stubs() {
  if (!&at::native::flatten_indices_stub) return;
  at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(
      [](const at::Tensor& indices, at::IntArrayRef size) {
        return at::sparse::flatten_indices(indices.cpu(), size).to(indices.device());
      });
}

}  // namespace dpcpp
