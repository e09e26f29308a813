// Autocast's settings, as CPU kernels see them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "device/runtime/device.h"

// The few functions of <ATen/autocast_mode.h> that we call. That header includes every op's, which would
// double the time of the build. If one of these changes, the link fails.
namespace at::autocast {

TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API void set_autocast_enabled(at::DeviceType device_type, bool enabled);
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API Tensor cached_cast(at::ScalarType to_type, const Tensor& arg, c10::DeviceType device_type);

}  // namespace at::autocast

namespace dpcpp {

// While one lives, CPU's autocast is the device's. The ops that a CPU kernel calls are subject to it.
class DeviceAutocastOnCpu {
 public:
  explicit DeviceAutocastOnCpu(bool wanted = true) {
    constexpr c10::DispatchKeySet both(
        {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastPrivateUse1});
    if (!wanted || c10::impl::tls_local_dispatch_key_set().excluded_.has_all(both)) return;
    before_ = get(c10::kCPU);
    set(get(kType));
  }
  ~DeviceAutocastOnCpu() {
    if (before_) set(*before_);
  }
  DeviceAutocastOnCpu(const DeviceAutocastOnCpu&) = delete;

 private:
  struct Settings {
    bool enabled;
    at::ScalarType dtype;
  };

  static Settings get(c10::DeviceType device) {
    return {at::autocast::is_autocast_enabled(device), at::autocast::get_autocast_dtype(device)};
  }
  static void set(Settings settings) {
    at::autocast::set_autocast_enabled(c10::kCPU, settings.enabled);
    at::autocast::set_autocast_dtype(c10::kCPU, settings.dtype);
  }

  std::optional<Settings> before_;
};

}  // namespace dpcpp
