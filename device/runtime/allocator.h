// torch's three ways into the pool: the device's allocator, the pinned one, and CPU's.
#pragma once

#include <c10/core/Allocator.h>

namespace dpcpp {

c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
void register_allocators();

// While one is on, this thread's CPU allocations come from the pool. CPU kernels allocate the device's
// results, and oneDNN its reordered copies, from the CPU allocator.
class PooledScope {
 public:
  explicit PooledScope(bool on);
  ~PooledScope();
  PooledScope(const PooledScope&) = delete;

 private:
  bool before_;
};

}  // namespace dpcpp
