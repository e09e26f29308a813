// Cheaper page faults for large outputs.
#pragma once

#include <sys/mman.h>

#include "simd/vector.hpp"

// Memory that is fresh from the system pays a fault for each page, which can cost several times the kernel.
// Huge pages, where the system grants them on request, need one fault in 512.
inline void prefer_huge_pages(void* memory, i64 bytes) {
#ifdef MADV_HUGEPAGE
  constexpr i64 kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const i64 begin = round_up(intptr_t(memory), kHugePage),
            end = (intptr_t(memory) + bytes) / kHugePage * kHugePage;
  unsigned char resident = 1;
  mincore(reinterpret_cast<void*>(end - kHugePage), 1, &resident);
  if (!(resident & 1)) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}
