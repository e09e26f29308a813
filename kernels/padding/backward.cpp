// The gradient of padding: each input row gathers the output rows that show it, so no two threads share a
// sum.
#include "padding/rows.hpp"
#include "simd/convert.hpp"

namespace padding {
namespace {

// A longer sum in float32, taken in order, could round by more than we promise.
constexpr i64 kMostFloatTerms = 40;
constexpr i64 kGroupElements = 2048;

// The outputs of a run that show any of these inputs.
inline Span showing(const DnnlOpsRun& run, Span inputs) {
  const Span all{run.begin, run.end};
  if (run.step == 0) return inputs.begin <= run.first && run.first < inputs.end ? all : Span{0, 0};
  const i64 from = run.begin + (run.step > 0 ? inputs.begin - run.first : run.first - inputs.end + 1);
  return common(all, {from, from + inputs.size()});
}

// The outputs that show some inputs, run by run.
struct Showing {
  Span runs[3];
  Showing(const DnnlOpsPadAxis& axis, Span inputs) {
    unrolled<3>([&](int r) { runs[r] = showing(axis.runs[r], inputs); });
  }
  i64 size(int r) const { return std::max<i64>(runs[r].size(), 0); }
  i64 size() const { return size(0) + size(1) + size(2); }
};

// One run of a row of the gradient, as offsets in elements.
struct Term {
  i64 to, from, pixels, step;
};

template <bool Adds, class A, class T>
inline void accumulate(A* sums, const T* grads, i64 count) {
  if constexpr (!Adds && std::is_same_v<A, T>) return copy_bytes(sums, grads, count * sizeof(T));
  i64 i = 0;
  if constexpr (std::is_same_v<A, Real<T>>) {
    for (; i + kLanes<A> <= count; i += kLanes<A>) {
      const Vec<A> more = Cells<T, A>::load(grads + i);
      store(sums + i, Adds ? load<Vec<A>>(sums + i) + more : more);
    }
  }
  for (; i < count; ++i) sums[i] = Adds ? sums[i] + to_real(grads[i]) : to_real(grads[i]);
}

// The columns of one block: where each run of an output row goes in their sums.
struct Columns {
  Term runs[3];
  i64 channels, elements, most_terms = 1;
  bool covered;  // whether the middle run reaches every column, and so can stand in for the zeros

  Columns(const DnnlOpsPadding& p, Span columns) : channels(p.channels), elements(columns.size() * channels) {
    const Showing outputs(p.width, columns);
    unrolled<3>([&](int r) {
      const DnnlOpsRun& run = p.width.runs[r];
      const i64 o = outputs.runs[r].begin;
      runs[r] = {(shown_by(run, o) - columns.begin) * channels, o * channels, outputs.size(r),
                 run.step * channels};
      if (run.step == 0) most_terms += outputs.size(r);
    });
    covered = outputs.size(1) == columns.size();
  }

  template <class A, class T>
  void add_middle(A* sums, const T* grads, bool first) const {
    if (first && covered) return accumulate<false>(sums, grads + runs[1].from, elements);
    if (first) std::fill_n(sums, elements, A{});
    accumulate<true>(sums + runs[1].to, grads + runs[1].from, runs[1].pixels * channels);
  }

