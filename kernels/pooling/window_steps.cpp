#include "window_steps.hpp"

namespace pooling {

void list_windows(const Axis& axis, Span band, i64 first_source, std::vector<WindowStep>& steps) {
  const i64 period = axis.period();
  for (i64 phase = 0; phase < std::min(period, band.size()); ++phase) {
    for (i64 row = phase; row < band.size(); row += period) {
      const Window window = axis.window(band.begin + row);
      const i64 source = window.taps ? window.start - first_source : 0;
      if (row > phase && steps.back().taps == window.taps) {
        WindowStep& last = steps.back();
        if (last.rows == 1) last.advance = source - last.source;
        if (source == last.source + last.rows * last.advance) {
          ++last.rows;
          continue;
        }
      }
      steps.push_back({.target = row, .source = source, .taps = window.taps, .period = period});
    }
  }
}

// Windows that all hold one pivot row are each a suffix of the rows above it and a prefix
// of those below, and both grow a row at a time. Nothing is subtracted, so NaN and rounding stay local.
void list_shared(const Axis& axis, Span band, i64 first_source, std::vector<WindowStep>& steps) {
  const auto rows_of = [&](i64 row) {
    const Window window = axis.window(band.begin + row);
    return Span{window.start - first_source, window.start - first_source + window.taps};
  };
  for (i64 first = 0, end; first < band.size(); first = end) {
    const i64 pivot = rows_of(first).end, limit = std::min(band.size(), first + kMostSharingRows);
    for (end = first + 1; end < limit && rows_of(end).begin < pivot;) ++end;
    for (i64 row = end - 1, done = pivot; row >= first; --row) {
      const i64 start = rows_of(row).begin;
      steps.push_back({row, start, done - start, row + 1 < end ? row + 1 : WindowStep::kNone});
      done = start;
    }
    for (i64 row = first + 1, done = pivot; row < end; ++row) {
      if (const i64 stop = rows_of(row).end; stop > done) {
        steps.push_back({WindowStep::kRunning, done, stop - done,
                         done > pivot ? WindowStep::kRunning : WindowStep::kNone});
        done = stop;
      }
      if (done > pivot) steps.push_back({row, WindowStep::kRunning, 1, row});
    }
  }
}

}  // namespace pooling
