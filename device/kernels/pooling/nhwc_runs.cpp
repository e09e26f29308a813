#include "nhwc_runs.hpp"

#include "window_steps.hpp"

namespace pooling {

namespace {

Pieces column_bands(const Call& call) { return Pieces(call.width.targets(), 32 * 1024 / call.channels); }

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
      // Windows with equally many taps can still differ in how much padding they count.
      const i64 column = band.begin + step.target;
      const bool alike = !outer_divisor || width.divisor(column) == width.divisor(column + step.rows - 1);
      run.count = alike ? step.rows : 1;
      run.to_step = step.period, run.from_step = step.advance, run.step = step.advance * strides.pixel;
      for (i64 i = 0; i < step.rows; i += run.count) {
        const i64 source = step.source + i * step.advance;
        run.to = (layer * height.targets() + row) * width.targets() + column + i * step.period;
        run.from = (depths.start * height.sources() + rows.start) * width.sources() + source;
        run.start = corner + source * strides.pixel;
        run.divisor = outer_divisor ? outer_divisor * width.divisor(column + i) : 0;
        visit(run);
      }
    }
  }
}

}  // namespace pooling
