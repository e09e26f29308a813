// Copies between the layouts of torch and those of the kernels.
#pragma once

#include "simd/rows.hpp"

// Element (c, p) lies at data + c * channel + p * pixel.
template <class A>
struct Matrix {
  A* data;
  i64 channel, pixel;
  Matrix at(i64 c, i64 p) const { return {data + c * channel + p * pixel, channel, pixel}; }
  operator Matrix<const A>() const { return {data, channel, pixel}; }
};

// It is quick where each side has a step of 1.
void copy_matrix(Matrix<const float> from, Matrix<float> to, i64 channels, i64 pixels);

bool all_finite(const float* values, i64 count);

// A dense batch.
template <class A>
struct Images {
  A* data;
  i64 channels, pixels;
  bool channels_last;
  Matrix<A> operator[](i64 image) const {
    return {data + image * channels * pixels, channels_last ? 1 : pixels, channels_last ? channels : 1};
  }
};

// Fetches the pixels that will be copied next, a few cache lines at a time, while the multipliers are busy.
// The hardware loses track of so many planes.
class Prefetcher {
 public:
  void add(Matrix<const float> from, i64 channels, i64 pixels) {
    Region region{intptr_t(from.data), channels, from.channel, pixels};
    if (from.pixel != 1) region = {region.start, pixels, from.pixel, channels};
    if (region.pitch == region.length) region = {region.start, 1, 0, channels * pixels};
    lines_ += region.rows * (region.length / 16 + 1);
    if (region.rows > 0 && region.length > 0) regions_[count_++] = region;
  }

  // Before the first `fetch`.
  void spread_over(i64 calls) { lines_ = std::min<i64>(ceil_div(lines_, calls), 48); }

  void fetch() {
    for (i64 left = lines_; left > 0 && at_ < count_;) {
      Region& region = regions_[at_];
      for (; left > 0 && done_ <= region.length; --left, done_ += 16)
        __builtin_prefetch(reinterpret_cast<const void*>(region.start + done_ * sizeof(float)), 0, 2);
      if (done_ <= region.length) return;
      done_ = 0, region.start += region.pitch * sizeof(float), at_ += !--region.rows;
    }
  }

 private:
  struct Region {
    intptr_t start;
    i64 rows, pitch, length;
  } regions_[2];
  i64 count_ = 0, at_ = 0, done_ = 0, lines_ = 0;
};
