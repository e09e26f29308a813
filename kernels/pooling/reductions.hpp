// The reductions, as policies over the same loops.
//
// A policy combines Items, in any order. One that finds indices also wants each element marked, once for each
// axis, with that axis's share of the element's index.
#pragma once

#include <limits>

#include "call.hpp"
#include "simd/convert.hpp"

namespace pooling {

// A vector of partial results. The second part, where there is one, holds the bits of their indices.
template <class A, int Parts>
struct Item {
  Vec<A> part[Parts];
};

// Applies f to the same part of each item.
template <class F, class A, int Parts, class... More>
inline Item<A, Parts> each_part(F f, Item<A, Parts> item, More... more) {
  if constexpr (Parts == 2) {
    return {f(item.part[0], more.part[0]...), f(item.part[1], more.part[1]...)};
  } else {
    return {f(item.part[0], more.part[0]...)};
  }
}

template <class A, int Parts, bool Sums>
struct Policy {
  using Lane = A;
  using Item = pooling::Item<A, Parts>;
  static constexpr int kWidth = kLanes<A>, kParts = Parts;
  static constexpr bool kSums = Sums, kFindsIndices = Parts == 2;
  static constexpr A kLeast =
      std::is_integral_v<A> ? std::numeric_limits<A>::min() : -std::numeric_limits<A>::infinity();

  static Item lift(Vec<A> elements) { return {elements}; }
  static Item mark(Item item, auto) { return item; }

  // In scratch memory, an item's second part lies `twin` lanes after its first.
  static Item load(const A* from, i64 twin) {
    if constexpr (Parts == 2) {
      return {::load<Vec<A>>(from), ::load<Vec<A>>(from + twin)};
    } else {
      return {::load<Vec<A>>(from)};
    }
  }
  static void store(A* to, i64 twin, Item item) {
    ::store(to, item.part[0]);
    if constexpr (Parts == 2) ::store(to + twin, item.part[1]);
  }
};

// Each policy's `WithoutNan` may be cheaper, and needs cells that hold no NaN.
template <bool Nans, class V, class... More>
inline V largest(V v, More... more) {
  if constexpr (Nans) return maximum(v, more...);
  return ((v = v > more ? v : more), ...);
}

template <class A, bool Nans = true>
struct Max : Policy<A, 1, false> {
  using Item = pooling::Item<A, 1>;
  using WithoutNan = Max<A, false>;
  static Item identity() { return {splat<A>(Max::kLeast)}; }
  template <class... Items>
  static Item combine(Items... items) {
    return {largest<Nans>(items.part[0]...)};
  }
};

// The maximum, and the least index that holds it. Negative indices stand for "no cell". Where the maximum
// is NaN the index is wrong, and is mended afterwards.
template <class A, bool Nans = true>
struct ArgMax : Policy<A, 2, false> {
  using Item = pooling::Item<A, 2>;
  using WithoutNan = ArgMax<A, false>;
  using Index = Vec<std::make_unsigned_t<Int<A>>>;
  static Item identity() {
    return {splat<A>(ArgMax::kLeast), bit_cast<Vec<A>>(splat(std::numeric_limits<Int<A>>::min()))};
  }
  static Item mark(Item item, Vec<Int<A>> tag) {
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

template <class A>
struct Sum : Policy<A, 1, true> {
  using Item = pooling::Item<A, 1>;
  using WithoutNan = Sum;
  static Item identity() { return {}; }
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

// K is 0 for any count.
template <class Op, int K, class F>
inline typename Op::Item reduce_taps(i64 count, F f) {
  if constexpr (K == 0) {
    return reduce<Op>(count, f);
  } else {
    return reduce<Op, K>(f);
  }
}

// Lane i of the result is lane lanes[i] of a and b laid end to end.
template <class V, class I>
inline V permute_two(V a, V b, I lanes) {
#ifdef __clang__
  return lanes < kSize<V> ? permute(a, lanes) : permute(b, lanes);
#else
  return __builtin_shuffle(a, b, lanes);
#endif
}

template <class Pattern, class Item>
inline Item shuffle_items(Item a, Item b) {
  return each_part([](auto x, auto y) { return shuffle<Pattern>(x, y); }, a, b);
}

// The last `By` lanes of one vector, then the first ones of the next.
template <int Lanes, int By>
struct Delayed {
  constexpr int operator()(int i) const { return Lanes - By + i; }
};

// The even (or odd) lanes of a and b, in the order that in_order<2> expects.
template <int Odd, class Item>
inline Item unzip_items(Item a, Item b) {
  return each_part([](auto x, auto y) { return unzip<Odd>(x, y); }, a, b);
}

// Combines neighbouring lanes. Each group of 16 bytes gets the results from that group of a, then of b.
template <class Op, class Item>
inline Item combine_pairs(Item a, Item b) {
  return Op::combine(unzip_items<0>(a, b), unzip_items<1>(a, b));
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

// combine_runs leaves short runs of outputs, ordered by group first. This puts them in order.
template <int Stride, class Item>
inline Item in_order(Item item) {
  if constexpr (Stride == 1) return item;
  using Run = Vec<std::conditional_t<Stride == 2, double, float>>;
  using Order = decltype([](int i) { return i % (VECTOR_BYTES / 16) * Stride + i / (VECTOR_BYTES / 16); });
  return each_part(
      [](auto v) { return bit_cast<decltype(v)>(shuffle<Order>(bit_cast<Run>(v), bit_cast<Run>(v))); }, item);
}

// Returns f(constant) for `count` if it is one of Counts, and for 0 otherwise.
template <int... Counts, class F>
inline auto with_one_of(i64 count, F f) {
  auto result = f(std::integral_constant<int, 0>{});
  ((result = count == Counts ? f(std::integral_constant<int, Counts>{}) : result), ...);
  return result;
}

// Whether a reduction gets the unrolled and the special kernels.
template <class Op>
constexpr bool kTuned = kSpecialKernels && sizeof(typename Op::Lane) < 8;

// Returns f(policy) for the call's reduction in float lanes.
template <class F>
inline auto with_float_reduction(const Call& call, F f) {
  return call.sums() ? f(Sum<float>{}) : call.finds_indices() ? f(ArgMax<float>{}) : f(Max<float>{});
}

// Returns f(policy) for the call's reduction in the call's lanes.
template <class F>
inline auto with_reduction(const Call& call, F f) {
  if (call.lane_bytes == 2) return f(Max<int16_t>{});
  if (call.lane_bytes == 4) return with_float_reduction(call, f);
  return call.sums() ? f(Sum<double>{}) : call.finds_indices() ? f(ArgMax<double>{}) : f(Max<double>{});
}

// Returns f(element) for the storage type of a kernel that reads the tensor itself. None of them finds
// indices among bytes.
template <class Op, class F>
inline auto with_storage(const Call& call, F f) {
  using Lane = typename Op::Lane;
  if constexpr (sizeof(Lane) == 2) {
    if (call.dtype == DNNL_OPS_U8) return f(uint8_t{});
    if (call.dtype == DNNL_OPS_I8) return f(int8_t{});
    return call.dtype == DNNL_OPS_F16 ? f(Half{}) : f(BFloat16{});
  } else if constexpr (sizeof(Lane) == 4 && (Op::kSums || Op::kFindsIndices)) {
    return call.dtype == DNNL_OPS_F32 ? f(float{}) : call.dtype == DNNL_OPS_F16 ? f(Half{}) : f(BFloat16{});
  } else {
    return f(Lane{});
  }
}

}  // namespace pooling
