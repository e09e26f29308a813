// A pass along adjacent elements, where neighbouring targets' taps fit in a window of registers.
//
// A vector of targets is made in `parts`. Each has a window of its own, and gives each of its targets that
// many adjacent lanes. In a step, one shuffle picks a tap for every lane. Lanes that have run out weigh
// nothing.
#include "lanes.hpp"
#include "passes.hpp"

namespace resampling {
namespace {

#if VECTOR_BYTES > 16  // The baseline has no shuffle by a vector of indices.

template <class A>
class ShuffledBand final : public Band {
  using V = Vec<A>;
  using Picks = Vec<Int<A>>;
  // AVX-512 picks from two registers as quickly as from one.
  static constexpr i64 L = kLanes<A>, kWindow = VECTOR_BYTES == 64 ? 2 * L : L;
  static constexpr i64 kRows = 4, kMostSteps = 16;

 public:
  static std::unique_ptr<Band> make(const Taps& taps) {
    auto band = std::make_unique<ShuffledBand>();
    for (band->parts_ = 1; band->parts_ <= 4; band->parts_ *= 2)
      if (band->place_windows(taps)) return band->lay_out_steps(taps), std::move(band);
    return nullptr;
  }

  Span window(i64 target) const override { return windows_[target * parts_ / L]; }
  i64 overread_bytes() const override { return kWindow * sizeof(A); }

 private:
  struct Step {
    Picks picks;
    V weights;
  };

  bool place_windows(const Taps& taps) {
    const i64 blocks = ceil_div(taps.targets(), L), share = L / parts_;
    windows_.clear(), starts_ = {0};
    for (i64 b = 0; b < blocks; ++b) {
      i64 most_taps = 1;
      for (i64 first = b * L; first < (b + 1) * L; first += share) {
        Span all{taps.sources, 0};
        for (i64 o = first; o < std::min(first + share, taps.targets()); ++o) {
          if (const Span one = taps.reach(o); one.size())
            all = {std::min(all.begin, one.begin), std::max(all.end, one.end)};
          most_taps = std::max<i64>(most_taps, taps.start[o + 1] - taps.start[o]);
        }
        if (all.size() > kWindow || most_taps > kMostSteps * parts_) return false;
        windows_.push_back(all.size() > 0 ? all : windows_.empty() ? Span{0, 1} : windows_.back());
      }
      starts_.push_back(starts_.back() + round_up(most_taps, parts_));
    }
    return true;
  }

  void lay_out_steps(const Taps& taps) {
    steps_.resize(starts_.back());
    const i64 share = L / parts_;
    for (i64 o = 0; o < taps.targets(); ++o) {
      const i64 b = o / L, part = o % L * parts_ / L, lane = (o % L - part * share) * parts_;
      const i64 count = taps.start[o + 1] - taps.start[o];
      is_exact_ &= count == starts_[b + 1] - starts_[b];
      for (i64 k = 0; k < count; ++k) {
        Step& step = steps_[starts_[b] + (k & -parts_) + part];
        step.picks[lane + (k & (parts_ - 1))] =
            taps.index[taps.start[o] + k] - windows_[b * parts_ + part].begin;
        step.weights[lane + (k & (parts_ - 1))] = taps.weight[taps.start[o] + k];
      }
    }
  }

  // Adds each part's adjacent lanes, and lays the parts end to end.
  template <int Parts, class F>
  static void join(V (&sums)[kRows], F part, int first = 0) {
    if constexpr (Parts == 1) {
      part(first, sums);
    } else {
      V later[kRows];
      join<Parts / 2>(sums, part, first), join<Parts / 2>(later, part, first + Parts / 2);
      unrolled<kRows>([&](int r) {
        sums[r] =
            shuffle<Unzip<L, L, 1, 0>>(sums[r], later[r]) + shuffle<Unzip<L, L, 1, 1>>(sums[r], later[r]);
      });
    }
  }

  template <int Parts>
  KERNEL bool fill_in(const Pass pass, i64 rows) const {
    const i64 first_block = pass.targets.begin / L;
    const Step* const steps = steps_.data();
    const i64* const starts = starts_.data() + first_block;
    const Span* const windows = windows_.data() + first_block * Parts;
    const Blocks<L> blocks(pass);
    const bool is_exact = is_exact_;
    V flaws{};
    for (i64 row = 0; row < rows; row += kRows) {
      const i64 last = std::min(row + kRows, rows) - 1;  // A last group repeats its last row.
      const A* from[kRows];
      A* to[kRows];
      unrolled<kRows>([&](int r) {
        from[r] = static_cast<const A*>(pass.from) + std::min(row + r, last) * pass.from_pitch - pass.origin;
        to[r] = static_cast<A*>(pass.to) + std::min(row + r, last) * pass.to_pitch;
      });
      blocks.each([&](i64 b, i64 lanes, i64 whole_rows) {
        const Step *const begin = steps + starts[b], *const end = steps + starts[b + 1];
        V totals[kRows];
        join<Parts>(totals, [&](int part, V* sums) {
          const i64 first = windows[b * Parts + part].begin;
          V low[kRows], high[kRows];
          const auto picked = [&](const Step* step, int r) {
            return kWindow > L ? __builtin_shuffle(low[r], high[r], step->picks)
                               : permute(low[r], step->picks);
          };
          const Step* step = begin + part;
          unrolled<kRows>([&](int r) {
            low[r] = load<V>(from[r] + first), high[r] = load<V>(from[r] + first + kWindow - L);
            sums[r] = picked(step, r) * step->weights;
            prefetch_ahead(from[r] + first, pass.from_ahead);
          });
          while ((step += Parts) < end)
            unrolled<kRows>([&](int r) { sums[r] = multiply_add(picked(step, r), step->weights, sums[r]); });
        });
        if (!is_exact) flaws = multiply_add(totals[0] + totals[1] + (totals[2] + totals[3]), V{}, flaws);
        if (last < whole_rows) [[likely]] {
          unrolled<kRows>([&](int r) { store(to[r] + b * L, totals[r]); });
        } else {
          unrolled<kRows>([&](int r) { store_some(to[r] + b * L, totals[r], lanes); });
        }
      });
    }
    return !any(flaws != 0);
  }

  bool fill(const Pass& pass, i64 rows) const override {
    return parts_ == 1   ? fill_in<1>(pass, rows)
           : parts_ == 2 ? fill_in<2>(pass, rows)
                         : fill_in<4>(pass, rows);
  }

  i64 parts_;
  bool is_exact_ = true;       // whether no lane runs out
  std::vector<Span> windows_;  // of each part
  std::vector<i64> starts_;    // of each vector's steps, in which its parts take turns
  std::vector<Step> steps_;
};

#endif

}  // namespace

std::unique_ptr<Band> shuffled_band([[maybe_unused]] const TapTable& table) {
#if VECTOR_BYTES > 16
  return (table.wide ? ShuffledBand<double>::make : ShuffledBand<float>::make)(table.taps);
#else
  return nullptr;
#endif
}

}  // namespace resampling
