// Runs one reduction on one storage type, by the kernel that suits the shape.
#pragma once

#include "blocks.hpp"
#include "ops.hpp"
#include "pixels.hpp"
#include "scalar.hpp"
#include "separable.hpp"
#include "stacks.hpp"
#include "whole.hpp"

// Returns whether an index needs mending.
template <class Op, class T>
bool pool_vectors(const Call& call) {
  if constexpr (!(Op::kSums && Op::kMarks)) {
    if (Whole<Op, T>::suits(call)) return Whole<Op, T>(call).run();

    if constexpr (kTuned<Op, T>) {
      if (!call.width.transposed() && Blocks::suit(call)) return pool_blocks<Op, T>(call);
    }
    if (suits_pixels<Op>(call)) return pool_pixels<Op, T>(call);
  }
  if constexpr (kTuned<Op, T>) {
    using OnFloats = Stacks<std::conditional_t<std::is_same_v<typename Op::Lane, float>, Op, Max<float>>, T>;
    if (OnFloats::suits(call)) return OnFloats(call).run();
  }
  const Tiling tiling = Tiling::of<Op>(call, kTuned<Op, T>);
  std::atomic<bool> saw_nan = false;
  if (tiling.fits) {
    parallel(call, tiling.tiles(), [&](Span tiles) {
      Separable<Op, T> worker(call, tiling);
      worker.run(tiles);
      if (worker.saw_nan) saw_nan = true;
    });
  } else {
    parallel(call, call.target_cells(), [&](Span outputs) {
      for (i64 output = outputs.begin; output < outputs.end; ++output) pool_one<Op, T>(call, output);
    });
  }
  return saw_nan;
}

template <class Op, class T>
void pool(const Call& call) {
  [[maybe_unused]] const bool saw_nan = pool_vectors<Op, T>(call);
  if constexpr (Op::kFindsIndices && !std::is_integral_v<T>) {
    if (!saw_nan) return;
    parallel(call, call.target_cells(), [&](Span outputs) {
      for (i64 output = outputs.begin; output < outputs.end; ++output) {
        if (std::isnan(to_real(static_cast<const T*>(call.target)[output]))) pool_one<Op, T>(call, output);
      }
    });
  }
}
