// grid_sample works on blocks of the output's places: it reads their coordinates from the grid, turns those
// into patches or stencils, and applies these to each channel. The axes are in the grid's order: width,
// height, depth.
#pragma once

#include "lanes.hpp"
#include "resampling.h"

namespace resampling {

// What one vector of places reads, as whole boxes that lie inside the input and so need no tests. At a
// border, taps are moved, merged or given no weight, which changes nothing unless an element is not finite.
template <class A>
struct Patch {
  Vec<Int<A>> corner;
  Vec<A> weights[3][4];  // The nearest mode has one, which is 0 outside the input.
};

// The same as PyTorch's own terms, for any strides, sizes and values.
template <class A>
struct Stencil {
  // The offset of a tap outside the input. It stays negative when those of the other axes are added.
  static constexpr int32_t kOutside = -(1 << 29);
  Vec<Int<A>> offsets[3][4];
  Vec<A> weights[3][4];
};

constexpr int taps_on_an_axis(i64 mode) {
  return mode == DNNL_OPS_GRID_NEAREST ? 1 : mode == DNNL_OPS_GRID_LINEAR ? 2 : 4;
}

inline i64 places_of(const DnnlOpsGridSample& problem) {
  return problem.outputs[0] * problem.outputs[1] * problem.outputs[2];
}

// Makes the grid's rows as long as its strides allow.
inline DnnlOpsGridSample with_joined_rows(DnnlOpsGridSample problem) {
  i64 &width = problem.outputs[2], &step = problem.grid_strides[4];
  for (int d = 1; d >= 0; --d) {
    if (width == 1) step = problem.grid_strides[2 + d];
    if (problem.outputs[d] > 1 && problem.grid_strides[2 + d] != width * step) break;
    width *= std::exchange(problem.outputs[d], 1);
  }
  return problem;
}

// A dense run for each axis, in the type of the sums, and padded to whole vectors.
struct Coordinates {
  void* data;
  i64 pitch, places;
};

// `grid` points at one sample.
void read_coordinates(const DnnlOpsGridSample& problem, const void* grid, i64 first, const Coordinates& to);

// Returns whether any patch meets a border.
bool place_patches(const DnnlOpsGridSample& problem, const Coordinates& coordinates, void* patches);
void place_stencils(const DnnlOpsGridSample& problem, const Coordinates& coordinates, void* stencils);

// One sample's input, and the first of some places in its output.
struct Block {
  const void* source;
  void* target;
  i64 places;
  i64 ahead;  // how far from its own a place's taps will be a few rows later, if the grid is smooth
};

bool takes_patches(const DnnlOpsGridSample& problem);
// Returns false, with the block unfinished, where only stencils give the right answer.
bool apply_patches(const DnnlOpsGridSample& problem, const void* patches, bool at_border, const Block& block);
void apply_stencils(const DnnlOpsGridSample& problem, const void* stencils, const Block& block);

}  // namespace resampling
