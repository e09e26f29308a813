// The few functions of <ATen/autocast_mode.h> that we call. That header includes every op's, which would
// double the time of the build. If one of these changes, the link fails.
#pragma once

#include <ATen/core/Tensor.h>

namespace at::autocast {

TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API void set_autocast_enabled(at::DeviceType device_type, bool enabled);
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API Tensor cached_cast(at::ScalarType to_type, const Tensor& arg, c10::DeviceType device_type);

}  // namespace at::autocast
