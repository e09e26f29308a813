// One axis of a pooling problem, as a list of windows.
#pragma once

#include "pooling.h"
#include "simd/parallel.hpp"

namespace pooling {

struct Window {
  i64 start, taps;  // real elements only
};

// Maps each target position to its window of source positions. Transposed, it maps each input element to the
// outputs whose windows cover it, which turns a backward pass into one more pooling problem.
class Axis {
 public:
  Axis() = default;
  Axis(const DnnlOpsAxis& axis, bool count_padding, bool transposed)
      : a_(axis), count_padding_(count_padding), transposed_(transposed) {
    if (!a_.kernel && a_.input % a_.output == 0) a_.kernel = a_.stride = a_.input / a_.output;
    if (a_.kernel == 1) a_.dilation = 1;
  }

  i64 sources() const { return transposed_ ? a_.output : a_.input; }
  i64 targets() const { return transposed_ ? a_.input : a_.output; }
  i64 inputs() const { return a_.input; }
  i64 outputs() const { return a_.output; }
  bool adaptive() const { return !a_.kernel; }
  bool transposed() const { return transposed_; }
  i64 kernel() const { return a_.kernel; }
  i64 stride() const { return a_.stride; }
  i64 padding() const { return a_.padding; }
  i64 extent() const { return (a_.kernel - 1) * a_.dilation + 1; }
  i64 tap_step() const { return transposed_ ? 1 : a_.dilation; }
  // Away from the edges, windows this many targets apart differ only by a shift.
  i64 period() const { return transposed_ && !adaptive() ? a_.stride : 1; }

  bool is_identity() const {
    return a_.kernel == 1 && a_.input == a_.output && (a_.stride == 1 || a_.input == 1);
  }
  // Whether the forward pass has one window, which holds every element.
  bool is_whole() const { return a_.output == 1 && a_.dilation == 1 && a_.kernel - a_.padding >= a_.input; }
  // Whether its windows lie side by side, and wholly within the input.
  bool tiles_input() const {
    return a_.kernel && a_.stride == extent() && a_.dilation == 1 && !a_.padding &&
           a_.output * a_.kernel <= a_.input;
  }
  bool slides() const { return !adaptive() && a_.stride == 1; }
  // Whether each window starts at most one element after the one before.
  bool spreads() const { return adaptive() ? targets() >= sources() : transposed_; }

  Window window(i64 target) const;

  i64 most_taps() const;

  // The positions that some targets' windows reach, with those in the padding where windows are evenly
  // spaced.
  Span reach(Span targets) const;

  Span real(Span positions) const {
    return {std::clamp<i64>(positions.begin, 0, sources()), std::clamp<i64>(positions.end, 0, sources())};
  }

  // A bound on the size of reach() for this many targets, and roughly its inverse.
  i64 most_reach(i64 count) const;
  i64 targets_within(i64 elements) const {
    return std::max<i64>(elements * targets() / std::max(sources(), targets()), 1);
  }

  // What an average divides forward output `o` by, as far as this axis goes.
  i64 divisor(i64 o) const;
  bool has_one_divisor() const {
    return a_.output == 1 || (!adaptive() && divisor(0) == a_.kernel && divisor(a_.output - 1) == a_.kernel);
  }

 private:
  static Window adaptive_window(i64 o, i64 from, i64 to) {
    const i64 start = quotient(o * from, to);
    return {start, ceil_div((o + 1) * from, to) - start};
  }

  DnnlOpsAxis a_ = {1, 1, 1, 1, 0, 1};
  bool count_padding_ = false, transposed_ = false;
};

}  // namespace pooling
