#include "machine.h"

#include "simd/best_isa.hpp"
#include "simd/parallel.hpp"

namespace {

// The part of `bytes` that goes with some of `tasks`, cut at whole vectors.
Span share_of(i64 bytes, Span some, i64 tasks) {
  const i64 each = round_up(ceil_div(bytes, tasks), VECTOR_BYTES);
  return {std::min(some.begin * each, bytes), std::min(some.end * each, bytes)};
}

}  // namespace

void dnnl_ops_floor(const void* source, i64 source_bytes, void* target, i64 target_bytes, int threads) {
  using V = Vec<uint8_t>;
  // Reading and writing take turns in small steps, as in a real kernel, so that they overlap in memory.
  const i64 tasks = std::max<i64>(std::min(source_bytes, target_bytes) / (4 * VECTOR_BYTES), 1);
  parallel(threads, tasks, (source_bytes + target_bytes) / 4, [=](Span some) {
    const Span reads = share_of(source_bytes, some, tasks), writes = share_of(target_bytes, some, tasks);
    const i64 read_step = share_of(source_bytes, {0, 1}, tasks).end,
              write_step = share_of(target_bytes, {0, 1}, tasks).end;
    const char* const from = static_cast<const char*>(source);
    char* const to = static_cast<char*>(target);
    V seen = {};
    i64 read = reads.begin, written = writes.begin;
    for (i64 step = 1; step <= some.size(); ++step) {
      const i64 read_end = std::min(reads.begin + step * read_step, reads.end);
      const i64 write_end = std::min(writes.begin + step * write_step, writes.end);
      for (; read + 2 * VECTOR_BYTES <= read_end; read += 2 * VECTOR_BYTES) {
        seen |= load<V>(from + read) | load<V>(from + read + VECTOR_BYTES);
      }
      for (; written + VECTOR_BYTES <= write_end; written += VECTOR_BYTES) store(to + written, seen);
    }
    for (; read < reads.end; ++read) seen[0] |= from[read];
    std::memset(to + written, seen[0], writes.end - written);
    asm volatile("" : : "m"(seen));  // keeps the reads of a share that writes nothing
  });
}

i64 dnnl_ops_multiply_add(i64 rounds, int threads) {
  constexpr int kSums = 12;  // enough to hide the latency of two units
  parallel(threads, threads, kParallelCells, [=](Span) {
    Vec<float> sums[kSums];
    unrolled<kSums>([&](int i) { sums[i] = Vec<float>{} + float(i + 3); });
    for (i64 round = 0; round < rounds; ++round)
      unrolled<kSums>([&](int i) { sums[i] = sums[i] * 0.5f + 1; });
    unrolled<kSums - 1>([&](int i) { sums[0] += sums[i + 1]; });
    const Vec<float> total = sums[0];
    asm volatile("" : : "m"(total));
  });
  return 2 * kSums * kLanes<float> * rounds * threads;
}

int dnnl_ops_best_isa(void) { return best_isa(); }

int dnnl_ops_is_amd(void) {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return 0;
#endif
}
