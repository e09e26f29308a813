// Combines whole rows, lane by lane. Every pass but the one along the width is made of this.
#pragma once

#include "reductions.hpp"
#include "simd/convert.hpp"

constexpr int kMostTaps = 5;

// The pairs of reduction and storage type that get every unrolled kernel. The rest get the general loops,
// which keeps the build short.
template <class Op, class T>
constexpr bool kTuned =
    std::is_same_v<T, float> || (kIsShortFloat<T> && VECTOR_BYTES > 16 && !(Op::kSums && Op::kMarks));

// Rows of the tensor. A vector may reach past the end of its row, but not past `end`.
template <class Op, class T>
struct TensorRows {
  static constexpr int kTaps =
      kTuned<Op, T> && (sizeof(T) == 4 || !Op::kMarks) ? kMostTaps : 2;  // in one fold
  const T* cells;
  const T* end;
  auto load(i64 at) const { return Op::lift(Cells<T, typename Op::Lane>::load(cells + at)); }
  auto load_last(i64 at) const {
    if (end - (cells + at) >= Op::kWidth) [[likely]]
      return load(at);
    return Op::lift(load_some<typename Op::Lane>(cells + at, end - (cells + at)));
  }
  void prefetch(i64 at) const { prefetch_ahead(cells + at); }
  TensorRows operator+(i64 at) const { return {cells + at, end}; }
};

template <class Op>
struct ScratchRows {
  static constexpr int kTaps = sizeof(typename Op::Lane) < 8 ? kMostTaps : 2;
  const typename Op::Lane* lanes;
  i64 twin;
  auto load(i64 at) const { return Op::load(lanes + at, twin); }
  auto load_last(i64 at) const { return load(at); }
  void prefetch(i64) const {}
  ScratchRows operator+(i64 at) const { return {lanes + at, twin}; }
};

// target[plane][row][i] = the combination of source[plane][row][tap][i] over the taps, and of
// carry[plane][row][i] if there is a carry. Each row is filled up to a whole vector with the identity.
template <class Op>
struct Fold {
  using Lane = typename Op::Lane;
  struct Steps {
    i64 plane = 0, row = 0, tap = 0;
  };
  i64 planes = 1, rows = 1, width = 0;
  Steps from, to, tag;  // through the source, through the target and the carry, and through the tags
  Lane* target = nullptr;
  const Lane* carry = nullptr;
  i64 twin = 0;
  const Lane* tags = &Op::kNeutralTag;
  const Lane* column_tags = nullptr;
};

template <class Op, int K, class Source>
KERNEL void fold_rows(const Source source, const Fold<Op>& what) {
  using Lane = typename Op::Lane;
  const Fold<Op> f = what;
  const i64 whole = f.width / Op::kWidth * Op::kWidth, carry = f.carry ? f.carry - f.target : 0;
  const auto in_row = iota<Lane>() < Int<Lane>(f.width - whole);
  for (i64 plane = 0; plane < f.planes; ++plane) {
    Source from = source + plane * f.from.plane;
    Lane* to = f.target + plane * f.to.plane;
    for (i64 row = 0; row < f.rows; ++row, from = from + f.from.row, to += f.to.row) {
      [[maybe_unused]] Vec<Lane> tags[K];
      if constexpr (Op::kMarks) {
        with_indices<K>(
            [&](auto... t) { ((tags[t] = splat(f.tags[row * f.tag.row + t * f.tag.tap])), ...); });
      }
      const auto combined = [&](i64 i, auto load) {
        auto item = reduce<Op, K>([&](int t) {
          if constexpr (Op::kMarks) return Op::mark(load(t * f.from.tap + i), tags[t]);
          return load(t * f.from.tap + i);
        });
        if constexpr (Op::kMarks) {
          if (f.column_tags) item = Op::mark(item, ::load<Vec<Lane>>(f.column_tags + i));
        }
        return f.carry ? Op::combine(item, Op::load(to + carry + i, f.twin)) : item;
      };
      for (i64 i = 0; i < whole; i += Op::kWidth)
        Op::store(to + i, f.twin, combined(i, [&](i64 at) { return from.load(at); }));
      if (whole < f.width) {
        Op::store(to + whole, f.twin,
                  masked<Op>(in_row, combined(whole, [&](i64 at) { return from.load_last(at); })));
      }
    }
  }
}

// Sets `count` lanes, rounded up to whole vectors, to the identity.
template <class Op>
void clear(typename Op::Lane* lanes, i64 twin, i64 count) {
  for (i64 i = 0; i < count; i += Op::kWidth) Op::store(lanes + i, twin, Op::identity());
}

// A fold of one or more taps, a few at a time so that memory is read in streams.
template <class Op, class Source>
void fold_chain(Source source, Fold<Op> f, i64 taps) {
  constexpr int kFew = Source::kTaps / 2 * 2;
  for (i64 done; taps > 0; taps -= done) {
    if (f.rows == 1 && f.carry == f.target && taps >= 2 * kFew) {  // One call, with each few taps as a row.
      Fold<Op> many = f;
      many.rows = taps / kFew, many.from.row = kFew * f.from.tap, many.tag.row = kFew * f.tag.tap,
      many.to.row = 0;
      fold_rows<Op, kFew>(source, many);
      done = many.rows * kFew;
    } else {
      done = taps > Source::kTaps ? kFew : taps;
      with_constant<Source::kTaps>(done, [&](auto k) { fold_rows<Op, k>(source, f); });
    }
    if (done < taps) source = source + done * f.from.tap, f.tags += done * f.tag.tap, f.carry = f.target;
  }
}

// Adds rows of scratch memory, laid out as the fold's target is, to its carry, or copies them.
template <class Op>
void merge(const typename Op::Lane* rows, Fold<Op> f) {
  f.from = f.to, f.tag = {}, f.tags = &Op::kNeutralTag, f.column_tags = nullptr;
  fold_rows<Op, 1>(ScratchRows<Op>{rows, f.twin}, f);
}

// A fold of any number of taps. A long sum needs `spare`, laid out as the target is.
template <class Op, class Source>
void fold(Source source, Fold<Op> f, i64 taps, typename Op::Lane* spare) {
  if (taps == 0 && f.carry) {
    const auto* carried = std::exchange(f.carry, nullptr);
    return merge(carried, f);
  }
  if (taps == 0) {
    for (i64 plane = 0; plane < f.planes; ++plane) {
      for (i64 row = 0; row < f.rows; ++row)
        clear<Op>(f.target + plane * f.to.plane + row * f.to.row, f.twin, f.width);
    }
    return;
  }
  const i64 block = Op::kSums ? 2 * sum_block(taps) : taps;
  fold_chain(source, f, std::min(block, taps));
  for (i64 first = block; first < taps; first += block) {
    Fold<Op> part = f;
    part.target = spare, part.carry = nullptr, part.tags += first * f.tag.tap;
    fold_chain(source + first * f.from.tap, part, std::min(block, taps - first));
    f.carry = f.target;
    merge(spare, f);
  }
}
