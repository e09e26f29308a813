// What Python calls, as torch.ops.dpcpp.*. Loading the library registers nothing else.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "device/runtime/allocator.h"
#include "device/runtime/device.h"
#include "device/runtime/pool.h"
#include "fallback/kernels.h"
#include "fallback/relabel.h"

namespace dpcpp {
namespace {

// Whether a plugin has put anything at PrivateUse1, with or without giving it a name.
bool is_taken() {
  return at::isPrivateUse1HooksRegistered() || c10::impl::hasDeviceGuardImpl(kType) ||
         c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(c10::DispatchKey::PrivateUse1);
}

void start(int64_t cache_ceiling) {
  Pool::instance().set_ceiling(cache_ceiling);
  register_allocators();
  register_guard();
  register_hooks();
  register_ddp_timer();
  register_kernels();
}

std::tuple<int64_t, int64_t, int64_t, int64_t> memory_usage() {
  const Pool::Usage usage = Pool::instance().usage();
  return {usage.allocated, usage.reserved, usage.peak_allocated, usage.peak_reserved};
}

void empty_cache() { Pool::instance().empty_cache(); }
void reset_peaks() { Pool::instance().reset_peaks(); }

at::Tensor as_cpu(const at::Tensor& tensor) { return relabel_with_gradient(tensor, c10::kCPU); }
at::Tensor as_dpcpp(const at::Tensor& tensor) { return relabel_with_gradient(tensor, the_device()); }

}  // namespace

TORCH_LIBRARY(dpcpp, m) {
  m.def("is_taken", is_taken);
  m.def("start", start);
  m.def("memory_usage", memory_usage);
  m.def("empty_cache", empty_cache);
  m.def("reset_peaks", reset_peaks);
  m.def("as_cpu", as_cpu);
  m.def("as_dpcpp", as_dpcpp);
  m.def("move_into", move_into);
}

}  // namespace dpcpp
