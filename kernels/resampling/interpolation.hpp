// An interpolation that is ready to run: all that depends only on its problem.
#pragma once

#include <memory>

#include "box.hpp"

namespace resampling {

// By what is done along the width, which is where they differ.
enum class Kernel {
  kPickElements,  // nearest, an element or a pixel at a time
  kPickShuffled,  // nearest, where the row grows
  kNoWidthPass,
  kWidthShuffled,
  kWidthDotted,
  kWidthPixels,  // channels_last, and rows of fewer than 16 bytes
};

class Interpolation {
 public:
  virtual ~Interpolation() = default;
  virtual Kernel kernel() const = 0;
  virtual void run(const void* source, void* target, int threads) const = 0;
};

// Copies elements of any type: the forward pass of the nearest modes.
std::unique_ptr<Interpolation> plan_nearest(const DnnlOpsInterpolation& problem);
// One pass for each axis, over tiles that stay in the cache: everything else.
std::unique_ptr<Interpolation> plan_separable(const DnnlOpsInterpolation& problem);

}  // namespace resampling
