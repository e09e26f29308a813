#include "watch.h"

#include "simd/parallel.hpp"

namespace {

constexpr int kStreams = 8, kSpansAhead = 24;
constexpr i64 kStride = kStreams * VECTOR_BYTES, kBlockBytes = 256 * 1024;

// Both are one to one.
uint64_t mix(uint64_t x) {
  x = (x ^ x >> 31) * 0x9e3779b97f4a7c15;
  return x ^ x >> 29;
}
Vec<uint32_t> mix(Vec<uint32_t> x) {
  x = (x ^ x >> 15) * 0x85ebca6b;
  return x ^ x >> 13;
}

uint64_t digest_block(const char* data, i64 bytes, uint64_t hash) {
  Vec<uint32_t> states[kStreams] = {};
  i64 at = 0;
  for (; at + kStride <= bytes; at += kStride) {
    unrolled<kStreams>(
        [&](int k) { states[k] = mix(states[k] + load<Vec<uint32_t>>(data + at + k * VECTOR_BYTES) + 1); });
  }
  for (const auto& state : states)
    for (int lane = 0; lane < kLanes<uint32_t>; ++lane) hash = mix(hash + state[lane]);
  for (; at < bytes; ++at) hash = mix(hash + uint8_t(data[at]));
  return hash;
}

}  // namespace

int dnnl_ops_unchanged(const i64* spans, i64 count, const char* saved) {
  for (const i64* end = spans + 2 * count; spans != end; saved += spans[1], spans += 2) {
    // They lie all over the heap, and a run has pushed them out of the cache.
    if (end - spans > 2 * kSpansAhead) {
      const i64* later = spans + 2 * kSpansAhead;
      for (i64 at = 0; at < std::min<i64>(later[1], 512); at += 64)
        prefetch_ahead(reinterpret_cast<const void*>(later[0]), at);
    }
    const void* now = reinterpret_cast<const void*>(spans[0]);
    if (spans[1] == 8 ? load<i64>(now) != load<i64>(saved) : std::memcmp(now, saved, spans[1])) return 0;
  }
  return 1;
}

uint64_t dnnl_ops_digest(const char* data, i64 bytes, int threads) {
  if (!bytes) return 0;
  const Pieces blocks(bytes, kBlockBytes, kStride);
  std::atomic<uint64_t> total = 0;
  parallel(threads, blocks.count, bytes / 16, [&](Span own) {
    for (i64 b = own.begin; b < own.end; ++b)
      total += digest_block(data + blocks[b].begin, blocks[b].size(), mix(b + 1));
  });
  return total;
}
