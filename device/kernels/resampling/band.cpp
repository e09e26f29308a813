// A pass along adjacent elements: shuffles where the row grows, and a short dot product where it shrinks.
#include "lanes.hpp"
#include "passes.hpp"

namespace resampling {

Band::Band(const TapTable& table) : lanes_(table.wide ? kLanes<double> : kLanes<float>) {
  const i64 group = table.wide ? kGroup<double> : kGroup<float>;
  place_windows(table.taps, 1);
  permutes_ = VECTOR_BYTES > 16;  // The baseline has no shuffle by a vector of indices.
  for (size_t o = 0; o < first_.size(); ++o) permutes_ &= first_[o] - blocks_[o / lanes_].base < lanes_;
  if (!permutes_ && table.taps.sources < group) {
    blocks_.clear();
    return;
  }
  if (!permutes_) place_windows(table.taps, group);
  table.wide ? lay_out_weights(table.taps, wide_) : lay_out_weights(table.taps, narrow_);
}

void Band::place_windows(const Taps& taps, i64 least_size) {
  const i64 targets = taps.targets();
  first_.resize(round_up(targets, lanes_));
  blocks_.resize(ceil_div(targets, lanes_));
  i64 first = 0;
  for (size_t b = 0; b < blocks_.size(); ++b) {
    Block& block = blocks_[b] = {least_size, taps.sources, 0};
    const Span lanes{i64(b) * lanes_, i64(b + 1) * lanes_};
    for (i64 o = lanes.begin; o < std::min(lanes.end, targets); ++o)
      block.size = std::max(block.size, taps.reach(o).size());
    for (i64 o = lanes.begin; o < lanes.end; ++o) {
      if (o < targets && taps.reach(o).size()) first = taps.reach(o).begin;
      first_[o] = std::min(first, taps.sources - block.size);
      block.base = std::min<i64>(block.base, first_[o]);
    }
  }
}

template <class A>
void Band::lay_out_weights(const Taps& taps, std::vector<A>& weights) {
  constexpr i64 L = kLanes<A>, G = kGroup<A>;
  i64 total = 0;
  for (Block& block : blocks_) {
    block.weights = total;
    total += L * (permutes_ ? block.size : round_up(block.size, G));
  }
  weights.resize(total);
  for (i64 o = 0; o < taps.targets(); ++o) {
    const Block& block = blocks_[o / L];
    const i64 lane = o % L;
    for (i64 k = taps.start[o]; k < taps.start[o + 1]; ++k) {
      const i64 place = taps.index[k] - first_[o];
      // A window is read in pieces of a group, the last of which ends where the window does.
      const i64 piece = place / G, within = place - std::min(piece * G, block.size - G);
      const i64 dotted = (piece * G + lane % G) * L + lane / G * G + within;
      weights[block.weights + (permutes_ ? place * L + lane : dotted)] += A(taps.weight[k]);
    }
  }
}

template <class A>
struct Band::Kernels {
  using V = Vec<A>;
  using Bits = Vec<Int<A>>;
  static constexpr int L = kLanes<A>, G = kGroup<A>;

  // One vector of targets in each of some rows.
  struct Column {
    const A* from;
    A* to;
    i64 rows, whole_rows, from_pitch, to_pitch, lanes;  // Past `whole_rows`, only `lanes` may be stored.

    // The result is nonzero if a sum was not finite.
    template <class F>
    Bits fill(F sum_at) const {
      Bits flaws{};
      for (i64 r = 0; r < rows; ++r) {
        const V sum = sum_at(from + r * from_pitch);
        flaws |= bit_cast<Bits>(sum - sum);
        if (r < whole_rows) [[likely]] {
          store(to + r * to_pitch, sum);
        } else {
          store_some(to + r * to_pitch, sum, lanes);
        }
      }
      return flaws;
    }
  };

  template <int K>
  static Bits permute_few(Column column, Bits picks, const A* table) {
    V weights[K];
    unrolled<K>([&](int k) { weights[k] = load<V>(table + k * L); });
    return column.fill([&](const A* row) {
      V sum = weights[0] * permute(load<V>(row), picks);
      unrolled<K - 1>(
          [&](int k) { sum = multiply_add(weights[k + 1], permute(load<V>(row + k + 1), picks), sum); });
      return sum;
    });
  }

