// A pooling problem: three axes, each a list of windows.
#pragma once

#include "kernels.h"
#include "simd/parallel.hpp"

struct Window {
  i64 start, taps;  // real cells only
};

// Maps each target position to its window of source positions. Transposed, it maps each input cell to the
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
  // Whether the forward pass has one window, which holds every cell.
  bool is_whole() const { return a_.output == 1 && a_.dilation == 1 && a_.kernel - a_.padding >= a_.input; }
  // Whether its windows lie side by side, and wholly within the input.
  bool tiles_input() const {
    return a_.kernel && a_.stride == extent() && a_.dilation == 1 && !a_.padding &&
           a_.output * a_.kernel <= a_.input;
  }
  bool slides() const { return !adaptive() && a_.stride == 1; }
  // Whether each window starts at most one cell after the one before.
  bool spreads() const { return adaptive() ? targets() >= sources() : transposed_; }

  Window window(i64 target) const {
    if (adaptive()) return adaptive_window(target, sources(), targets());
    if (transposed_) {
      const i64 reach = target + a_.padding;
      const i64 first = std::min(ceil_div(std::max<i64>(reach - extent() + 1, 0), a_.stride), a_.output);
      return {first, std::max<i64>(std::min(quotient(reach, a_.stride) + 1, a_.output) - first, 0)};
    }
    i64 start = target * a_.stride - a_.padding;
    const i64 end = std::min(start + extent(), a_.input);
    if (a_.dilation == 1) return {std::max<i64>(start, 0), end - std::max<i64>(start, 0)};
    if (start < 0) start += round_up(-start, a_.dilation);
    return start < end ? Window{start, ceil_div(end - start, a_.dilation)} : Window{0, 0};
  }

  i64 most_taps() const {
    if (adaptive()) return std::min(ceil_div(sources(), targets()) + 1, sources());
    return std::min(transposed_ ? ceil_div(extent(), a_.stride) : a_.kernel, sources());
  }

  // The positions that some targets' windows reach, with those in the padding where windows are evenly
  // spaced.
  Span reach(Span targets) const {
    if (adaptive() || (transposed_ && !slides())) {
      const Window first = window(targets.begin), last = window(targets.end - 1);
      return {first.start, std::max(last.start + last.taps, first.start)};
    }
    const i64 shift = transposed_ ? a_.padding - extent() + 1 : -a_.padding;
    return {targets.begin * a_.stride + shift, (targets.end - 1) * a_.stride + shift + extent()};
  }

  Span real(Span positions) const {
    return {std::clamp<i64>(positions.begin, 0, sources()), std::clamp<i64>(positions.end, 0, sources())};
  }

  // A bound on the size of reach() for this many targets, and roughly its inverse.
  i64 most_reach(i64 count) const {
    if (adaptive()) return std::min(count * sources() / targets() + 2, sources());
    return transposed_ ? (count + extent() - 2) / a_.stride + 2 : (count - 1) * a_.stride + extent();
  }
  i64 targets_within(i64 cells) const {
    return std::max<i64>(cells * targets() / std::max(sources(), targets()), 1);
  }

  // What an average divides forward output `o` by, as far as this axis goes.
  i64 divisor(i64 o) const {
    if (adaptive()) return adaptive_window(o, a_.input, a_.output).taps;
    const i64 start = o * a_.stride - a_.padding, margin = count_padding_ ? a_.padding : 0;
    return std::min(start + a_.kernel, a_.input + margin) - std::max(start, -margin);
  }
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

// One call: the problem, its buffers and its threads.
struct Call {
  i64 planes, channels;
  Axis depth, height, width;
  i64 divisor;  // of every window of an average, or 0 if they differ
  const void* source;
  void* target;
  void* indices;
  int index_bytes, threads;

  bool is_whole() const { return depth.is_whole() && height.is_whole() && width.is_whole(); }
  i64 source_pixels() const { return depth.sources() * height.sources() * width.sources(); }
  i64 target_pixels() const { return depth.targets() * height.targets() * width.targets(); }
  i64 source_cells() const { return planes * source_pixels() * channels; }
  i64 target_cells() const { return planes * target_pixels() * channels; }
};

template <class F>
void parallel(const Call& call, i64 tasks, F work) {
  parallel(call.threads, tasks, call.source_cells() + call.target_cells(), work);
}
