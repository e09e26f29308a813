// Boxes of pixels: how an image is cut into them, and which source pixels one of them reads.
#pragma once

#include <array>
#include <vector>

#include "copy.hpp"
#include "layers.h"

using Sides = std::array<i64, 3>;

inline Sides sides(const DnnlOpsLayer& p, i64 PlanAxis::* field) {
  return {p.axes[0].*field, p.axes[1].*field, p.axes[2].*field};
}
inline i64 volume(Sides sides) { return sides[0] * sides[1] * sides[2]; }
inline i64 taps(const DnnlOpsLayer& p) { return volume(sides(p, &PlanAxis::kernel)); }

template <class A>
Images<A> input_images(const DnnlOpsLayer& p, A* data) {
  return {data, p.groups * p.inputs, volume(sides(p, &PlanAxis::input)), bool(p.channels_last)};
}
template <class A>
Images<A> output_images(const DnnlOpsLayer& p, A* data) {
  return {data, p.groups * p.outputs, volume(sides(p, &PlanAxis::output)), bool(p.channels_last)};
}

struct Box : std::array<Span, 3> {
  Sides sides() const { return {(*this)[0].size(), (*this)[1].size(), (*this)[2].size()}; }
  i64 size() const { return volume(sides()); }
  // The index of its first pixel in an image.
  i64 start(Sides image) const {
    return ((*this)[0].begin * image[1] + (*this)[1].begin) * image[2] + (*this)[2].begin;
  }
};

// Cuts an image into boxes of about `most` pixels, each of which is one run in memory.
struct Boxes {
  Pieces x, y, z;
  i64 count;
  Boxes(Sides image, i64 most)
      : x(image[2], most),
        y(image[1], most / image[2]),
        z(image[0], most / (image[1] * image[2])),
        count(z.count * y.count * x.count) {}
  Box operator[](i64 i) const {
    return {z[i / (y.count * x.count)], y[i / x.count % y.count], x[i % x.count]};
  }
};

// The inputs that some outputs read, padding included.
inline Span inputs_of(const PlanAxis& axis, Span outputs) {
  return {outputs.begin * axis.stride - axis.padding,
          (outputs.end - 1) * axis.stride - axis.padding + (axis.kernel - 1) * axis.dilation + 1};
}

// A span that holds the outputs that read some inputs.
inline Span outputs_of(const PlanAxis& axis, Span inputs) {
  const i64 first = inputs.begin + axis.padding - (axis.kernel - 1) * axis.dilation;
  return {first / axis.stride, (inputs.end - 1 + axis.padding) / axis.stride + 1};
}

inline Box source_box(const DnnlOpsLayer& p, Box target, bool backward = false) {
  for (int a = 0; a < 3; ++a) target[a] = (backward ? outputs_of : inputs_of)(p.axes[a], target[a]);
  return target;
}

// Copies the pixels of a box that exist in an image. The others keep what `to` holds.
inline void copy_box(Matrix<const float> from, Sides image, const Box& box, Matrix<float> to, i64 channels) {
  Box real;
  for (int a = 0; a < 3; ++a) real[a] = {std::max<i64>(box[a].begin, 0), std::min(box[a].end, image[a])};
  if (real[2].size() <= 0) return;
  for (i64 z = real[0].begin; z < real[0].end; ++z) {
    for (i64 y = real[1].begin; y < real[1].end; ++y) {
      const i64 line = (z - box[0].begin) * box[1].size() + y - box[1].begin;
      copy_matrix(from.at(0, (z * image[1] + y) * image[2] + real[2].begin),
                  to.at(0, line * box[2].size() + real[2].begin - box[2].begin), channels, real[2].size());
    }
  }
}

// Appends where the points of a lattice lie in the copy of a box: `counts` of them, `steps` apart.
inline void add_lattice(std::vector<i64>& offsets, i64 first, Sides counts, Sides steps, Sides box,
                        i64 unit) {
  for (i64 z = 0; z < counts[0]; ++z) {
    for (i64 y = 0; y < counts[1]; ++y) {
      const i64 line = first + (z * steps[0] * box[1] + y * steps[1]) * box[2];
      for (i64 x = 0; x < counts[2]; ++x) offsets.push_back((line + x * steps[2]) * unit);
    }
  }
}
