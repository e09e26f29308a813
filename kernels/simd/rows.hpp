// Vectors of float32, runs of any length, and each thread's working memory.
#pragma once

#include <memory>

#include "simd/parallel.hpp"

#define UNROLL _Pragma("GCC unroll 32")

using Floats = Vec<float>;
constexpr i64 kWidth = kLanes<float>;

inline Floats get(const float* from) { return load<Floats>(from); }

// The first `count` lanes, or all if there are that many. The others are zero.
inline Floats get(const float* from, i64 count) {
  if (count >= kWidth) [[likely]]
    return get(from);
#if defined(__AVX512F__) && VECTOR_BYTES == 64
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
  return _mm256_maskload_ps(from, __m256i(iota<float>() < int32_t(count)));
#else
  Floats v{};
  for (i64 i = 0; i < count; ++i) v[i] = from[i];
  return v;
#endif
}

// Copies `count` elements that are fewer than 2 * N, as two pieces that may overlap.
template <int N>
inline void copy_few(float* to, const float* from, i64 count) {
  if (count >= N) {
    std::memcpy(to, from, N * sizeof(float));
    std::memcpy(to + count - N, from + count - N, N * sizeof(float));
  } else if constexpr (N > 1) {
    copy_few<N / 2>(to, from, count);
  }
}

inline void put(float* to, Floats v, i64 count) {
  if (count >= kWidth) [[likely]]
    return store(to, v);
  float lanes[kWidth];
  store(lanes, v);
  copy_few<kWidth / 2>(to, lanes, count);
}

// Calls f(i, lanes) for vectors that cover `count` elements. The last may overlap the one before.
template <class F>
inline void cover(i64 count, F f) {
  if (count < kWidth) return f(0, count);
  for (i64 i = 0; i < count - kWidth; i += kWidth) f(i, kWidth);
  f(count - kWidth, kWidth);
}

inline void copy_run(float* to, const float* from, i64 count) {
  if (count < kWidth) return copy_few<kWidth / 2>(to, from, count);
  cover(count, [=](i64 i, i64) { store(to + i, get(from + i)); });
}

// Memory that stays with the thread, since fresh pages would cost more than many a step.
template <int Which = 0>
inline float* workspace(i64 count) {
  static thread_local std::unique_ptr<Scratch<float>> memory;
  static thread_local i64 capacity = 0;
  if (count > capacity) {
    memory = std::make_unique<Scratch<float>>(count);
    capacity = count;
  }
  return memory->data();
}

// Part `part` of `total` things cut into `parts` nearly equal ones.
inline Span share(i64 total, i64 parts, i64 part) {
  return {total * part / parts, total * (part + 1) / parts};
}

inline bool inside(i64 position, i64 size) { return uint64_t(position) < uint64_t(size); }

// A position in an image, in the order of memory.
struct Pixel {
  i64 image, z, y, x;
  Pixel(i64 index, i64 depth, i64 height, i64 width)
      : image(index / (depth * height * width)),
        z(index / (height * width) % depth),
        y(index / width % height),
        x(index % width) {}
  void advance(i64 depth, i64 height, i64 width) {
    if (++x < width) return;
    if (x = 0; ++y < height) return;
    if (y = 0; ++z < depth) return;
    z = 0, ++image;
  }
};
