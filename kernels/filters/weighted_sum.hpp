// The inner loop of every filter: rows of targets, each a weighted sum of elements at fixed offsets.
#pragma once

#include <span>
#include <vector>

#include "lanes.hpp"
#include "tiles.hpp"
#include "weights.hpp"

namespace filters {

// Taps that share their loads. Either they lie in consecutive rows of one column, and a load serves several
// rows of targets, or they lie side by side in one row, and every other one is a shuffle of its neighbours.
struct Run {
  i64 offset;
  int length;
  bool starts_block;  // A long sum is taken in blocks, or its error would grow with the number of terms.
};
constexpr int kLongestRun = 5;
// The most vectors of one row that the loop takes at once. With weights for each lane, it takes two.
constexpr int kWidestStep = 8;

// float64 is rare, and PyTorch slow at it, so it has only the plainest loops.
template <class A>
constexpr bool kIsTuned = std::is_same_v<A, float>;

// A sum, laid out for the loop: `table` has the bias and then the weights, in the order of the runs.
template <class A>
struct Stencil {
  std::vector<Run> runs;
  std::vector<A> table;
  bool sideways = false;
  i64 period = 0;       // of weights that differ from lane to lane, or zero
  i64 weight_step = 1;  // from one weight to the next
  i64 plane_step = 0;   // from one plane's weights to the next

  Stencil() = default;
  // Column j lies at offset `columns[j].slot`. Its weight for row tap y is `columns[j].index + y * row_step`.
  [[gnu::noinline]] Stencil(const Weights<A>& weights, i64 pixel, std::span<const Tap> columns,
                            std::span<const Tap> rows, i64 row_step, i64 row_pitch)
      : sideways(kIsTuned<A> && rows.size() == 1 && pixel == 1) {
    // With blocks of b, the error is at most b + taps / b roundings. This is the largest b that is allowed.
    const double half = allowed_roundings(weights.taps) / 2,
                 block = half + std::sqrt(half * half - weights.taps);
    std::vector<i64> order = {0};
    order.reserve(1 + weights.taps), runs.reserve(weights.taps);
    i64 in_block = 0;
    const auto add_runs = [&](std::span<const Tap> line, Tap origin, i64 index_step, i64 pitch) {
      while (!line.empty()) {
        const int length = run_length(line);
        const bool starts_block = in_block + length > block;
        in_block = starts_block ? length : in_block + length;
        runs.push_back({origin.slot + line[0].slot * pitch, length, starts_block});
        for (const Tap& tap : line.first(length)) order.push_back(1 + origin.index + tap.index * index_step);
        line = line.subspan(length);
      }
    };
    if (sideways)
      add_runs(columns, {0, 0}, 1, 1);
    else
      for (const Tap& column : columns) add_runs(rows, column, row_step, row_pitch);

    if (pixel > 1 && weights.rows > 1) period = pixel, weight_step = pixel + 2 * kLanes<A>;
    if (pixel == 1 && weights.rows > 1) plane_step = order.size();
    table.resize(order.size() * (period ? weight_step : weights.rows));
    A* to = table.data();
    if (period) {
      for (i64 index : order)
        for (i64 i = 0; i < weight_step; ++i, ++to) *to = i < period ? weights[i][index] : to[-period];
    } else {
      for (i64 row = 0; row < weights.rows; ++row)
        for (i64 index : order) *to++ = weights[row][index];
    }
  }

 private:
  // Sideways runs are odd. A run leaves no stub behind it if a shorter one would not.
  int run_length(std::span<const Tap> line) const {
    int together = 1;
    while (together < std::min<i64>(line.size(), kLongestRun + 3) &&
           line[together].slot == line[0].slot + together)
      ++together;
    constexpr int kDown[] = {0, 1, 2, 3, 4, 5, 3, 4, 4}, kSideways[] = {0, 1, 1, 3, 3, 5, 3, 5, 5};
    return (sideways ? kSideways : kDown)[together];
  }
};

enum class Form { kDown, kSideways, kPerLane };

// R rows of V vectors of targets, in registers. Every shape adds a target's terms in the same order.
template <class A, Form F, int R, int V>
class Sums {
  static constexpr int kWide = kLanes<A>;

 public:
  Sums(const Stencil<A>& stencil, const A* weights, Rows<const A> source) {
    const i64 step = F == Form::kPerLane ? stencil.weight_step : 1;
    A earlier[R][V * kWide];
    bool has_earlier = false;
    const auto add_earlier = [&] {
      each([&](int r, int v) { sums_[r][v] += load<Vec<A>>(earlier[r] + v * kWide); });
    };
    each([&](int r, int v) { sums_[r][v] = weight(weights, v); });
    weights += step;
    const Run *next = stencil.runs.data(), *const end = next + stencil.runs.size();
    do {
      const Run run = *next;
      if (run.starts_block) [[unlikely]] {
        if (std::exchange(has_earlier, true)) add_earlier();
        each([&](int r, int v) { store(earlier[r] + v * kWide, std::exchange(sums_[r][v], Vec<A>{})); });
        asm("" : "+m"(earlier));  // The registers are better spent on weights.
      }
      const Rows<const A> top = source.from(0, run.offset);
      if (run.length == 1) {
        add<1>(top, weights, step);
      } else if constexpr (R == 1 && F != Form::kSideways) {  // A single row shares no loads.
        for (int tap = 0; tap < run.length; ++tap) add<1>(top.from(tap), weights + tap * step, step);
      } else if (run.length == 3) {
        add<3>(top, weights, step);
      } else if (run.length == 5 || F == Form::kSideways) {
        add<5>(top, weights, step);
      } else if (run.length == 4) {
        add<4>(top, weights, step);
      } else {
        add<2>(top, weights, step);
      }
      weights += run.length * step;
    } while (++next < end);
    if (has_earlier) add_earlier();
  }