  template <class A, class T>
  void add_borders(A* sums, const T* grads) const {
    for (const Term* run = runs; run < runs + 3; run += 2) {
      A* to = sums + run->to;
      const T* const from = grads + run->from;
      if (channels == 1) {
        for (i64 i = 0; i < run->pixels; ++i) to[i * run->step] += to_real(from[i]);
      } else {
        for (i64 i = 0; i < run->pixels; ++i)
          accumulate<true>(to + i * run->step, from + i * channels, channels);
      }
    }
  }
};

template <class A, class T>
[[gnu::noinline]] void sum_rows(const DnnlOpsPadding& p, A* sums, const T* plane, const Showing& slices,
                                const Showing& rows, const Columns& columns) {
  bool first = true;
  for (const Span& depths : slices.runs) {
    for (i64 d = depths.begin; d < depths.end; ++d) {
      for (const Span& run : rows.runs) {
        for (i64 h = run.begin; h < run.end; ++h, first = false) {
          const T* const grads = plane + (d * p.height.output + h) * p.width.output * p.channels;
          columns.add_middle(sums, grads, first);
          columns.add_borders(sums, grads);
        }
      }
    }
  }
  if (first) std::fill_n(sums, columns.elements, A{});
}

// The input rows that the padding of the height does not show, and the middle run does.
Span plain_rows(const DnnlOpsPadAxis& height) {
  const DnnlOpsRun& middle = height.runs[1];
  Span rows{middle.first, shown_by(middle, middle.end)};
  for (int r : {0, 2}) {
    const DnnlOpsRun& run = height.runs[r];
    if (run.begin == run.end) continue;
    const auto [low, high] = std::minmax({run.first, shown_by(run, run.end - 1)});
    const Span below = common(rows, {0, low}), above = common(rows, {high + 1, height.input});
    rows = below.size() > above.size() ? below : above;
  }
  return rows;
}

template <class T>
KERNEL void unpad_block(const DnnlOpsPadding& p, const void* source, void* target, const Block& block,
                        Span plain, void* scratch) {
  using A = Real<T>;
  const i64 plane = block.batch * p.planes + block.plane, pitch = p.width.input * p.channels;
  const i64 output_pitch = p.width.output * p.channels, slice = p.height.output * output_pitch;
  const T* const grads = static_cast<const T*>(source) + plane * p.depth.output * slice;
  T* const first_row = static_cast<T*>(target) +
                       (plane * p.depth.input + block.depth) * p.height.input * pitch +
                       block.columns.begin * p.channels;
  const Showing slices(p.depth, {block.depth, block.depth + 1});
  const Columns columns(p, block.columns);
  if (slices.size() != 1 || slices.size(1) != 1 || columns.most_terms > kMostFloatTerms) plain = {0, 0};
  const i64 shift = slices.runs[1].begin * p.height.output + p.height.runs[1].begin - p.height.runs[1].first;
  constexpr bool kInPlace = std::is_same_v<A, T>;
  // A border is added some rows after its middle was stored. Sooner, the load would wait for that store.
  const i64 group = std::max<i64>(quotient(kGroupElements, columns.elements), 1);
  for (i64 begin = block.rows.begin; begin < block.rows.end; begin += group) {
    const Span rows = common(block.rows, {begin, begin + group}), simple = common(rows, plain);
    const auto sums = [&](i64 h) {
      return kInPlace ? reinterpret_cast<A*>(first_row + h * pitch)
                      : static_cast<A*>(scratch) + (h - begin) * columns.elements;
    };
    for (i64 h = simple.begin; h < simple.end; ++h)
      columns.add_middle(sums(h), grads + (shift + h) * output_pitch, true);
    for (i64 h = rows.begin; h < rows.end; ++h) {
      if (simple.begin <= h && h < simple.end) continue;
      const Showing outputs(p.height, {h, h + 1});
      if constexpr (std::is_same_v<T, float>) {
        if (slices.size() * outputs.size() * columns.most_terms > kMostFloatTerms) {
          sum_rows(p, static_cast<double*>(scratch), grads, slices, outputs, columns);
          std::copy_n(static_cast<double*>(scratch), columns.elements, sums(h));
          continue;
        }
      }
      sum_rows(p, sums(h), grads, slices, outputs, columns);
    }
    for (i64 h = simple.begin; h < simple.end; ++h)
      columns.add_borders(sums(h), grads + (shift + h) * output_pitch);
    if constexpr (!kInPlace) {
      for (i64 h = rows.begin; h < rows.end; ++h)
        store_reals(first_row + h * pitch, sums(h), columns.elements);
    }
  }
}

}  // namespace

void pad_backward(const DnnlOpsPadding& p, const void* source, void* target, int threads) {
  const auto unpad = p.dtype == DNNL_OPS_F32    ? unpad_block<float>
                     : p.dtype == DNNL_OPS_F64  ? unpad_block<double>
                     : p.dtype == DNNL_OPS_BF16 ? unpad_block<BFloat16>
                                                : unpad_block<Half>;
  const Span plain = plain_rows(p.height);
  const i64 each = round_up(std::max(row_pieces(p, p.width.input).size * p.channels, kGroupElements), 8);
  const Scratch<double> scratch(each * threads);
  each_block(p, p.depth.input, p.height.input, p.width.input, threads, [&](const Block& block, int thread) {
    unpad(p, source, target, block, plain, &scratch[each * thread]);
  });
}

}  // namespace padding