  static Bits permuted(Column column, const Block& block, const int32_t* first, const A* table) {
    const Bits picks = load_indices<A>(first) - Int<A>(block.base);
    column.from += block.base;
    if (block.size == 2) return permute_few<2>(column, picks, table);
    if (block.size == 4) return permute_few<4>(column, picks, table);
    return column.fill([&, size = block.size, most = terms_in_a_row(block.size)](const A* row) {
      V total{};
      for (i64 next = 0; next < size; next += most) {
        V sum{};
        for (i64 k = next; k < std::min(next + most, size); ++k)
          sum = multiply_add(load<V>(table + k * L), permute(load<V>(row + k), picks), sum);
        total += sum;
      }
      return total;
    });
  }

  // Group g of sums[j] holds the partial sums of target g * G + j.
  static V add_within_groups(const V* sums) {
    const auto pairs = [](V a, V b) { return unzip<0>(a, b) + unzip<1>(a, b); };
    if constexpr (G == 2)
      return pairs(sums[0], sums[1]);
    else
      return pairs(pairs(sums[0], sums[1]), pairs(sums[2], sums[3]));
  }

  static Bits dotted(Column column, const Block& block, const int32_t* first, const A* table) {
    i64 starts[L];
    unrolled<L>([&](int lane) { starts[lane] = first[lane]; });
    const auto pieces = [&](const A* row, int j) {
      return load_groups<A>([&](int g) { return row + starts[g * G + j]; });
    };
    const i64 size = block.size, most = G * terms_in_a_row(size / G);
    if (size == G) {
      return column.fill([&](const A* row) {
        V sums[G];
        unrolled<G>([&](int j) { sums[j] = pieces(row, j) * load<V>(table + j * L); });
        return add_within_groups(sums);
      });
    }
    return column.fill([&](const A* row) {
      V total{};
      for (i64 next = 0; next < size; next += most) {
        V sums[G] = {};
        for (i64 k = next; k < std::min(next + most, size); k += G) {
          const A* const at = row + std::min(k, size - G);
          unrolled<G>(
              [&](int j) { sums[j] = multiply_add(pieces(at, j), load<V>(table + (k + j) * L), sums[j]); });
        }
        total += add_within_groups(sums);
      }
      return total;
    });
  }

  // The first `rows` of the pass. Whether all their sums are finite.
  template <bool Permutes>
  KERNEL static bool fill_rows(const Band& band, const A* weights, const Pass pass, i64 rows) {
    const i64 width = pass.targets.size(), first_block = pass.targets.begin / L, whole = width / L;
    const A* const from = static_cast<const A*>(pass.from) - pass.origin;
    Bits flaws{};
    // A partial vector goes first, so that it can spill into what is written after it.
    for (i64 turn = width % L ? -1 : 0; turn < whole; ++turn) {
      const i64 b = turn < 0 ? whole : turn;
      Column column{from,     static_cast<A*>(pass.to) + b * L, rows, rows, pass.from_pitch, pass.to_pitch,
                    width % L};
      if (turn < 0)
        column.whole_rows = pass.to_pitch == width ? pass.count - ceil_div(L - width % L, width) : 0;
      const Block& block = band.blocks_[first_block + b];
      const int32_t* const first = band.first_.data() + (first_block + b) * L;
      flaws |= (Permutes ? permuted : dotted)(column, block, first, weights + block.weights);
    }
    return !any(flaws);
  }

  static void run(const Band& band, const A* weights, const TapTable& table, Pass pass) {
    const i64 at_once = std::max<i64>(8, 1024 / std::max<i64>({pass.from_pitch, pass.to_pitch, 1}));
    const auto fill = band.permutes_ ? fill_rows<(VECTOR_BYTES > 16)> : fill_rows<false>;
    while (pass.count) {
      Pass some = pass;
      some.count = pass.count < 2 * at_once ? pass.count : at_once;
      // A zero weight that is no tap, or two taps merged into one, would change where NaN appears.
      if (!fill(band, weights, pass, some.count)) add_runs(table, some);
      pass.from = static_cast<const A*>(pass.from) + some.count * pass.from_pitch;
      pass.to = static_cast<A*>(pass.to) + some.count * pass.to_pitch;
      pass.count -= some.count;
    }
  }
};

void Band::run(const TapTable& table, const Pass& pass) const {
  if (table.wide) return Kernels<double>::run(*this, wide_.data(), table, pass);
  Kernels<float>::run(*this, narrow_.data(), table, pass);
}

}  // namespace resampling
