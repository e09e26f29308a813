// What both directions share: the runs of an axis, short copies, and the split of a tensor's rows into tasks.
#pragma once

#include "padding/padding.h"
#include "simd/parallel.hpp"

namespace padding {

inline Span common(Span a, Span b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

// The input that output `o` of a run shows.
inline i64 shown_by(const DnnlOpsRun& run, i64 o) { return run.first + (o - run.begin) * run.step; }

// Rows are often shorter than a few vectors, where a call of memcpy would cost more than the copy.
template <int Width = VECTOR_BYTES>
inline void copy_bytes(void* to, const void* from, i64 count) {
  if (count >= Width) {
    each_vector<Width>({0, count}, [=](i64 i) {
      std::memcpy(static_cast<char*>(to) + i, static_cast<const char*>(from) + i, Width);
    });
  } else if constexpr (Width > 1) {
    copy_bytes<Width / 2>(to, from, count);
  }
}

// Some rows of one depth slice, and the same columns of each.
struct Block {
  i64 batch, plane, depth;
  Span rows, columns;
};

// Long rows are cut, so that threads can share one, and so that a row of sums stays small.
inline Pieces row_pieces(const DnnlOpsPadding& p, i64 width) { return {width, 16 * 1024 / p.channels}; }

// Cuts a tensor with these sides into blocks, and calls visit(block, thread) for each.
template <class F>
void each_block(const DnnlOpsPadding& p, i64 depths, i64 height, i64 width, int threads, F visit) {
  const Pieces columns = row_pieces(p, width);
  const i64 rows = p.batch * p.planes * depths * height;
  parallel(threads, rows * columns.count, 2 * rows * width * p.channels, [&](Span tasks) {
    i64 piece = tasks.begin / rows, row = tasks.begin % height, slice = tasks.begin % rows / height;
    // Inside a caller's own parallel region, a thread's number can be past our count.
    const int thread = omp_get_thread_num() % threads;
    Block block{slice / depths / p.planes, slice / depths % p.planes, slice % depths};
    for (i64 left = tasks.size(); left > 0; row = 0) {
      block.rows = {row, std::min(row + left, height)}, block.columns = columns[piece];
      visit(block, thread);
      left -= block.rows.size();
      if (++block.depth < depths) continue;
      if (block.depth = 0; ++block.plane < p.planes) continue;
      if (block.plane = 0; ++block.batch == p.batch) block.batch = 0, ++piece;
    }
  });
}

void pad_forward(const DnnlOpsPadding& problem, const void* source, void* target, int threads, int bytes);
void pad_backward(const DnnlOpsPadding& problem, const void* source, void* target, int threads);

}  // namespace padding
