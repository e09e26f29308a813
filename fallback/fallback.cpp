// Any op on the device's tensors, by its CPU kernel and with no copy.
#include <c10/core/GradMode.h>

#include "device/runtime/allocator.h"
#include "device/runtime/generator.h"
#include "fallback/autocast_state.h"
#include "fallback/call.h"
#include "fallback/kernels.h"
#include "fallback/relabel.h"

namespace dpcpp {

void run_cpu_kernel(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  c10::SmallVector<at::Tensor, 8> originals;
  Call call;
  std::optional<bool> device_asked;
  // sparse.mm keeps what its backward needs only if it sees that a gradient is asked for.
  const bool shows_gradients = keys.has(c10::DispatchKey::SparseCsr) && c10::GradMode::is_enabled();
  const c10::Argument* argument = op.schema().arguments().data();
  for (c10::IValue& value : arguments(op, stack)) {
    const bool written = is_written(*argument++);
    if (value.isDevice()) {
      device_asked = value.toDevice().type() == kType;
      if (*device_asked) {
        check_index(value.toDevice());
        value = c10::Device(c10::kCPU);
      }
    } else if (value.isGenerator()) {
      const at::Generator generator = value.toGenerator();
      if (generator.defined() && generator.device().type() == kType)
        value = generator.get<Generator>()->cpu();
    } else {
      change_tensors(value, [&](at::Tensor& tensor) {
        const bool ask = shows_gradients && on_dpcpp(tensor) && tensor.requires_grad();
        originals.push_back(std::exchange(tensor, call.to_cpu(tensor, written)));
        if (ask) tensor.set_requires_grad(true);
      });
    }
  }
  const bool to_device = device_asked.value_or(call.saw_device());
  {
    DeviceAutocastOnCpu autocast(call.saw_device());
    PooledScope pooled(to_device);
    op.redispatchBoxed(with_cpu_backend(keys), stack);
  }
  call.write_back();
  for (c10::IValue& value : results(op, stack)) {
    change_tensors(value, [&](at::Tensor& tensor) { call.hand_back(tensor, to_device); });
  }
}

}  // namespace dpcpp
