// Windows of one element.
#include "kernels.hpp"

namespace pooling {

void run_copy(const Call& call) {
  constexpr i64 kPage = 4096;
  const i64 bytes = call.source_elements() * element_bytes(call.dtype);
  parallel(call, ceil_div(bytes, kPage), [&](Span pages) {
    const i64 begin = pages.begin * kPage, end = std::min(pages.end * kPage, bytes);
    std::memcpy(static_cast<char*>(call.target) + begin, static_cast<const char*>(call.source) + begin,
                end - begin);
  });
}

}  // namespace pooling
