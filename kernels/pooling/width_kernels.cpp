#include "width_kernels.hpp"

namespace pooling {

namespace {

// A kernel's own view of its job's rows.
template <class Op>
struct Rows {
  const typename Op::Lane* lanes;
  i64 pitch, twin;
  explicit Rows(const WidthJob& job)
      : lanes(job.rows.as<typename Op::Lane>()), pitch(job.pitch), twin(job.twin) {}
  auto load(i64 row, i64 at) const { return Op::load(lanes + row * pitch + at, twin); }
  // An item whose group g of 16 bytes starts at lane at(g).
  template <class F>
  typename Op::Item load_groups(i64 row, F at) const {
    typename Op::Item item;
    unrolled<Op::kParts>([&](int p) {
      item.part[p] =
          ::load_groups<typename Op::Lane>([&](int g) { return lanes + row * pitch + p * twin + at(g); });
    });
    return item;
  }
};

// In these kernels, K is the number of taps, or 0 for any number.

// Stride 1, with any number of channels: each tap is the row itself, shifted.
template <int K, class Op>
KERNEL void width_stride1(const WidthJob& job, const Output& output) {
  const Rows<Op> rows(job);
  i64 held[K + 1];
  unrolled<K>([&](int t) { held[t] = job.shifts[t]; });
  const i64 *const shifts = K ? held : job.shifts, taps = job.taps;
  Writer<Op>(output).write_vectors([&](i64 row, i64 i) {
    return reduce_taps<Op, K>(taps, [&](i64 t) { return rows.load(row, i + shifts[t]); });
  });
}

// One channel, with a stride of 2.
template <int K, class Op>
KERNEL void width_stride2(const WidthJob& job, const Output& output) {
  const Rows<Op> rows(job);
  const i64 taps = job.taps, tap_step = job.tap_step;
  Writer<Op>(output).write_vectors([&](i64 row, i64 i) {
    return in_order<2>(reduce_taps<Op, K>(taps, [&](i64 t) {
      const i64 at = 2 * i + t * tap_step;
      return unzip_items<0>(rows.load(row, at), rows.load(row, at + Op::kWidth));
    }));
  });
}

// One channel, with a stride of at most a vector: the windows at a stride of 1, of which some are kept.
template <class Op>
KERNEL void width_dilated(const WidthJob& job, const Output& output) {
  using Index = Int<typename Op::Lane>;
  const Rows<Op> rows(job);
  const i64 taps = job.taps, tap_step = job.tap_step, stride = job.stride;
  const auto starts = iota<typename Op::Lane>() * Index(stride);
  Writer<Op>(output).write_vectors([&](i64 row, i64 i) {
    auto kept = Op::identity();
    for (i64 first = 0; first < stride * Op::kWidth; first += Op::kWidth) {
      const auto all =
          reduce<Op>(taps, [&](i64 t) { return rows.load(row, i * stride + first + t * tap_step); });
      kept = each_part([&](auto v, auto old) { return starts >= Index(first) ? permute(v, starts) : old; },
                       all, kept);
    }
    return kept;
  });
}

// One channel, any windows: each window is read 16 bytes at a time into a group of its own. For output i,
// the table holds the window's length less each lane's place in the group, where that group is loaded.
template <int Chunks, class Op>
KERNEL void width_windows(const WidthJob& job, const Output& output) {
  using Lane = typename Op::Lane;
  constexpr int kSpan = kGroup<Lane>;
  const Rows<Op> rows(job);
  const i64 chunks = ceil_div(job.taps, kSpan), width = output.width;
  const int32_t* const starts = job.starts;
  const Int<Lane>* const table = job.table.as<Int<Lane>>();
  Writer<Op>(output).write_vectors([&](i64 row, i64 i) {
    typename Op::Item items[kSpan];
    const auto reduce_window = [&](int j) {
      const auto left = load<Vec<Int<Lane>>>(table + i * kSpan + j * Op::kWidth);
      items[j] = reduce_taps<Op, Chunks>(chunks, [&](i64 c) {
        return masked<Op>(left > Int<Lane>(c * kSpan), rows.load_groups(row, [&](int g) {
          return c * kSpan + starts[i + g * kSpan + j];
        }));
      });
    };
    if constexpr (Chunks) {
      unrolled<kSpan>(reduce_window);
    } else {
      for (int j = 0; j < kSpan; ++j) i + j < width ? reduce_window(j) : void(items[j] = items[0]);
    }
    return combine_runs<Op, kSpan>([&](int j) { return items[j]; });
  });
}

// Few channels, more outputs than elements: a vector's windows all start within one vector of the row. For
// each vector, the table holds their starts from the first one's, then their lengths.
template <int K, class Op>
KERNEL void width_upsample(const WidthJob& job, const Output& output) {
  using Index = Int<typename Op::Lane>;
  const Rows<Op> rows(job);
  const i64 taps = job.taps, channels = job.channels;
  const int32_t* const firsts = job.starts;
  const Index* const table = job.table.as<Index>();
  Writer<Op>(output).write_vectors([&](i64 row, i64 i) {
    const auto starts = load<Vec<Index>>(table + 2 * i),
               lengths = load<Vec<Index>>(table + 2 * i + Op::kWidth);
    return reduce_taps<Op, K>(taps, [&](i64 t) {
      const auto elements = rows.load(row, firsts[i] + t * channels);
      return masked<Op>(lengths > Index(t), each_part([&](auto v) { return permute(v, starts); }, elements));
    });
  });
}

// Any windows, with channels so few that each group of 16 bytes takes a pixel. The table holds each window's
// length, once for each lane of its group.
template <class Op>
KERNEL void width_few_channels(const WidthJob& what, const Output& output) {
  constexpr int kSpan = kGroup<float>, kPixels = Op::kWidth / kSpan;
  const WidthJob job = what;
  const Rows<Op> rows(job);
  Vec<int32_t> close_up;
  for (int lane = 0; lane < Op::kWidth; ++lane)
    close_up[lane] = lane / int(job.channels) * kSpan + lane % int(job.channels);
  Writer<Op>(output).write([&, width = output.width](i64 row, auto put) {
    for (i64 pixel = 0, to = 0; to < width; pixel += kPixels, to += kPixels * job.channels) {
      const auto lengths = load<Vec<int32_t>>(job.table.as<int32_t>() + pixel * kSpan);
      const auto item = reduce<Op>(job.taps, [&](i64 t) {
        return masked<Op>(lengths > int32_t(t), rows.load_groups(row, [&](int g) {
          return job.starts[pixel + g] + t * job.tap_step;
        }));
      });
      put(to, each_part([&](auto v) { return permute(v, close_up); }, item));
    }
  });
}

// Any windows, a pixel at a time, with its channels in the lanes.
template <class Op>
KERNEL void width_pixels(const WidthJob& what, const Output& output) {
  const WidthJob job = what;
  const Rows<Op> rows(job);
  Writer<Op>(output).write([&, width = output.width](i64 row, auto put) {
    for (i64 pixel = 0, to = 0; to < width; ++pixel, to += job.channels) {
      const i64 from = job.starts[pixel], taps = job.lengths[pixel];
      for (i64 c = 0; c < job.channels; c += Op::kWidth) {
        const auto tap = [&](i64 t) { return rows.load(row, from + t * job.tap_step + c); };
        put(to + c, taps == 1                 ? tap(0)
                    : kTuned<Op> && taps == 2 ? reduce<Op, 2>(tap)
                    : kTuned<Op> && taps == 3 ? reduce<Op, 3>(tap)
                                              : reduce<Op>(taps, tap));
      }
    }
  });
}

template <class Op>
WidthKernel* width_kernel_for(Kernel kernel, i64 taps) {
  if constexpr (kTuned<Op>) {
    if (kernel == Kernel::kWidthStride1)
      return with_one_of<1, 2, 3, 4, 5>(taps, [](auto k) { return width_stride1<k, Op>; });
    if (kernel == Kernel::kWidthStride2 && taps == 3) return width_stride2<3, Op>;
    if (kernel == Kernel::kWidthWindows && taps <= kGroup<typename Op::Lane>) return width_windows<1, Op>;
    if constexpr (Op::kSums) {
      if (kernel == Kernel::kWidthUpsample)
        return with_one_of<1, 2>(taps, [](auto k) { return width_upsample<k, Op>; });
    }
    if constexpr (sizeof(typename Op::Lane) == 4) {
      if (kernel == Kernel::kWidthFewChannels) return width_few_channels<Op>;
    }
  } else if constexpr (Op::kSums) {
    if (kernel == Kernel::kWidthUpsample) return width_upsample<0, Op>;
  }
  if (kernel == Kernel::kWidthStride1) return width_stride1<0, Op>;
  if (kernel == Kernel::kWidthStride2) return width_stride2<0, Op>;
  if constexpr (!Op::kSums) {
    if (kernel == Kernel::kWidthDilated) return width_dilated<Op>;
  }
  return kernel == Kernel::kWidthWindows ? width_windows<0, Op> : width_pixels<Op>;
}

}  // namespace

WidthKernel* width_kernel(const Call& call, Kernel kernel, i64 taps) {
  return with_reduction(call, [&]<class Op>(Op) { return width_kernel_for<Op>(kernel, taps); });
}

}  // namespace pooling
