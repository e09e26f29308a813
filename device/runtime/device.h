// The dpcpp device: host memory under torch's PrivateUse1 label.
#pragma once

#include <c10/core/Device.h>

namespace dpcpp {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

inline c10::Device the_device() { return {kType, 0}; }

inline void check_index(c10::Device device) {
  TORCH_CHECK(device.index() <= 0, "There is no device ", device,
              ": dpcpp is this machine's memory and CPU, and every process uses dpcpp:0.");
}

void register_guard();
void register_hooks();
void register_ddp_timer();

}  // namespace dpcpp
