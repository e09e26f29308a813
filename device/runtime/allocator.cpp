#include "device/runtime/allocator.h"

#include <utility>

#include "device/runtime/device.h"
#include "device/runtime/pool.h"

namespace dpcpp {
namespace {

thread_local bool pooled = false;
c10::Allocator* stock_allocator = nullptr;

// Raw allocations come back as bare pointers, so one deleter serves the pool's and stock's.
void free_block(void* data) {
  if (data && !Pool::instance().release(data)) stock_allocator->raw_deallocate(data);
}

class PoolAllocator : public c10::Allocator {
 public:
  PoolAllocator(c10::Device label, bool pinned) : label_(label), pinned_(pinned) {}

  c10::DataPtr allocate(size_t bytes) override {
    void* data = Pool::instance().allocate(bytes, pinned_);
    return {data, data, &free_block, label_};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &free_block; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  c10::Device label_;
  bool pinned_;
};

// Outside a PooledScope this is the allocator that it replaced.
class CpuAllocator final : public PoolAllocator {
 public:
  CpuAllocator() : PoolAllocator(c10::kCPU, false) {}

  c10::DataPtr allocate(size_t bytes) override {
    if (pooled) return PoolAllocator::allocate(bytes);
    try {
      return stock_allocator->allocate(bytes);
    } catch (const c10::Error&) {
      Pool::instance().empty_cache();
      return stock_allocator->allocate(bytes);
    }
  }
};

}  // namespace

c10::Allocator* device_allocator() {
  static auto* allocator = new PoolAllocator(the_device(), false);
  return allocator;
}

c10::Allocator* pinned_allocator() {
  static auto* allocator = new PoolAllocator(c10::kCPU, true);
  return allocator;
}

void register_allocators() {
  stock_allocator = c10::GetAllocator(c10::kCPU);
  c10::SetAllocator(c10::kCPU, new CpuAllocator);
  c10::SetAllocator(kType, device_allocator());
}

PooledScope::PooledScope(bool on) : before_(std::exchange(pooled, on)) {}
PooledScope::~PooledScope() { pooled = before_; }

}  // namespace dpcpp
