// The device's memory. Large blocks are kept when freed, so that their next user pays no page faults.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <cstddef>
#include <deque>
#include <mutex>

namespace dpcpp {

class Pool {
 public:
  struct Usage {
    size_t allocated = 0;  // asked for, and in use
    size_t reserved = 0;   // held from the system: in use or idle
    size_t peak_allocated = 0;
    size_t peak_reserved = 0;
  };

  // Never destroyed: tensors outlive static destructors.
  static Pool& instance();

  // Pinned blocks are CPU tensors' memory, and count in no figure.
  void* allocate(size_t bytes, bool pinned);
  // False if the block is not from this pool.
  bool release(void* data);
  bool is_pinned(const void* data);

  void empty_cache();
  void set_ceiling(size_t bytes);
  Usage usage();
  void reset_peaks();

 private:
  struct Live {
    size_t bytes;
    bool pinned;
  };
  struct Idle {
    void* data;
    size_t capacity;
  };

  Pool();
  void* take_idle(size_t capacity);
  void* obtain(size_t bytes);
  void trim(size_t limit);

  std::mutex mutex_;
  ska::flat_hash_map<const void*, Live> live_;
  std::deque<Idle> idle_;  // the longest unused first
  size_t idle_bytes_ = 0;
  size_t live_bytes_ = 0;
  size_t working_set_ = 0;  // the most that was in use at once, since the cache was last emptied
  size_t ceiling_ = 0;
  Usage usage_;
};

}  // namespace dpcpp
