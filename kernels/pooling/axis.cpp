#include "axis.hpp"

namespace pooling {

Window Axis::window(i64 target) const {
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

i64 Axis::most_taps() const {
  if (adaptive()) return std::min(ceil_div(sources(), targets()) + 1, sources());
  return std::min(transposed_ ? ceil_div(extent(), a_.stride) : a_.kernel, sources());
}

Span Axis::reach(Span targets) const {
  if (adaptive() || (transposed_ && !slides())) {
    const Window first = window(targets.begin), last = window(targets.end - 1);
    return {first.start, std::max(last.start + last.taps, first.start)};
  }
  const i64 shift = transposed_ ? a_.padding - extent() + 1 : -a_.padding;
  return {targets.begin * a_.stride + shift, (targets.end - 1) * a_.stride + shift + extent()};
}

i64 Axis::most_reach(i64 count) const {
  if (adaptive()) return std::min(count * sources() / targets() + 2, sources());
  return transposed_ ? (count + extent() - 2) / a_.stride + 2 : (count - 1) * a_.stride + extent();
}

i64 Axis::divisor(i64 o) const {
  if (adaptive()) return adaptive_window(o, a_.input, a_.output).taps;
  const i64 start = o * a_.stride - a_.padding, margin = count_padding_ ? a_.padding : 0;
  return std::min(start + a_.kernel, a_.input + margin) - std::max(start, -margin);
}

}  // namespace pooling
