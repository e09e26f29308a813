// DistributedDataParallel times its steps, and warns about a device that has no timer. CPU's serves.
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "device/runtime/device.h"

// A torch built without torch.distributed lacks it.
namespace c10d {
[[gnu::weak]] decltype(TimerRegistry) TimerRegistry;
}

namespace dpcpp {

void register_ddp_timer() {
  if (!&c10d::TimerRegistry) return;
  c10d::TimerRegistry()->Register(
      kType, [](c10::Device) { return c10d::TimerRegistry()->Create(c10::kCPU, c10::Device(c10::kCPU)); });
}

}  // namespace dpcpp
