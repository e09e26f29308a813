// Global pooling: one window that holds the whole plane.
#pragma once

#include "fold.hpp"
#include "simd/parallel.hpp"
#include "sink.hpp"

// Where planes are too few to share out, each is cut into segments, up to about this many in all.
constexpr i64 kWholeTasks = 256;

// Lane i of the result combines all the lanes of f(i), taken a group's worth at a time from f(first, out).
template <class Op, int Groups = VECTOR_BYTES / 16, class F>
inline typename Op::Item combine_lanes(F f, int first = 0) {
  constexpr int kSpan = kGroup<typename Op::Lane>, kAll = Op::kWidth;
  if constexpr (Groups == 1) {
    typename Op::Item items[kSpan];
    f(first, items);
    return combine_runs<Op, kSpan>([&](int j) { return items[j]; });
  } else {
    const auto a = combine_lanes<Op, Groups / 2>(f, first);
    const auto b = combine_lanes<Op, Groups / 2>(f, first + Groups / 2 * kSpan);
    return Op::combine(
        each_part([](auto x, auto y) { return shuffle<Unzip<kAll, kAll, kSpan, 0>>(x, y); }, a, b),
        each_part([](auto x, auto y) { return shuffle<Unzip<kAll, kAll, kSpan, 1>>(x, y); }, a, b));
  }
}

template <class Op, class T>
inline typename Op::Item load_cells(const T* plane, i64 at) {
  using Lane = typename Op::Lane;
  const auto item = Op::lift(Cells<T, Lane>::load(plane + at));
  if constexpr (Op::kFindsIndices) return Op::mark(item, bit_cast<Vec<Lane>>(iota<Lane>() + Int<Lane>(at)));
  return item;
}

// The last vector of a span ends where the span does. A sum leaves out the lanes that it has had already.
template <class Op, class T>
inline typename Op::Item load_last_cells(const T* plane, i64 end, i64 fresh) {
  const auto item = load_cells<Op>(plane, end - Op::kWidth);
  return Op::kSums ? masked<Op>(iota<typename Op::Lane>() >= Int<typename Op::Lane>(Op::kWidth - fresh), item)
                   : item;
}

template <class Op, class T>
KERNEL typename Op::Item reduce_span(const T* plane, Span span) {
  constexpr i64 kWidth = Op::kWidth, kChunk = 7 * kWidth;
  const i64 chunks = (span.size() - 1) / kChunk;
  auto item = reduce<Op>(chunks, [=](i64 chunk) {
    return reduce<Op, 7>(
        [=](int t) { return load_cells<Op>(plane, span.begin + chunk * kChunk + t * kWidth); });
  });
  i64 at = span.begin + chunks * kChunk;
  for (; at + kWidth < span.end; at += kWidth) item = Op::combine(load_cells<Op>(plane, at), item);
  return Op::combine(load_last_cells<Op>(plane, span.end, span.end - at), item);
}

template <class Op, class T>
class Whole {
  using Lane = typename Op::Lane;
  using Item = typename Op::Item;
  static constexpr i64 kWidth = Op::kWidth, kSpan = kGroup<Lane>, kSegmentCells = 4096, kBand = 512;

 public:
  explicit Whole(const Call& call)
      : call_(call), input_(static_cast<const T*>(call.source)), pixels_(call.source_pixels()) {
    std::fill_n(ones_, kBand, Lane(1));
  }

  static bool suits(const Call& call) {
    return !call.width.transposed() && call.is_whole() &&
           (call.channels > 1 || call.source_pixels() >= kWidth);
  }

  // Returns whether an index needs mending.
  bool run() {
    call_.channels == 1 ? run_planes() : run_pixels();
    return saw_nan_;
  }

 private:
  Pieces segments(i64 tasks, i64 cells_per_pixel) const {
    return Pieces(pixels_, std::max(ceil_div(kSegmentCells, cells_per_pixel),
                                    ceil_div(pixels_, ceil_div(kWholeTasks, tasks))));
  }

  template <class F>
  void write(i64 first, i64 count, F compute) {
    bool saw_nan = false;
    Sink<Op, T> sink(call_, &saw_nan);
    const Lane divisor = Lane(call_.divisor);
    if (sink.divides(call_)) sink.row_divisors = &divisor, sink.column_divisors = ones_;
    sink.skip(first);
    sink.width = count, sink.room = 0;
    sink.write_vectors([&](i64, i64 i) { return compute(i); });
    if (saw_nan) saw_nan_ = true;
  }

