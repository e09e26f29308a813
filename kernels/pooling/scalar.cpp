// One output at a time, with no scratch memory: for windows too large to tile, and to mend rare results.
#include <cmath>

#include "kernels.hpp"

namespace pooling {

namespace {

constexpr i64 kTaskColumns = 256;

struct Windows {
  Window depth, height, width;
};

// Last element first: PyTorch takes the first of equal elements, but the last NaN, and that ends the search.
template <class T>
inline std::pair<Real<T>, i64> find_maximum(const Call& call, const T* plane, const Windows& windows) {
  Real<T> best = -HUGE_VAL;
  i64 found = -1;
  for (i64 i = windows.depth.taps - 1; i >= 0; --i) {
    for (i64 j = windows.height.taps - 1; j >= 0; --j) {
      const i64 d = windows.depth.start + i * call.depth.tap_step(),
                h = windows.height.start + j * call.height.tap_step();
      const T* const row = plane + d * call.strides.depth + h * call.strides.row;
      const i64 first = (d * call.height.sources() + h) * call.width.sources();
      for (i64 k = windows.width.taps - 1; k >= 0; --k) {
        const i64 w = windows.width.start + k * call.width.tap_step();
        const Real<T> element = to_real(row[w * call.strides.pixel]);
        if (element < best) continue;
        best = element, found = first + w;
        if (element != element) return {best, found};
      }
    }
  }
  return {best, found};
}

// In a wider type, where no sum overflows.
template <class T>
inline Real<T> average(const Call& call, const T* plane, const Windows& windows, i64 divisor) {
  std::conditional_t<sizeof(T) == 8, long double, double> total = 0;
  const bool weighted = call.weighted();
  for (i64 d = windows.depth.start; d < windows.depth.start + windows.depth.taps; ++d) {
    for (i64 h = windows.height.start; h < windows.height.start + windows.height.taps; ++h) {
      const T* const row = plane + d * call.strides.depth + h * call.strides.row;
      decltype(total) sum = 0;
      for (i64 w = windows.width.start; w < windows.width.start + windows.width.taps; ++w) {
        const decltype(total) element = to_real(row[w * call.strides.pixel]);
        sum += weighted ? element / call.width.divisor(w) : element;
      }
      total += weighted ? sum / (call.depth.divisor(d) * call.height.divisor(h)) : sum;
    }
  }
  return total / divisor;
}

// Where NaNs are many, most windows end in one. This mends those at once, and returns whether they were all.
template <class T>
inline bool mend_last_taps(const Call& call, const T* plane, const Windows& windows, i64 at, i64 count,
                           const Window* listed) {
  const auto last = [](const Axis& axis, Window window) {
    return window.start + (window.taps - 1) * axis.tap_step();
  };
  if (!windows.depth.taps || !windows.height.taps) return true;
  const i64 d = last(call.depth, windows.depth), h = last(call.height, windows.height);
  const T* const row = plane + d * call.strides.depth + h * call.strides.row;
  const T* const maxima = static_cast<const T*>(call.target) + at;
  const i64 first = (d * call.height.sources() + h) * call.width.sources(), step = call.strides.pixel;
  const LanePointer indices = LanePointer{static_cast<char*>(call.indices), call.index_bytes} + at;
  const Axis width = call.width;
  for (i64 i = 0; i < count; ++i) {
    if (!std::isnan(to_real(maxima[i]))) continue;
    const i64 w = last(width, listed[i]);
    if (!std::isnan(to_real(row[w * step]))) return false;
    indices.set_integer(i, first + w);
  }
  return true;
}

template <class T>
void pool_line(const Call& call, i64 line, Span columns, const Window* listed, bool only_mend) {
  const i64 slice = quotient(line, call.height.targets()), row = line - slice * call.height.targets();
  const i64 plane = quotient(slice, call.depth.targets()), depth = slice - plane * call.depth.targets();
  const T* const source = static_cast<const T*>(call.source) + call.plane_start(plane);
  T* const target = static_cast<T*>(call.target);
  Windows windows{call.depth.window(depth), call.height.window(row)};
  i64 at = (line * call.width.targets() + columns.begin) * call.channels;
  if (only_mend && call.is_max && call.channels == 1 &&
      mend_last_taps(call, source, windows, at, columns.size(), listed))
    return;
  for (i64 column = columns.begin; column < columns.end; ++column) {
    windows.width = listed[column - columns.begin];
    for (i64 c = 0; c < call.channels; ++c, ++at) {
      if (only_mend && (call.is_max ? !std::isnan(to_real(target[at])) : std::isfinite(to_real(target[at]))))
        continue;
      if (call.is_max) {
        const auto [best, found] = find_maximum(call, source + c * call.strides.channel, windows);
        if (!only_mend) target[at] = to_cell<T>(best);
        if (call.index_bytes)
          LanePointer{static_cast<char*>(call.indices), call.index_bytes}.set_integer(at, found);
      } else if constexpr (!std::is_integral_v<T>) {
        const i64 divisor = call.has_divisors() ? call.depth.divisor(depth) * call.height.divisor(row) *
                                                      call.width.divisor(column)
                                                : call.divisor;
        target[at] =
            to_cell<T>(average(call, source + c * call.strides.channel, windows, divisor ? divisor : 1));
      }
    }
  }
}

}  // namespace

void run_scalar(const Call& call, bool only_mend) {
  const auto pool = with_any_type(call.dtype, []<class T>(T) { return pool_line<T>; });
  const i64 lines = call.planes * call.depth.targets() * call.height.targets();
  const Pieces bands(call.width.targets(), std::min(kTaskColumns, lines * call.width.targets() / 64));
  parallel(call, bands.count * lines, [&](Span tasks) {
    Window listed[kTaskColumns];
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      const i64 band = quotient(task, lines), line = task - band * lines;
      const Span columns = bands[band];
      for (i64 i = 0; (task == tasks.begin || line == 0) && i < columns.size(); ++i)
        listed[i] = call.width.window(columns.begin + i);
      pool(call, line, columns, listed, only_mend);
    }
  });
}

}  // namespace pooling
