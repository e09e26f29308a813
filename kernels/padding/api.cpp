// The C interface.
#include "padding/rows.hpp"
#include "simd/pages.hpp"

int dnnl_ops_pad(const DnnlOpsPadding* problem, const void* source, void* target, void*, int threads) {
  constexpr int kBytes[] = {4, 8, 2, 2, 1, 1};  // in the order of the dtypes
  const DnnlOpsPadding& p = *problem;
  const i64 pixels = p.backward ? p.depth.input * p.height.input * p.width.input
                                : p.depth.output * p.height.output * p.width.output;
  prefer_huge_pages(target, p.batch * p.planes * pixels * p.channels * kBytes[p.dtype]);
  try {
    p.backward ? padding::pad_backward(p, source, target, threads)
               : padding::pad_forward(p, source, target, threads, kBytes[p.dtype]);
  } catch (const std::bad_alloc&) {
    return 1;
  }
  return 0;
}
