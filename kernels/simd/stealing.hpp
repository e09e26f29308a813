// Shares tasks among threads that may not be equally fast, as on a busy host or a hybrid CPU.
#pragma once

#include <vector>

#include "simd/rows.hpp"

// Calls work(take) on each thread, where take(task) gives the next task, or false. A thread goes through its
// own share in order, and then helps with the next few shares.
template <class F>
void parallel_stealing(int threads, i64 tasks, i64 cells, F work) {
  if (threads == 1 || tasks == 1 || cells < kParallelCells)
    return work([tasks, next = i64(0)](i64& task) mutable { return (task = next++) < tasks; });
  struct Share {
    std::atomic<i64> next;
    i64 end;
    char apart[112];  // Each has cache lines to itself.
  };
  std::vector<Share> shares(threads);
  for (int i = 0; i < threads; ++i) {
    const Span own = share(tasks, threads, i);
    shares[i].next.store(own.begin, std::memory_order_relaxed), shares[i].end = own.end;
  }
  parallel(threads, threads, cells, [&](Span own) {
    work([&, at = own.begin, end = std::min(own.end + 3, own.begin + threads)](i64& task) mutable {
      for (; at < end; ++at) {
        Share& some = shares[at < threads ? at : at - threads];
        if ((task = some.next.fetch_add(1, std::memory_order_relaxed)) < some.end) return true;
      }
      return false;
    });
  });
}
