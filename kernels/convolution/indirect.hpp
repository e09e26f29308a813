// Direct sums for output pixels that lie anywhere. Each tap of each window is found through a pointer.
#pragma once

#include <vector>

#include "epilogue.hpp"
#include "matmul/product.hpp"

class IndirectWindows {
 public:
  // It writes `panels` of the outputs, counted across the groups, and leaves the epilogue's late part undone.
  IndirectWindows(const PlanConvolution& p, const Epilogue& epilogue, Span panels)
      : p_(p), epilogue_(epilogue), panels_(panels), zeros_(p.groups * p.inputs) {}

  // The taps of the weights that these windows have. Change them only after `flush`.
  std::vector<i64> taps;

  // find(t) gives the input pixel under taps[t], or null where that is padding.
  template <class Find>
  void add(i64 pixel, Find find) {
    const i64 count = taps.size();
    if (!size_) rows_.resize(kMost * count);
    const float** rows = rows_.data() + size_ / kTileRows * kTileRows * count + size_ % kTileRows;
    for (i64 t = 0; t < count; ++t) {
      const float* row = find(t);
      rows[t * kTileRows] = row ? row : zeros_.data();
    }
    pixels_[size_] = pixel;
    if (++size_ == kMost) flush();
  }

  // The whole window of an ordinary convolution's output.
  void add_window(const float* source, const Pixel& at);

  void flush();

 private:
  static constexpr i64 kMost = 16 * kTileRows;
  const PlanConvolution& p_;
  const Epilogue& epilogue_;
  const Span panels_;
  const std::vector<float> zeros_;
  std::vector<const float*> rows_;  // [tiles, taps, kTileRows]
  i64 pixels_[kMost], size_ = 0;
};
