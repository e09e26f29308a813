// Strided blocks of elements, and their way into and out of the type that sums are taken in.
#pragma once

#include "resampling.h"
#include "simd/parallel.hpp"

namespace resampling {

// NCHW has many planes of one channel, and channels_last one plane for each sample.
enum Dim { kPlane, kDepth, kHeight, kWidth, kChannel, kDims };

struct Box {
  char* data;
  i64 size[kDims], stride[kDims];  // in elements

  i64 elements() const { return size[0] * size[1] * size[2] * size[3] * size[4]; }
  // How far the last element is from the first.
  i64 extent() const {
    i64 last = 0;
    for (int d = 0; d < kDims; ++d) last += (size[d] - 1) * stride[d];
    return last;
  }
  Box densely_at(void* memory) const {
    Box box = *this;
    box.data = static_cast<char*>(memory);
    for (i64 d = kDims - 1, step = 1; d >= 0; step *= size[d--]) box.stride[d] = step;
    return box;
  }
};

// The whole source and target of a problem, without addresses. Where the source's samples do not continue
// its planes, the boxes hold one sample, and `repeats` of them follow each other.
struct Tensors {
  Box source, target;
  i64 repeats, source_repeat;

  explicit Tensors(const DnnlOpsInterpolation& problem);
};

// Copies into dense float32 or float64. Along a dimension that has a list, element i is element list[i].
void read_box(i64 dtype, const Box& from, const int32_t* const (&lists)[kDims], void* to);
// Rounds dense float32 into bfloat16 or float16. The last dimension of `to` is dense.
void write_box(i64 dtype, const float* from, const Box& to);

}  // namespace resampling
