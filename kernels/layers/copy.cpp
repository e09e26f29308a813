#include "copy.hpp"

namespace {

constexpr i64 kLine = 16;  // elements of a cache line

// Turns four columns of up to a vector's worth of rows into four rows.
inline void turn(const float* from, i64 from_pitch, float* to, i64 to_pitch, i64 rows) {
  Floats v[4];
  UNROLL for (int j = 0; j < 4; ++j) {
    v[j] = load_groups<float>([&](int g) { return from + std::min<i64>(4 * g + j, rows - 1) * from_pitch; });
  }
  const Floats a = unzip<0>(v[0], v[1]), b = unzip<1>(v[0], v[1]);
  const Floats c = unzip<0>(v[2], v[3]), d = unzip<1>(v[2], v[3]);
  put(to, unzip<0>(a, c), rows), put(to + to_pitch, unzip<0>(b, d), rows);
  put(to + 2 * to_pitch, unzip<1>(a, c), rows), put(to + 3 * to_pitch, unzip<1>(b, d), rows);
}

// to[column, row] = from[row, column], in squares of whole cache lines. `Down` says that the long runs are
// those of the target. The last vector and the last four columns may overlap those before.
template <bool Down>
KERNEL void transpose(const float* from, i64 from_pitch, float* to, i64 to_pitch, i64 rows, i64 columns) {
  const auto piece = [&](i64 r, i64 c, i64 count) {
    r = std::min(r, rows - count), c = std::min(c, columns - 4);
    turn(from + r * from_pitch + c, from_pitch, to + c * to_pitch + r, to_pitch, count);
  };
  if (rows < kWidth) {
    for (i64 c = 0; c < columns; c += 4) piece(0, c, rows);
    return;
  }
  for (i64 outer = 0; outer < (Down ? columns : rows); outer += kLine) {
    for (i64 inner = 0; inner < (Down ? rows : columns); inner += kLine) {
      const i64 top = Down ? inner : outer, bottom = std::min(top + kLine, rows);
      const i64 left = Down ? outer : inner, right = std::min(left + kLine, columns);
      if constexpr (Down) {
        for (i64 c = left; c < right; c += 4)
          for (i64 r = top; r < bottom; r += kWidth) piece(r, c, kWidth);
      } else {
        for (i64 r = top; r < bottom; r += kWidth)
          for (i64 c = left; c < right; c += 4) piece(r, c, kWidth);
      }
    }
  }
}

}  // namespace

void copy_matrix(Matrix<const float> from, Matrix<float> to, i64 channels, i64 pixels) {
  if (from.pixel == 1 && to.pixel == 1 && pixels > 1) {
    for (i64 c = 0; c < channels; ++c) copy_run(to.at(c, 0).data, from.at(c, 0).data, pixels);
  } else if (from.channel == 1 && to.channel == 1) {
    for (i64 p = 0; p < pixels; ++p) copy_run(to.at(0, p).data, from.at(0, p).data, channels);
  } else if (from.pixel == 1 && to.channel == 1 && pixels >= 4) {
    transpose<false>(from.data, from.channel, to.data, to.pixel, channels, pixels);
  } else if (from.channel == 1 && to.pixel == 1 && channels >= 4) {
    transpose<true>(from.data, from.pixel, to.data, to.channel, pixels, channels);
  } else {
    for (i64 c = 0; c < channels; ++c)
      for (i64 p = 0; p < pixels; ++p) *to.at(c, p).data = *from.at(c, p).data;
  }
}

bool all_finite(const float* values, i64 count) {
  Vec<int32_t> found{};
  cover(count, [&](i64 i, i64 lanes) { found |= get(values + i, lanes) * 0.f != 0; });
  return !any(found);
}
