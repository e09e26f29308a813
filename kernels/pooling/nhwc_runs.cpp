#include "nhwc_runs.hpp"

#include "window_steps.hpp"

namespace pooling {

namespace {

Pieces column_bands(const Call& call) { return Pieces(call.width.targets(), 32 * 1024 / call.channels); }

// Gives a run its weights, or its divisor if they are all the same, and ends it where they change.
void weigh(const Call& call, Window depths, Window rows, Window columns, i64 advance, double* weights,
           PixelRun& run) {
  const Axis& width = call.width;
  const auto is_plain = [&](i64 i) {  // Only the windows at the ends of an axis are clipped.
    const i64 first = columns.start + i * advance;
    return width.divisor(first) == width.kernel() &&
           width.divisor(first + columns.taps - 1) == width.kernel();
  };
  if (columns.taps && advance) {
    if (!is_plain(0)) run.count = 1;
    while (run.count > 1 && !is_plain(run.count - 1)) --run.count;
  }
  i64 t = 0, divisor = 1;
  bool alike = true;
  for (i64 d = depths.start; d < depths.start + depths.taps; ++d) {
    for (i64 h = rows.start; h < rows.start + rows.taps; ++h) {
      const i64 outer = call.depth.divisor(d) * call.height.divisor(h);
      for (i64 w = columns.start; w < columns.start + columns.taps; ++w, ++t) {
        divisor = outer * width.divisor(w), weights[t] = 1.0 / divisor;
        alike &= weights[t] == weights[0];
      }
    }
  }
  run.divisor = alike ? divisor : 1, run.weights = alike ? nullptr : weights;
}

}  // namespace

i64 pixel_run_tasks(const Call& call) {
  return column_bands(call).count * call.planes * call.depth.targets() * call.height.targets();
}

void each_pixel_run(const Call& call, Span tasks, FunctionRef<void(const PixelRun&)> visit) {
  const Axis &depth = call.depth, &height = call.height, &width = call.width;
  const DnnlOpsStrides& strides = call.strides;
  const i64 lines = call.planes * depth.targets() * height.targets(), most_taps = call.most_taps();
  const Pieces bands = column_bands(call);
  const Scratch<i64> tables(2 * most_taps);
  const Scratch<double> weights(call.weighted() ? most_taps : 0);
  std::vector<WindowStep> steps;
  PixelRun run{.pixels = tables.data(), .offsets = tables.data() + most_taps};
  for (i64 task = tasks.begin; task < tasks.end; ++task) {
    const i64 band_number = quotient(task, lines), line = task - band_number * lines;
    const Span band = bands[band_number];
    if (task == tasks.begin || line == 0) steps.clear(), list_windows(width, band, 0, steps);
    const i64 slice = quotient(line, height.targets()), row = line - slice * height.targets();
    run.plane = quotient(slice, depth.targets());
    const i64 layer = slice - run.plane * depth.targets();
    const Window depths = depth.window(layer), rows = height.window(row);
    const i64 outer_divisor = call.has_divisors() ? depth.divisor(layer) * height.divisor(row) : 0;
    const i64 corner = call.plane_start(run.plane) + depths.start * strides.depth + rows.start * strides.row;
    for (const WindowStep& step : steps) {
      run.taps = 0;
      for (i64 d = 0; d < depths.taps * depth.tap_step(); d += depth.tap_step()) {
        for (i64 h = 0; h < rows.taps * height.tap_step(); h += height.tap_step()) {
          for (i64 w = 0; w < step.taps * width.tap_step(); w += width.tap_step()) {
            tables[run.taps] = (d * height.sources() + h) * width.sources() + w;
            tables[most_taps + run.taps++] = d * strides.depth + h * strides.row + w * strides.pixel;
          }
        }
      }
      const i64 column = band.begin + step.target;
      run.to_step = step.period, run.from_step = step.advance, run.step = step.advance * strides.pixel;
      for (i64 i = 0; i < step.rows; i += run.count) {
        run.count = step.rows - i;
        if (call.weighted()) {
          weigh(call, depths, rows, {step.source + i * step.advance, step.taps}, step.advance, weights.data(),
                run);
        } else if (outer_divisor && width.divisor(column + i) != width.divisor(column + step.rows - 1)) {
          run.count = 1;  // Windows with equally many taps can still differ in how much padding they count.
        }
        const i64 source = step.source + i * step.advance;
        run.to = (layer * height.targets() + row) * width.targets() + column + i * step.period;
        run.from = (depths.start * height.sources() + rows.start) * width.sources() + source;
        run.start = corner + source * strides.pixel;
        if (outer_divisor) run.divisor = outer_divisor * width.divisor(column + i);
        visit(run);
      }
    }
  }
}

}  // namespace pooling