  void write(Rows<A> target, i64 width) const {
    if (V == 1 && width < kWide)
      return each([&](int r, int) { store_head(target.from(r).first, sums_[r][0], width); });
    each([&](int r, int v) {
      if (r && !v) target.first = opaque(target.first + target.pitch);
      store(target.first + v * kWide, sums_[r][v]);
    });
  }

 private:
  template <class G>
  static void each(G f) {
    repeat<R * V>([&](int i) { f(i / V, i % V); });
  }

  static Vec<A> weight(const A* at, int v) {
    return F == Form::kPerLane ? load<Vec<A>>(at + v * kWide) : splat(*at);
  }

  // Neighbouring instructions feed different sums, since the processor looks only a short way ahead.
  template <int Length>
  void add(Rows<const A> source, const A* weights, i64 step) {
    constexpr int kTogether = F == Form::kPerLane ? 1 : std::min(V, 2);
    Vec<A> w[Length], elements[kTogether];
    repeat<V / kTogether>([&](int group) {
      const int first = group * kTogether;
      const auto each_vector = [&](auto f) { repeat<kTogether>([&](int i) { f(elements[i], first + i); }); };
      if (first == 0 || F == Form::kPerLane)
        repeat<Length>([&](int tap) { w[tap] = held(weight(weights + tap * step, first)); });
      const auto add_tap = [&](int r, int tap) {
        each_vector([&](Vec<A>& e, int v) { sums_[r][v] = multiply_add(w[tap], e, sums_[r][v]); });
      };
      const A* at = source.first;
      repeat<F == Form::kSideways ? R : R + Length - 1>([&](int row) {
        if (row) at = opaque(at + source.pitch);
        each_vector([&](Vec<A>& e, int v) { e = held(load<Vec<A>>(at + v * kWide)); });
        if constexpr (F == Form::kSideways) {
          add_tap(row, 0);
          repeat<Length / 2>([&](int pair) {
            const int tap = 2 * pair + 2;
            each_vector([&](Vec<A>& e, int v) {
              const Vec<A> next = held(load<Vec<A>>(at + v * kWide + tap));
              sums_[row][v] = multiply_add(w[tap - 1], between(std::exchange(e, next), next), sums_[row][v]);
            });
            add_tap(row, tap);
          });
        } else {
          repeat<R>([&](int r) {
            if (row - r >= 0 && row - r < Length) add_tap(r, row - r);
          });
        }
      });
    });
  }

  Vec<A> sums_[R][V];
};

// The last step overlaps the one before. Only V == 1 takes rows narrower than itself, and reads beyond them.
template <class A, Form F, int R, int V>
KERNEL void sum_rows(const Stencil<A>& stencil, const A* weights, Rows<const A> source, Rows<A> target,
                     i64 rows, Span columns, Ahead ahead) {
  constexpr i64 kStep = V * kLanes<A>;
  const i64 last = std::max<i64>(columns.end - kStep, 0);
  for (i64 y = 0; y < rows; y += R, source = source.from(R), target = target.from(R)) {
    for (i64 next = columns.begin; next < columns.end; next += kStep) {
      const i64 x = std::min(next, last);
      ahead.fetch<R * V * VECTOR_BYTES>();
      const i64 phase = F == Form::kPerLane ? x - quotient(x, stencil.period) * stencil.period : 0;
      Sums<A, F, R, V>(stencil, weights + phase, source.from(0, x)).write(target.from(0, x), columns.end);
    }
  }
}

template <class A, Form F>
void sum_in_shapes(const Stencil<A>& stencil, const A* weights, Rows<const A> source, Rows<A> target,
                   i64 rows, i64 width, Ahead ahead) {
  const auto cover = [&]<int R, int V>(i64 count) {
    // What a single vector can finish is not worth a whole step.
    constexpr i64 kStep = V * kLanes<A>;
    const i64 wide = width < kStep || width % kStep <= kLanes<A> ? width / kStep * kStep : width;
    if (wide) sum_rows<A, F, R, V>(stencil, weights, source, target, count, {0, wide}, ahead);
    if (wide < width) sum_rows<A, F, R, 1>(stencil, weights, source, target, count, {wide, width}, {});
  };
  const i64 together = rows / kRows * kRows;
  if (together) cover.template operator()<kRows, kIsTuned<A> ? 2 : 1>(together);
  if (together == rows) return;
  source = source.from(together), target = target.from(together), ahead = together ? Ahead{} : ahead;
  cover.template operator()<1, kIsTuned<A> && F != Form::kPerLane ? kWidestStep : 2>(rows - together);
}

template <class A>
[[gnu::noinline]] void weighted_sum(const Stencil<A>& stencil, i64 plane, Rows<const A> source,
                                    Rows<A> target, i64 rows, i64 width, Ahead ahead = {}) {
  constexpr Form kInOneRow = kIsTuned<A> ? Form::kSideways : Form::kDown;
  const auto sum = stencil.period     ? sum_in_shapes<A, Form::kPerLane>
                   : stencil.sideways ? sum_in_shapes<A, kInOneRow>
                                      : sum_in_shapes<A, Form::kDown>;
  sum(stencil, stencil.table.data() + plane * stencil.plane_step, source, target, rows, width, ahead);
}

}  // namespace filters
