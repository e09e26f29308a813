// The reductions, as policies over the same loops.
//
// A policy combines Items, in any order. One with kMarks also wants each cell marked, once for each axis,
// with a tag that depends on the cell's position along that axis.
#pragma once

#include <limits>

#include "simd/vector.hpp"

// A vector of partial results. The second part, where there is one, holds the bits of their indices.
template <class A, int Parts>
struct Item {
  Vec<A> part[Parts];
};

// Applies f to the same part of each item.
template <class F, class A, int Parts, class... More>
inline Item<A, Parts> each_part(F f, Item<A, Parts> item, More... more) {
  return with_indices<Parts>([&](auto... p) {
    const auto one = [&](int i) { return f(item.part[i], more.part[i]...); };
    return Item<A, Parts>{one(p)...};
  });
}

template <class A, int Parts, bool Marks, bool Sums>
struct Reduction {
  using Lane = A;
  using Item = ::Item<A, Parts>;
  static constexpr int kWidth = kLanes<A>, kParts = Parts;
  static constexpr bool kMarks = Marks, kSums = Sums, kFindsIndices = Parts == 2;
  static constexpr A kNeutralTag = Sums;
  static constexpr A kLeast =
      std::is_integral_v<A> ? std::numeric_limits<A>::min() : -std::numeric_limits<A>::infinity();

  static Item lift(Vec<A> cells) { return {cells}; }

  // In scratch memory, an item's second part lies `twin` lanes after its first.
  static Item load(const A* from, i64 twin) {
    return with_indices<Parts>([=](auto... p) { return Item{::load<Vec<A>>(from + p * twin)...}; });
  }
  static void store(A* to, i64 twin, Item item) {
    for (int p = 0; p < Parts; ++p) ::store(to + p * twin, item.part[p]);
  }
};

// Each policy's `WithoutNan` may be cheaper, and needs cells that hold no NaN.
template <bool Nans, class V, class... More>
inline V largest(V v, More... more) {
  if constexpr (Nans) return maximum(v, more...);
  return ((v = v > more ? v : more), ...);
}

template <class A, bool Nans = true>
struct Max : Reduction<A, 1, false, false> {
  using Item = ::Item<A, 1>;
  using WithoutNan = Max<A, false>;
  static Item identity() { return {splat<A>(Max::kLeast)}; }
  template <class... Items>
  static Item combine(Items... items) {
    return {largest<Nans>(items.part[0]...)};
  }
};

// The maximum, and the least index that holds it. Negative indices stand for "no cell". Where the maximum
// is NaN the index is wrong, and pool() mends it afterwards.
template <class A, bool Nans = true>
struct ArgMax : Reduction<A, 2, true, false> {
  using Item = ::Item<A, 2>;
  using WithoutNan = ArgMax<A, false>;
  using Index = Vec<std::make_unsigned_t<Int<A>>>;
  static Item identity() {
    return {splat<A>(ArgMax::kLeast), bit_cast<Vec<A>>(splat(std::numeric_limits<Int<A>>::min()))};
  }
  static Item mark(Item item, Vec<A> tag) {
    return {item.part[0], bit_cast<Vec<A>>(bit_cast<Index>(item.part[1]) + bit_cast<Index>(tag))};
  }
  template <class... Items>
  static Item combine(Items... items) {
    const Vec<A> best = largest<Nans>(items.part[0]...);
    Index least = ~Index{};
    ((least = least_where_equal(items.part[0], best, least, bit_cast<Index>(items.part[1]))), ...);
    return {best, bit_cast<Vec<A>>(least)};
  }
};

// With Weighted, the tags are factors: the backward pass of an average whose divisors differ.
template <class A, bool Weighted = false>
struct Sum : Reduction<A, 1, Weighted, true> {
  using Item = ::Item<A, 1>;
  using WithoutNan = Sum;
  static Item identity() { return {}; }
  static Item mark(Item item, Vec<A> tag) { return {item.part[0] * tag}; }
  template <class... Items>
  static Item combine(Items... items) {
    return {(... + items.part[0])};
  }
};

// The item in the lanes that `keep` selects, and the identity elsewhere.
template <class Op, class Mask>
inline typename Op::Item masked(Mask keep, typename Op::Item item) {
  return each_part([=](auto v, auto neutral) { return keep ? v : neutral; }, item, Op::identity());
}

// Combines f(0) to f(K - 1), unrolled.
template <class Op, int K, class F>
inline typename Op::Item reduce(F f) {
  if constexpr (K == 1) {
    return f(0);
  } else if constexpr (K == 2) {
    return Op::combine(f(0), f(1));
  } else {
    return Op::combine(f(K - 2), f(K - 1), reduce<Op, K - 2>(f));
  }
}

// Long sums go in blocks of about the root of their length, which keeps the error within the promise even
// when every rounding falls the same way.
constexpr i64 sum_block(i64 count) { return i64{1} << std::max<int>(5, std::bit_width(uint64_t(count)) / 2); }

// Combines f(0) to f(count - 1), for any count.
template <class Op, class F>
inline typename Op::Item reduce(i64 count, F f) {
  const i64 block = Op::kSums ? sum_block(count) : count;
  auto total = Op::identity();
  for (i64 t = 0; t < count;) {
    auto part = Op::identity();
    for (const i64 end = std::min(t + block, count); t < end; ++t) part = Op::combine(f(t), part);
    total = Op::kSums ? Op::combine(part, total) : part;
  }
  return total;
}

// Combines neighbouring lanes. Each group of 16 bytes gets the results from that group of a, then of b.
template <class Op, class Item>
inline Item combine_pairs(Item a, Item b) {
  return Op::combine(each_part([](auto x, auto y) { return unzip<0>(x, y); }, a, b),
                     each_part([](auto x, auto y) { return unzip<1>(x, y); }, a, b));
}

// Combines runs of Count lanes in f(0) to f(Count - 1), in the order that combine_pairs leaves them.
template <class Op, int Count, class F>
inline typename Op::Item combine_runs(F f, int first = 0) {
  if constexpr (Count == 1) {
    return f(first);
  } else {
    return combine_pairs<Op>(combine_runs<Op, Count / 2>(f, first),
                             combine_runs<Op, Count / 2>(f, first + Count / 2));
  }
}

// Calls f with `count` as a compile-time constant. It must be from 1 to Most.
template <int Most, class F>
inline void with_constant(i64 count, F f) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, f);
  }
  f(std::integral_constant<int, Most>{});
}
