// Arithmetic with broadcasting, activations on their own, and copies between layouts.
#include "activation.hpp"

namespace {

constexpr int kRows = PLAN_RANK - 2, kColumns = PLAN_RANK - 1;

// A rectangle of the last two dimensions.
struct Sheet {
  const float *source, *extra;
  float* target;
  i64 rows, columns;
};

// Calls work(sheet) for rectangles that cover the problem, each of about `elements`.
void each_sheet(const PlanElementwise& p, const void* source, void* target, const void* extra, int threads,
                i64 elements, i64 most_columns, void (*work)(const PlanElementwise&, Sheet)) {
  if (std::count(p.sizes, p.sizes + PLAN_RANK, 0)) return;
  const Pieces columns(p.sizes[kColumns], most_columns, 16);
  const i64 most_rows = elements / columns.size;
  const Pieces rows(p.sizes[kRows], most_rows, most_rows >= 16 ? 16 : 1);
  i64 outer = 1;
  for (int d = 0; d < kRows; ++d) outer *= p.sizes[d];
  parallel(
      threads, outer * rows.count * columns.count, outer * rows.total * columns.total * 2, [&](Span tasks) {
        for (i64 task = tasks.begin; task < tasks.end; ++task) {
          const Span across = columns[task % columns.count], down = rows[task / columns.count % rows.count];
          Sheet sheet{static_cast<const float*>(source), static_cast<const float*>(extra ? extra : source),
                      static_cast<float*>(target), down.size(), across.size()};
          const auto move = [&](int d, i64 by) {
            sheet.source += by * p.source[d], sheet.extra += by * p.extra[d],
                sheet.target += by * p.target[d];
          };
          move(kColumns, across.begin), move(kRows, down.begin);
          for (i64 d = kRows - 1, rest = task / (columns.count * rows.count); rest; rest /= p.sizes[d--])
            move(d, rest % p.sizes[d]);
          work(p, sheet);
        }
      });
}

template <int Operation>
KERNEL void combine(const PlanElementwise& p, Sheet sheet) {
  const bool clamps = p.activation.kind == PLAN_CLAMP;
  const Floats low = splat(clamps ? float(p.activation.alpha) : -INFINITY);
  const Floats high = splat(clamps ? float(p.activation.beta) : INFINITY);
  const bool a_runs = p.source[kColumns], b_runs = p.extra[kColumns];
  const i64 addend = p.addend, a_step = p.source[kRows], b_step = p.extra[kRows], step = p.target[kRows];
  const auto run = [&](auto read_a, auto read_b) {
    for (i64 row = 0; row < sheet.rows; ++row) {
      const float *a = sheet.source + row * a_step, *b = sheet.extra + row * b_step;
      float* to = sheet.target + row * step;
      cover(sheet.columns, [&](i64 i, i64 lanes) {
        Floats v = read_a(a, i, lanes);
        if constexpr (Operation == PLAN_ADD) v += read_b(b, i, lanes);
        if constexpr (Operation == PLAN_SUBTRACT) v -= read_b(b, i, lanes);
        if constexpr (Operation == PLAN_MULTIPLY) v *= read_b(b, i, lanes);
        if constexpr (Operation == PLAN_DIVIDE) v /= read_b(b, i, lanes);
        if constexpr (Operation == PLAN_NORMALIZE) v -= read_b(b + 2 * addend, i, lanes);
        if constexpr (Operation == PLAN_AFFINE || Operation == PLAN_NORMALIZE)
          v = v * read_b(b, i, lanes) + read_b(b + addend, i, lanes);
        if constexpr (Operation == PLAN_PRELU) v = v > 0 ? v : v * read_b(b, i, lanes);
        put(to + i, clamp(v, low, high), lanes);
      });
    }
  };
  const auto running = [](const float* from, i64 i, i64 lanes) { return get(from + i, lanes); };
  const auto either = [](bool runs) {
    return [=](const float* from, i64 i, i64 lanes) { return runs ? get(from + i, lanes) : splat(*from); };
  };
  a_runs && (b_runs || Operation == PLAN_COPY) ? run(running, running) : run(either(a_runs), either(b_runs));
  if (!clamps) activate(p.activation, sheet.target, step, sheet.rows, sheet.columns);
}

using Four = Vec<float, 4>;

template <int Half>
struct Zip {
  constexpr int operator()(int i) const { return Half * 2 + i / 2 + i % 2 * 4; }
};

KERNEL void transpose(const PlanElementwise& p, Sheet sheet) {
  const i64 from_row = p.source[kRows], from_column = p.source[kColumns];
  const i64 to_row = p.target[kRows], to_column = p.target[kColumns];
  const auto read = [&](i64 row, i64 column) {
    return load<Four>(sheet.source + row + column * from_column);
  };
  const auto square = [&](i64 row, i64 column, i64 last) {
    const Four a = read(row, column), b = read(row, column + 1), c = read(row, column + 2),
               d = read(row, last);
    const Four ac0 = shuffle<Zip<0>>(a, c), ac1 = shuffle<Zip<1>>(a, c);
    const Four bd0 = shuffle<Zip<0>>(b, d), bd1 = shuffle<Zip<1>>(b, d);
    float* to = sheet.target + row * to_row + column;
    store(to, shuffle<Zip<0>>(ac0, bd0)), store(to + to_row, shuffle<Zip<1>>(ac0, bd0));
    store(to + 2 * to_row, shuffle<Zip<0>>(ac1, bd1)), store(to + 3 * to_row, shuffle<Zip<1>>(ac1, bd1));
  };
  i64 row = 0;
  if (from_row == 1 && to_column == 1) {
    if (sheet.columns >= 4) {
      for (; row + 4 <= sheet.rows; row += 4)
        each_vector<4>({0, sheet.columns}, [&](i64 column) { square(row, column, column + 3); });
    } else if (sheet.columns == 3 && to_row == 3) {  // Each row spills into the next, which is written later.
      for (; row + 4 < sheet.rows; row += 4) square(row, 0, 2);
    } else if (sheet.columns == 2 && to_row == 2) {
      for (; row + 4 <= sheet.rows; row += 4) {
        const Four a = read(row, 0), b = read(row, 1);
        store(sheet.target + 2 * row, shuffle<Zip<0>>(a, b)),
            store(sheet.target + 2 * row + 4, shuffle<Zip<1>>(a, b));
      }
    }
  }
  for (; row < sheet.rows; ++row)
    for (i64 column = 0; column < sheet.columns; ++column)
      sheet.target[row * to_row + column * to_column] = sheet.source[row * from_row + column * from_column];
}

template <int Half>
struct Interleave {
  constexpr int operator()(int i) const { return Half * kWidth / 2 + i / 2 + i % 2 * kWidth; }
};

// A shuffle of two groups of channels: for each pixel, two runs become one.
bool is_shuffle(const PlanElementwise& p) {
  return p.sizes[kColumns] == 2 && p.target[kColumns] == 1 && p.target[kRows] == 2 && p.source[kRows] == 1 &&
         p.sizes[kRows] >= kWidth && p.sizes[kRows - 1] > 1 &&
         std::all_of(p.sizes, p.sizes + kRows - 1, [](i64 size) { return size == 1; });
}

KERNEL void interleave(const PlanElementwise& p, const float* source, float* target, Span pixels) {
  const i64 count = p.sizes[kRows], second = p.source[kColumns];
  for (i64 pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    const float* from = source + pixel * p.source[kRows - 1];
    float* to = target + pixel * p.target[kRows - 1];
    cover(count, [=](i64 i, i64) {
      const Floats a = get(from + i), b = get(from + second + i);
      store(to + 2 * i, shuffle<Interleave<0>>(a, b)),
          store(to + 2 * i + kWidth, shuffle<Interleave<1>>(a, b));
    });
  }
}

}  // namespace

