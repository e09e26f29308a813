#include "device/runtime/pool.h"

#include <c10/core/Allocator.h>
#include <c10/core/alignment.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "device/runtime/device.h"

namespace dpcpp {
namespace {

// Below this, malloc reuses its own memory.
constexpr size_t kLarge = size_t{128} << 10;
// Idle blocks total at most twice the working set, or this much if that is more.
constexpr size_t kSmallestLimit = size_t{256} << 20;

// Four sizes to an octave, so that a block serves shapes near its own. Its untouched tail costs no memory.
size_t capacity_for(size_t bytes) {
  if (bytes < kLarge) return bytes;
  const size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

void* from_system(size_t capacity) {
  void* data = nullptr;
  if (capacity < kLarge) return posix_memalign(&data, c10::gAlignment, capacity) == 0 ? data : nullptr;
  data = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, capacity, MADV_HUGEPAGE);
  return data;
}

void tell_profiler(void* data, int64_t change, const Pool::Usage& usage) {
  if (c10::memoryProfilingEnabled()) {
    c10::reportMemoryUsageToProfiler(data, change, usage.allocated, usage.reserved, the_device());
  }
}

}  // namespace

Pool& Pool::instance() {
  static Pool* pool = new Pool;
  return *pool;
}

Pool::Pool() {
  // A child must not inherit the mutex locked by a thread that it does not have.
  constexpr auto unlock = [] { instance().mutex_.unlock(); };
  pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
}

void* Pool::allocate(size_t bytes, bool pinned) {
  if (bytes == 0) return nullptr;
  std::unique_lock lock(mutex_);
  void* data = obtain(bytes);
  live_.emplace(data, Live{bytes, pinned});
  live_bytes_ += capacity_for(bytes);
  working_set_ = std::max(working_set_, live_bytes_);
  if (pinned) return data;
  usage_.allocated += bytes;
  usage_.reserved += capacity_for(bytes);
  usage_.peak_allocated = std::max(usage_.peak_allocated, usage_.allocated);
  usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.reserved);
  const Usage now = usage_;
  lock.unlock();
  tell_profiler(data, bytes, now);
  return data;
}

bool Pool::release(void* data) {
  std::unique_lock lock(mutex_);
  const auto found = live_.find(data);
  if (found == live_.end()) return false;
  const auto [bytes, pinned] = found->second;
  live_.erase(found);
  const size_t capacity = capacity_for(bytes);
  live_bytes_ -= capacity;
  if (capacity < kLarge) {
    std::free(data);
  } else {
    // A block past the limit goes first, so that it does not push the others out on its way.
    const size_t limit = std::min(ceiling_, std::max(kSmallestLimit, 2 * working_set_));
    idle_.insert(capacity > limit ? idle_.begin() : idle_.end(), Idle{data, capacity});
    idle_bytes_ += capacity;
    usage_.reserved += capacity;
    trim(limit);
  }
  if (pinned) return true;
  usage_.allocated -= bytes;
  usage_.reserved -= capacity;
  const Usage now = usage_;
  lock.unlock();
  tell_profiler(data, -static_cast<int64_t>(bytes), now);
  return true;
}

bool Pool::is_pinned(const void* data) {
  std::lock_guard lock(mutex_);
  const auto found = live_.find(data);
  return found != live_.end() && found->second.pinned;
}

void Pool::empty_cache() {
  std::lock_guard lock(mutex_);
  trim(0);
  working_set_ = live_bytes_;
}

void Pool::set_ceiling(size_t bytes) {
  std::lock_guard lock(mutex_);
  ceiling_ = bytes;
  trim(bytes);
}

Pool::Usage Pool::usage() {
  std::lock_guard lock(mutex_);
  return usage_;
}

void Pool::reset_peaks() {
  std::lock_guard lock(mutex_);
  usage_.peak_allocated = usage_.allocated;
  usage_.peak_reserved = usage_.reserved;
}

// The most recently freed block of this size, which is the likeliest to be in the CPU's caches.
void* Pool::take_idle(size_t capacity) {
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                  [&](const Idle& block) { return block.capacity == capacity; });
  if (found == idle_.rend()) return nullptr;
  void* data = found->data;
  idle_.erase(std::next(found).base());
  idle_bytes_ -= capacity;
  usage_.reserved -= capacity;
  return data;
}

void* Pool::obtain(size_t bytes) {
  const size_t capacity = capacity_for(bytes);
  void* data = capacity < kLarge ? nullptr : take_idle(capacity);
  if (!data) data = from_system(capacity);
  if (data) return data;
  trim(0);
  data = from_system(capacity);
  TORCH_CHECK_WITH(OutOfMemoryError, data, "dpcpp is out of memory: it can't allocate ", bytes,
                   " bytes, with ", usage_.allocated, " bytes in use and its cache released.");
  return data;
}

void Pool::trim(size_t limit) {
  while (idle_bytes_ > limit) {
    const Idle block = idle_.front();
    idle_.pop_front();
    munmap(block.data, block.capacity);
    idle_bytes_ -= block.capacity;
    usage_.reserved -= block.capacity;
  }
}

}  // namespace dpcpp
