// Pools one axis of an array whose cells are whole vectors, so that no window needs a shuffle or a mask.
#pragma once

#include <vector>

#include "reductions.hpp"

namespace pooling {

// Van Herk's method, for any windows without gaps. Those that hold one pivot cell are each a suffix of the
// cells before it and a prefix of those after it, so a cell is read at most twice however many windows hold
// it.
class VanHerkPass {
 public:
  VanHerkPass() = default;
  // Cells that are neighbours along the axis lie `inner` cells apart.
  VanHerkPass(const Axis& axis, i64 inner) : inner_(inner), sources_(axis.sources()) {
    windows_.reserve(axis.targets());
    for (i64 target = 0; target < axis.targets(); ++target) {
      const Window window = axis.window(target);
      windows_.push_back({window.start * inner, (window.start + window.taps) * inner});
    }
  }

  // The array is [outer, axis, inner]. Several lines go side by side, which hides each one's latency.
  template <class Op>
  KERNEL void run(const void* from_items, void* to_items, i64 outer) const {
    auto* source = static_cast<const typename Op::Item*>(from_items);
    auto* target = static_cast<typename Op::Item*>(to_items);
    constexpr int kLines = Op::kParts == 1 ? 4 : 2;
    const i64 inner = inner_, targets = windows_.size(), lines = outer * inner;
    const Span* const windows = windows_.data();
    const auto each_line = [](auto f) { unrolled<kLines>(f); };
    for (i64 line = 0, column = 0; line < lines;) {
      const typename Op::Item* from[kLines];
      typename Op::Item *to[kLines], running[kLines], sums[kLines];
      each_line([&](int j) {  // The last line is repeated to fill the batch.
        from[j] = source + column, to[j] = target + column;
        if (++line < lines && ++column == inner)
          column = 0, source += sources_ * inner, target += targets * inner;
      });
      const auto restart = [&] { each_line([&](int j) { running[j] = Op::identity(); }); };
      const auto take = [&](i64 at) {
        each_line([&](int j) { running[j] = Op::combine(running[j], from[j][at]); });
      };
      for (i64 first = 0, end; first < targets; first = end) {
        const i64 pivot = windows[first].end;
        for (end = first + 1; end < targets && windows[end].begin < pivot;) ++end;
        restart();
        for (i64 o = end - 1, at = pivot; o >= first; --o) {
          for (const i64 begin = windows[o].begin; at > begin;) take(at -= inner);
          each_line([&](int j) { to[j][o * inner] = running[j]; });
        }
        restart();
        for (i64 o = first + 1, at = pivot; o < end; ++o) {
          for (const i64 stop = windows[o].end; at < stop; at += inner) take(at);
          each_line([&](int j) { sums[j] = Op::combine(to[j][o * inner], running[j]); });
          each_line([&](int j) { to[j][o * inner] = sums[j]; });
        }
      }
    }
  }

 private:
  i64 inner_ = 0, sources_ = 0;
  std::vector<Span> windows_;
};

}  // namespace pooling