int dnnl_ops_plan_elementwise(const void* problem, void* const* operands, int threads) {
  void *source = operands[0], *target = operands[1], *extra = operands[2];
  static constexpr decltype(&transpose) kKernels[] = {
      combine<PLAN_COPY>,   combine<PLAN_ADD>,    combine<PLAN_SUBTRACT>, combine<PLAN_MULTIPLY>,
      combine<PLAN_DIVIDE>, combine<PLAN_AFFINE>, combine<PLAN_PRELU>,    combine<PLAN_NORMALIZE>};
  const auto& p = *static_cast<const PlanElementwise*>(problem);
  each_sheet(p, source, target, extra, threads, 4096, 4096, kKernels[p.operation]);
  return PLAN_DONE;
}

int dnnl_ops_plan_transpose(const void* problem, void* const* operands, int threads) {
  void *source = operands[0], *target = operands[1];
  const auto& p = *static_cast<const PlanElementwise*>(problem);
  if (const i64 pixels = p.sizes[kRows - 1]; is_shuffle(p)) {
    parallel(threads, pixels, pixels * p.sizes[kRows] * 4, [&](Span own) {
      interleave(p, static_cast<const float*>(source), static_cast<float*>(target), own);
    });
  } else {
    each_sheet(p, source, target, nullptr, threads, 4096, 64, transpose);
  }
  return PLAN_DONE;
}
