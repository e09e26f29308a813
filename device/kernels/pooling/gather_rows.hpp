// The backward pass of a maximum on one channel, for windows of 1 or 3 columns with a stride of 1,
// or of 3 with a stride of 2.
//
// Each vector of input cells asks the outputs that cover it whether they chose it. Taps need no masks: one
// that runs off its row reads a window at the far end of another, which cannot have chosen this cell.
#pragma once

#include <array>
#include <vector>

#include "simd/convert.hpp"
#include "simd/parallel.hpp"

inline bool suits_gather_rows(const Call& call) {
  const Axis &depth = call.depth, &height = call.height, &width = call.width;
  const i64 lines = call.planes * depth.targets() * height.targets();
  const bool narrow =
      (width.kernel() == 3 && width.extent() == 3 && width.stride() <= 2) || width.is_identity();
  return call.channels == 1 && narrow && width.targets() >= 12 * width.stride() &&
         depth.most_taps() * height.most_taps() <= 3 && lines >= 64;
}

template <int K, int S, class T, class I>
class GatherRows {
  static constexpr i64 kWidth = kLanes<float>, kTaps = ceil_div(K, S);
  using Sums = std::array<Vec<float>, S>;  // of the even cells, then of the odd ones

  // The output rows that cover one input row, by their first cells within the plane.
  struct Covering {
    int32_t count, starts[3];
  };

 public:
  explicit GatherRows(const Call& call) : call_(call), lead_(call.width.padding() - kTaps + 1) {}

  void run() const {
    const i64 lines = call_.depth.targets() * call_.height.targets();
    parallel(call_, call_.planes * lines, [&](Span share) {
      // A thread lists only the rows that it needs, and at most a few thousand at a time.
      const i64 step = lines <= kMostListed ? share.size() : kMostListed;
      std::vector<Covering> listed(std::min({share.size(), lines, kMostListed}));
      for (i64 first = share.begin; first < share.end; first += step) {
        for (size_t i = 0; i < listed.size(); ++i) listed[i] = covering((first + i) % lines);
        run_lines({first, std::min(first + step, share.end)}, listed.data(), listed.size());
      }
    });
  }

 private:
  static constexpr i64 kMostListed = 4096;

  Covering covering(i64 line) const {
    const i64 depth = quotient(line, call_.height.targets());
    const Window depths = call_.depth.window(depth),
                 rows = call_.height.window(line - depth * call_.height.targets());
    Covering found{};
    for (i64 d = depths.start; d < depths.start + depths.taps; ++d) {
      for (i64 h = rows.start; h < rows.start + rows.taps; ++h) {
        found.starts[found.count++] = (d * call_.height.sources() + h) * call_.width.sources();
      }
    }
    return found;
  }

  KERNEL void run_lines(Span lines, const Covering* listed, i64 listed_count) const {
    const i64 width = call_.width.targets(), pixels = call_.target_pixels(), outputs = call_.source_pixels();
    const i64 lead = lead_, end = call_.source_cells(), reach = call_.width.sources() + kWidth + 2 * kTaps;
    const T* const grads = static_cast<const T*>(call_.source);
    const I* const indices = static_cast<const I*>(call_.indices);
    T* const target = static_cast<T*>(call_.target);
    i64 plane = lines.begin * width / pixels * outputs, pixel = lines.begin * width % pixels;
    for (i64 to = lines.begin * width, stop = lines.end * width, entry = 0; to < stop; to += width) {
      const Covering& rows = listed[entry];
      const i64 count = rows.count;
      // A narrow row spills into the next.
      if (to + S * kWidth > stop ||
          (count && (plane + rows.starts[0] < kTaps || plane + rows.starts[count - 1] + reach > end)))
          [[unlikely]] {
        run_line_by_cells(target + to, pixel, plane, rows);
      } else {
        each_vector<S * kWidth>({0, width}, [&](i64 column) {
          const auto cells = iota<float>() * S + int32_t(pixel + column);
          const i64 first = plane + ((column + lead) >> (S - 1));
          Sums sums{};
          for (i64 r = 0; r < count; ++r) {
            Sums row{};
            with_indices<kTaps>([&](auto... t) {
              const auto tap = [&](i64 at) {
                const auto found = load_indices<float>(indices + at);
                const Vec<float> grad = Cells<T, float>::load(grads + at);
                with_indices<S>([&](auto... p) {
                  ((row[p] = add_where_equal(found, cells + int32_t(p), row[p], grad)), ...);
                });
              };
              (tap(first + rows.starts[r] + t), ...);
            });
            with_indices<S>([&](auto... p) { ((sums[p] += row[p]), ...); });
          }
          prefetch_ahead(target + to + column, kPrefetchBytes / 4);
          if constexpr (S == 2) sums = {zip<0>(sums), zip<1>(sums)};
          with_indices<S>([&](auto... p) {
            (store(target + to + column + p * kWidth, Cells<T, float>::pack(sums[p])), ...);
          });
        });
      }
      if (++entry == listed_count) entry = 0;
      if ((pixel += width) == pixels) pixel = 0, plane += outputs;
    }
  }

  template <int Half>
  static Vec<float> zip(const Sums& sums) {
    return shuffle<decltype([](int i) { return Half * kWidth / 2 + i / 2 + i % 2 * kWidth; })>(sums[0],
                                                                                               sums[1]);
  }

  // The same sums in the same order, where vectors would reach past a tensor or into another thread's rows.
  [[gnu::noinline]] void run_line_by_cells(T* target, i64 pixel, i64 plane, const Covering& rows) const {
    for (i64 column = 0; column < call_.width.targets(); ++column) {
      const Window columns = call_.width.window(column);
      float sum = 0;
      for (i64 r = 0; r < rows.count; ++r) {
        float row = 0;
        for (i64 at = plane + rows.starts[r] + columns.start, stop = at + columns.taps; at < stop; ++at) {
          if (static_cast<const I*>(call_.indices)[at] == pixel + column)
            row += to_real(static_cast<const T*>(call_.source)[at]);
        }
        sum += row;
      }
      target[column] = to_cell<T>(sum);
    }
  }

  const Call& call_;
  const i64 lead_;  // Input column c may lie in the windows from (c + lead_) / S on.
};
