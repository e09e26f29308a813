// A pass across runs of adjacent elements. It takes exactly the taps, and touches nothing beyond a run.
#include "lanes.hpp"
#include "passes.hpp"

namespace resampling {
namespace {

template <class A>
struct Terms {
  const A* from;
  const int32_t* index;
  const A* weight;
  i64 count, step, origin, from_ahead, to_ahead;

  const A* run(i64 k) const { return from + (index[k] - origin) * step; }
};

// Few taps stay in registers along the whole run.
template <int K, class A>
void add_few(Terms<A> terms, A* to, i64 length) {
  using V = Vec<A>;
  const A* runs[K];
  V weights[K];
  unrolled<K>([&](int k) { runs[k] = terms.run(k), weights[k] = splat(terms.weight[k]); });
  const auto add_at = [&](i64 i) {
    V sum = weights[0] * load<V>(runs[0] + i);
    unrolled<K - 1>([&](int k) { sum = multiply_add(weights[k + 1], load<V>(runs[k + 1] + i), sum); });
    store(to + i, sum);
    prefetch_ahead(to + i, terms.to_ahead);
    if (terms.from_ahead)
#pragma GCC unroll 4
      for (int k = 0; k < K; ++k) prefetch_ahead(runs[k] + i, terms.from_ahead);
  };
  const i64 last = length - kLanes<A>;
#pragma GCC unroll 2
  for (i64 i = 0; i < last; i += kLanes<A>) add_at(i);
  add_at(last);
}

// Any number of taps, for one vector at each of the places.
template <class V, int U, class A>
void add_many(Terms<A> terms, A* to, const i64 (&places)[U]) {
  const auto add = [&](V* sums, i64 begin, i64 end) {
    for (i64 k = begin; k < end; ++k) {
      const A* const run = terms.run(k);
      const V weight = broadcast<V>(terms.weight[k]);
      if (U > 2 && terms.from_ahead && 2 * k + 1 >= terms.count)  // The target before has read the others.
#pragma GCC unroll 4
        for (const i64 place : places) prefetch_ahead(run + place, terms.from_ahead);
      unrolled<U>([&](int u) { sums[u] = multiply_add(weight, load<V>(run + places[u]), sums[u]); });
    }
  };
  V totals[U] = {};
  if (terms.count <= 16) [[likely]] {
    add(totals, 0, terms.count);
  } else {
    for (i64 k = 0, most = terms_in_a_row(terms.count); k < terms.count; k += most) {
      V sums[U] = {};
      add(sums, k, std::min(k + most, terms.count));
      unrolled<U>([&](int u) { totals[u] += sums[u]; });
    }
  }
  unrolled<U>(
      [&](int u) { store(to + places[u], totals[u]), prefetch_ahead(to + places[u], terms.to_ahead); });
}

template <class A, class F>
KERNEL void each_target(const Taps& taps, const A* weights, const Pass pass, F add) {
  const int32_t *const start = taps.start.data(), *const index = taps.index.data();
  for (i64 r = 0; r < pass.count; ++r) {
    const A* const from = static_cast<const A*>(pass.from) + r * pass.from_pitch;
    A* to = static_cast<A*>(pass.to) + r * pass.to_pitch;
    for (i64 o = pass.targets.begin; o < pass.targets.end; ++o, to += pass.to_step) {
      const i64 k = start[o];
      add(Terms<A>{from, index + k, weights + k, start[o + 1] - k, pass.from_step, pass.origin,
                   pass.from_ahead, pass.to_ahead},
          to);
    }
  }
}

// A run of up to two vectors takes the widest that fit, overlapping.
template <int N, class A>
void add_short_runs(const Taps& taps, const A* weights, const Pass& pass) {
  if constexpr (N == 1) {
    each_target(taps, weights, pass, [](Terms<A> terms, A* to) { add_many<A>(terms, to, {0}); });
  } else {
    if (pass.length < N) return add_short_runs<N / 2>(taps, weights, pass);
    each_target(taps, weights, pass, [last = pass.length - N](Terms<A> terms, A* to) {
      add_many<Vec<A, N>>(terms, to, {0, last});
    });
  }
}

template <class A>
void add_runs(const Taps& taps, const A* weights, const Pass& pass) {
  constexpr i64 N = kLanes<A>;
  if (pass.length <= 2 * N) return add_short_runs<N>(taps, weights, pass);
  each_target(taps, weights, pass, [length = pass.length](Terms<A> terms, A* to) {
    if (terms.count == 2) return add_few<2>(terms, to, length);
    if (terms.count == 4) return add_few<4>(terms, to, length);
    const auto place = [last = length - N](i64 i) { return std::min(i, last); };
    for (i64 i = 0; i < length; i += 4 * N)
      add_many<Vec<A>>(terms, to, {place(i), place(i + N), place(i + 2 * N), place(i + 3 * N)});
  });
}

}  // namespace

TapTable::TapTable(Taps given, bool wide) : taps(std::move(given)), wide(wide) {
  if (!wide) narrow.assign(taps.weight.begin(), taps.weight.end());
}

void add_runs(const TapTable& table, const Pass& pass) {
  if (table.wide) return add_runs(table.taps, table.taps.weight.data(), pass);
  add_runs(table.taps, table.narrow.data(), pass);
}

void Band::run(const TapTable& table, Pass pass) const {
  const i64 bytes = table.wide ? 8 : 4;
  const i64 at_once =
      round_up(std::max<i64>(8, 1024 / std::max<i64>({pass.from_pitch, pass.to_pitch, 1})), 4);
  while (pass.count) {
    Pass some = pass;
    some.count = pass.count < 2 * at_once ? pass.count : at_once;
    if (!fill(pass, some.count)) add_runs(table, some);
    pass.from = static_cast<const char*>(pass.from) + some.count * pass.from_pitch * bytes;
    pass.to = static_cast<char*>(pass.to) + some.count * pass.to_pitch * bytes;
    pass.count -= some.count;
  }
}

}  // namespace resampling
