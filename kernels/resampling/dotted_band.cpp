// A pass along adjacent elements, where the row shrinks a lot. The targets of one vector read windows of one
// size, so a window may hold elements that are no tap, with zero weights.
#include "lanes.hpp"
#include "passes.hpp"

namespace resampling {
namespace {

template <class A>
class DottedBand final : public Band {
  using V = Vec<A>;
  static constexpr i64 L = kLanes<A>, G = kGroup<A>;

 public:
  explicit DottedBand(const Taps& taps) : first_(round_up(taps.targets(), L)), blocks_(first_.size() / L) {
    place_windows(taps);
    for (i64 o = 0; o < taps.targets(); ++o) {
      const Block& block = blocks_[o / L];
      for (i64 k = taps.start[o], lane = o % L; k < taps.start[o + 1]; ++k) {
        // A window is read in pieces of a group, the last of which ends where the window does.
        const i64 place = taps.index[k] - first_[o], piece = place / G;
        const i64 within = place - std::min(piece * G, block.size - G);
        weights_[block.weights + (piece * G + lane % G) * L + lane / G * G + within] += A(taps.weight[k]);
      }
    }
  }

  Span window(i64 target) const override {
    return {first_[target], first_[target] + blocks_[target / L].size};
  }
  i64 overread_bytes() const override { return 0; }

 private:
  struct Block {
    i64 size, weights;  // of each window; where its weights begin
  };

  void place_windows(const Taps& taps) {
    i64 first = 0, total = 0;
    for (size_t b = 0; b < blocks_.size(); ++b) {
      const Span lanes{i64(b) * L, i64(b + 1) * L};
      i64 size = G;
      for (i64 o = lanes.begin; o < std::min(lanes.end, taps.targets()); ++o)
        size = std::max(size, taps.reach(o).size());
      for (i64 o = lanes.begin; o < lanes.end; ++o) {
        if (o < taps.targets() && taps.reach(o).size()) first = taps.reach(o).begin;
        first_[o] = std::min(first, taps.sources - size);
      }
      blocks_[b] = {size, total};
      total += L * round_up(size, G);
    }
    weights_.resize(total);
  }

  // Group g of sums[j] holds the partial sums of target g * G + j.
  static V add_within_groups(const V* sums) {
    const auto pairs = [](V a, V b) { return unzip<0>(a, b) + unzip<1>(a, b); };
    if constexpr (G == 2)
      return pairs(sums[0], sums[1]);
    else
      return pairs(pairs(sums[0], sums[1]), pairs(sums[2], sums[3]));
  }

  KERNEL bool fill(const Pass& given, i64 rows) const override {
    const Pass pass = given;
    V flaws{};
    Blocks<L>(pass).each([&](i64 b, i64 lanes, i64 whole_rows) {
      const i64 size = blocks_[pass.targets.begin / L + b].size, most = G * terms_in_a_row(size / G);
      const A* const weights = weights_.data() + blocks_[pass.targets.begin / L + b].weights;
      const int32_t* const first = first_.data() + pass.targets.begin + b * L;
      for (i64 r = 0; r < rows; ++r) {
        const A* const row = static_cast<const A*>(pass.from) - pass.origin + r * pass.from_pitch;
        V total{};
        for (i64 next = 0; next < size; next += most) {
          V sums[G] = {};
          for (i64 k = next; k < std::min(next + most, size); k += G) {
            const A* const at = row + std::min(k, size - G);
            unrolled<G>([&](int j) {
              const V pieces = load_groups<A>([&](int g) { return at + first[g * G + j]; });
              sums[j] = multiply_add(pieces, load<V>(weights + (k + j) * L), sums[j]);
            });
          }
          total += add_within_groups(sums);
        }
        flaws = multiply_add(total, V{}, flaws);
        store_elements(static_cast<A*>(pass.to) + r * pass.to_pitch + b * L, total,
                       r < whole_rows ? L : lanes);
      }
    });
    return !any(flaws != 0);
  }

  std::vector<int32_t> first_;  // of each target's window, padded to whole vectors
  std::vector<Block> blocks_;
  std::vector<A> weights_;
};

}  // namespace

std::unique_ptr<Band> dotted_band(const TapTable& table) {
  if (table.taps.sources < (table.wide ? kGroup<double> : kGroup<float>)) return nullptr;
  if (table.wide) return std::make_unique<DottedBand<double>>(table.taps);
  return std::make_unique<DottedBand<float>>(table.taps);
}

}  // namespace resampling
