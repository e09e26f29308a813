// Walks a channels_last problem with small windows as runs of pixels whose windows have one shape.
#pragma once

#include "down.hpp"

// Target pixel `to + i * to_step` has its taps at source pixels `from + i * from_step + offsets[t]`.
// Pixels count from the start of their plane.
struct PixelRun {
  static constexpr i64 kMostTaps = 27;
  i64 plane, depth, row, column;  // of the first target pixel
  i64 count, to, to_step, from, from_step, taps;
  i64 offsets[kMostTaps];
};

inline i64 most_taps(const Call& call) {
  return call.depth.most_taps() * call.height.most_taps() * call.width.most_taps();
}

// Calls visit(run), on several threads, until each target pixel has been in one run.
template <class F>
void each_run(const Call& call, F visit) {
  const Axis &depth = call.depth, &height = call.height, &width = call.width;
  const i64 lines = call.planes * depth.targets() * height.targets();
  const Pieces columns(width.targets(), 32 * 1024 / call.channels);
  parallel(call, columns.count * lines, [&](Span tasks) {
    std::vector<DownStep> steps;
    PixelRun run;
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      const i64 line = task % lines;
      const Span band = columns[task / lines];
      if (task == tasks.begin || line == 0) steps.clear(), list_windows(width, band, 0, steps);
      run.row = line % height.targets(), run.depth = line / height.targets() % depth.targets();
      run.plane = line / height.targets() / depth.targets();
      const Window depths = depth.window(run.depth), rows = height.window(run.row);
      for (const DownStep& step : steps) {
        run.column = band.begin + step.target, run.count = step.rows, run.taps = 0;
        run.to = (run.depth * height.targets() + run.row) * width.targets() + run.column,
        run.to_step = step.period;
        run.from = (depths.start * height.sources() + rows.start) * width.sources() + step.source;
        run.from_step = step.advance;
        for (i64 d = 0; d < depths.taps; ++d) {
          for (i64 h = 0; h < rows.taps; ++h) {
            const i64 start =
                (d * depth.tap_step() * height.sources() + h * height.tap_step()) * width.sources();
            for (i64 w = 0; w < step.taps; ++w) run.offsets[run.taps++] = start + w * width.tap_step();
          }
        }
        visit(run);
      }
    }
  });
}

// Calls f with `count` as a compile-time constant if it is one of Counts, and with 0 otherwise.
template <int... Counts, class F>
void with_one_of(i64 count, F f) {
  if (!((count == Counts && (f(std::integral_constant<int, Counts>{}), true)) || ...))
    f(std::integral_constant<int, 0>{});
}
