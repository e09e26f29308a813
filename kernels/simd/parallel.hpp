// Threads and their scratch memory.
//
// Kernels cut their work into tasks by shape alone, so results are the same bits at any thread count.
#pragma once

#include <omp.h>

#include <atomic>
#include <new>

#include "simd/vector.hpp"

struct Span {
  i64 begin, end;
  i64 size() const { return end - begin; }
};

// Calls f(i) for vectors that cover `span`, the last one overlapping the one before.
template <i64 Width, class F>
inline void each_vector(Span span, F f) {
  for (i64 i = span.begin, last = span.end - Width;; i = std::min(i + Width, last)) {
    f(i);
    if (i >= last) break;
  }
}

// With less work than this, in cells read and written, waking a team costs more than it saves.
constexpr i64 kParallelCells = 24 * 1024;

// The bits of this thread's floating-point control register that torch.set_flush_denormal sets.
#if defined(__SSE2__)
inline uint64_t flush_mode() { return _mm_getcsr() & 0x8040; }
inline void toggle_flush_mode(uint64_t bits) { _mm_setcsr(_mm_getcsr() ^ bits); }
#elif defined(__aarch64__)
inline uint64_t float_control() {
  uint64_t control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
}
inline uint64_t flush_mode() { return float_control() & 1 << 24; }
inline void toggle_flush_mode(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(float_control() ^ bits)); }
#else
inline uint64_t flush_mode() { return 0; }
inline void toggle_flush_mode(uint64_t) {}
#endif

// While it lives, this thread treats denormals as `mode` says. torch sets the mode of the calling thread
// only, and a result must not depend on which thread computed it.
class FlushMode {
 public:
  explicit FlushMode(uint64_t mode) : differing_(mode ^ flush_mode()) { toggle(); }
  FlushMode(const FlushMode&) = delete;
  ~FlushMode() { toggle(); }

 private:
  void toggle() const {
    if (differing_) toggle_flush_mode(differing_);
  }
  uint64_t differing_;
};

// Calls work(span) once on each thread, with that thread's share of the tasks.
template <class F>
void parallel(int threads, i64 tasks, i64 cells, F work) {
  if (threads == 1 || tasks == 1 || cells < kParallelCells) return work(Span{0, tasks});
  std::atomic<bool> failed = false;
  const uint64_t callers_mode = flush_mode();
  // Always the whole team: GNU OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
  {
    const FlushMode mode(callers_mode);
    const i64 team = omp_get_num_threads(), member = omp_get_thread_num();
    const Span share{ceil_div(tasks * member, team), ceil_div(tasks * (member + 1), team)};
    try {
      if (share.size()) work(share);
    } catch (const std::bad_alloc&) {
      failed = true;
    }
  }
  if (failed) throw std::bad_alloc();
}

// Cuts `total` into the fewest equal pieces of at most about `most`, each a multiple of `unit` but the last.
struct Pieces {
  i64 total = 1, size = 1, count = 1;
  Pieces() = default;
  Pieces(i64 total, i64 most, i64 unit = 1)
      : total(total),
        size(std::min(round_up(ceil_div(total, ceil_div(total, std::max<i64>(most, 1))), unit), total)),
        count(ceil_div(total, size)) {}
  Span operator[](i64 piece) const { return {piece * size, std::min((piece + 1) * size, total)}; }
};

// Uninitialised memory on a cache line's boundary.
template <class A>
class Scratch {
 public:
  explicit Scratch(i64 count) : memory_(::operator new(count * sizeof(A) + kLine)) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete(memory_); }
  A* data() const { return reinterpret_cast<A*>(round_up(reinterpret_cast<intptr_t>(memory_), kLine)); }
  A& operator[](i64 i) const { return data()[i]; }

 private:
  static constexpr i64 kLine = 64;
  void* memory_;
};