  // reduce_some(planes, items) reduces a group's worth of planes to a vector each.
  template <class F>
  KERNEL void write_planes(Span vectors, F reduce_some) {
    const i64 last = call_.planes - 1, end = std::min(vectors.end * kWidth, call_.planes);
    for (i64 first = vectors.begin * kWidth; first < end; first += kBand) {
      write(first, std::min(kBand, end - first), [&](i64 i) {
        return combine_lanes<Op>([&](int lane, Item* items) {
          i64 planes[kSpan];
          for (int j = 0; j < kSpan; ++j) planes[j] = std::min(first + i + lane + j, last);
          reduce_some(planes, items);
        });
      });
    }
  }

  void run_planes() {
    const i64 vectors = ceil_div(call_.planes, kWidth), cells = pixels_;
    const T* const input = input_;
    if (cells <= 16 * kWidth) {  // Several small planes at once hide the latency of each one's chain.
      const i64 before_last = (cells - 1) / kWidth * kWidth;
      return parallel(call_, vectors, [&](Span share) {
        write_planes(share, [=](const i64* planes, Item* items) {
          with_indices<kSpan>([&](auto... j) {
            ((items[j] = load_last_cells<Op>(input + planes[j] * cells, cells, cells - before_last)), ...);
            for (i64 at = 0; at < before_last; at += kWidth) {
              ((items[j] = Op::combine(load_cells<Op>(input + planes[j] * cells, at), items[j])), ...);
            }
          });
        });
      });
    }
    if (vectors >= kWholeTasks) {
      return parallel(call_, vectors, [&](Span share) {
        write_planes(share, [=](const i64* planes, Item* items) {
          for (int j = 0; j < kSpan; ++j) items[j] = reduce_span<Op>(input + planes[j] * cells, {0, cells});
        });
      });
    }
    const Pieces pieces = segments(call_.planes, 1);
    const Scratch<Item> parts(call_.planes * pieces.count);
    parallel(call_, call_.planes * pieces.count, [&](Span share) {
      for (i64 i = share.begin; i < share.end; ++i) {
        parts[i] = reduce_span<Op>(input + i / pieces.count * cells, pieces[i % pieces.count]);
      }
    });
    write_planes({0, vectors}, [&](const i64* planes, Item* items) {
      for (int j = 0; j < kSpan; ++j) {
        items[j] = reduce<Op>(pieces.count, [&](i64 i) { return parts[planes[j] * pieces.count + i]; });
      }
    });
  }

  // Channels_last: each pixel is a row of channels, and the rows are folded.
  void run_pixels() {
    const i64 channels = call_.channels, pitch = round_up(std::min(channels, kBand), kWidth);
    const Pieces bands(channels, kBand, kWidth);
    const i64 rows = call_.planes * bands.count;
    const Pieces pieces = segments(rows, std::max<i64>(bands.size / 8, 1));
    const i64 twin = pitch, apart = Op::kParts * twin;
    const Scratch<Lane> parts(pieces.count > 1 ? rows * pieces.count * apart : 0);
    const auto finish = [&](i64 row, const Lane* part) {
      const Span band = bands[row % bands.count];
      write(row / bands.count * channels + band.begin, band.size(), [&](i64 i) {
        return reduce<Op>(pieces.count, [&](i64 piece) { return Op::load(part + piece * apart + i, twin); });
      });
    };
    parallel(call_, rows * pieces.count, [&](Span share) {
      const Scratch<Lane> own(2 * apart);
      for (i64 task = share.begin; task < share.end; ++task) {
        const i64 row = task / pieces.count;
        Lane* const part = pieces.count > 1 ? &parts[task * apart] : own.data();
        fold_pixels(row / bands.count, bands[row % bands.count], pieces[task % pieces.count], part, twin,
                    &own[apart]);
        if (pieces.count == 1) finish(row, part);
      }
    });
    for (i64 row = 0; pieces.count > 1 && row < rows; ++row) finish(row, &parts[row * pieces.count * apart]);
  }

  void fold_pixels(i64 plane, Span band, Span pixels, Lane* target, i64 twin, Lane* spare) const {
    const TensorRows<Op, T> source{input_ + plane * pixels_ * call_.channels + band.begin,
                                   input_ + call_.source_cells()};
    Fold<Op> f;
    f.width = band.size(), f.from.tap = call_.channels, f.target = target, f.twin = twin;
    Lane tags[kBand];
    const i64 most = Op::kFindsIndices ? kBand : pixels.size();
    for (i64 first = pixels.begin; first < pixels.end; first += most, f.carry = target) {
      const i64 count = std::min(most, pixels.end - first);
      if constexpr (Op::kFindsIndices) {
        for (i64 i = 0; i < count; ++i) tags[i] = bit_cast<Lane>(Int<Lane>(first + i));
        f.tags = tags, f.tag.tap = 1;
      }
      fold(source + first * call_.channels, f, count, spare);
    }
  }

  const Call& call_;
  const T* const input_;
  const i64 pixels_;
  Lane ones_[kBand];
  std::atomic<bool> saw_nan_ = false;
};
