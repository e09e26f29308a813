// A block of queries passes over the keys a block at a time, with a running softmax.
#include <cfloat>
#include <optional>

#include "head.hpp"
#include "simd/stealing.hpp"

namespace attention {
namespace {

using matmul::kRows;
constexpr i64 kBlockRows = 16 * kRows, kBlockKeys = 512, kBlockWords = kBlockKeys / kWordKeys;
constexpr i64 kPitch = kBlockKeys + 16;  // of the scores
// A score this far below the top one has a weight of zero.
constexpr float kNegligible = 105;

// Queries that share their keys and values.
struct Block {
  const PlanAttention& p;
  void* const* operands;
  Head& head;
  float* sums;
  const bool is_conditional = has_conditions(p.mask, operands), is_uniform = only_keys_matter(p.mask);
  const i64 width = round_up(p.value_width, kWidth);

  i64 rows = 0;
  Query queries[kBlockRows];
  const float* starts[kBlockRows];
  // For each row, the top score so far, and the sum of the weights relative to it.
  float tops[kBlockRows];
  Floats totals[kBlockRows];
  Word allowed[kRows][kBlockWords] = {};
  alignas(64) float scores[kRows * kPitch];

  Block(const PlanAttention& p, void* const* operands, Head& head, float* sums)
      : p(p), operands(operands), head(head), sums(sums) {}

  void add(Query query) {
    queries[rows] = query;
    starts[rows++] = static_cast<const float*>(operands[PLAN_QUERY]) + query.offset(p.query);
  }

  // A bound on the masked scores, if it is so low that they may well be left out.
  std::optional<float> masked_ceiling() const {
    const bool has_addends = operands[PLAN_ADDENDS] || operands[PLAN_ADDENDS + 1];
    if (!is_conditional || rows <= kRows || head.keys().size() <= 2 * kWidth ||
        (has_addends && !p.mask.fill_replaces))
      return {};
    Bits most{};
    for (i64 r = 0; r < rows; ++r) note_magnitudes(starts[r], p.width, most);
    const float product = largest_magnitude(most) * head.largest_key() * 2 * p.width;
    const float bound = product * std::abs(float(p.scale)), ceiling = float(p.mask.fill) + bound;
    if (ceiling + kNegligible < -bound) return ceiling;
    return {};
  }

  // Fills `allowed` for a tile, and gives the part of `keys` that any of its rows may see.
  Span find_visible(Span tile, Span keys) {
    const i64 origin = head.keys().begin;
    for (i64 r = 0; r < tile.size(); ++r) {
      if (r && is_uniform)
        std::copy_n(allowed[0], kBlockWords, allowed[r]);
      else
        find_allowed(p.mask, operands, queries[tile.begin + r], {origin + keys.begin, origin + keys.end},
                     allowed[r]);
    }
    Span visible{keys.begin, keys.begin};
    for (i64 w = 0, key = keys.begin; key < keys.end; ++w, key += kWordKeys) {
      Word any = 0;
      for (i64 r = 0; r < tile.size(); ++r) any |= allowed[r][w];
      if (any && !visible.size()) visible.begin = key + std::countr_zero(any) / kWidth * kWidth;
      if (any) visible.end = key + std::bit_width(any);
    }
    return visible;
  }

  // Scales and masks one row's products, and gives the top score.
  float mask_scores(Query query, const Word* words, Span keys, float* row) const {
    const float scale = p.scale, fill = p.mask.fill;
    const i64 count = keys.size(), bit = keys.begin % kBlockKeys;
    const bool replaces = p.mask.fill_replaces, conditional = is_conditional;
    float factor = scale;
    for (int k = 0; k < 2; ++k) {
      if (!operands[PLAN_ADDENDS + k]) continue;
      const i64 step = p.mask.addends[k][3];
      const float* from = static_cast<const float*>(operands[PLAN_ADDENDS + k]) +
                          query.offset(p.mask.addends[k]) + (head.keys().begin + keys.begin) * step;
      for (i64 i = 0; step == 1 && i < count; i += kWidth)
        store(row + i, get(row + i) * factor + get(from + i, count - i));
      for (i64 i = 0; step != 1 && i < count; ++i) row[i] = row[i] * factor + from[i * step];
      factor = 1;
    }
    const Word* live = head.live();
    const Floats nothing = splat(-INFINITY);
    const auto masked = [&](i64 i) {
      Floats v = get(row + i) * factor;
      if (conditional) v = choose(words, bit + i, v, replaces ? splat(fill) : v + fill);
      return live ? choose(live, keys.begin + i, v, nothing) : v;
    };
    const i64 last = (count - 1) / kWidth * kWidth;
    const Floats end = first_lanes(masked(last), count - last, nothing);
    Floats top = at_least(nothing, end);
    store(row + last, end);
    const auto pass = [&](auto score) {
      store_each(row, last, [&](i64 i) {
        const Floats v = score(i);
        top = at_least(top, v);
        return v;
      });
    };
    conditional || live ? pass(masked) : pass([=](i64 i) { return get(row + i) * factor; });
    return largest(top);
  }

  // Turns a tile's products into weights. What its rows have summed so far shrinks if their top score rises.
  KERNEL void soften(Span tile, Span keys, bool is_first) {
    float raised[kRows];
    for (i64 r = 0; r < tile.size(); ++r)
      raised[r] = mask_scores(queries[tile.begin + r], allowed[r], keys, scores + r * kPitch);
    for (i64 r = 0, row = tile.begin; row < tile.end; ++r, ++row) {
      const float top = std::max(raised[r], is_first ? -FLT_MAX : tops[row]);
      Floats total{};
      float* const own = scores + r * kPitch;
      store_each(own, keys.size(), [&](i64 i) {
        const Floats weights = two_to((get(own + i) - top) * float(M_LOG2E));
        total += weights;
        return weights;
      });
      if (!is_first) {
        const Floats shrink = exp_nonpositive(splat(tops[row] - top));
        total += totals[row] * shrink;
        for (float *at = sums + row * width, *end = at + width; at < end; at += kWidth)
          store(at, get(at) * shrink);
      }
      tops[row] = top, totals[row] = total;
    }
  }

  void accumulate(bool skips) {
    bool has_begun[kBlockRows] = {};
    for (i64 key = 0; key < head.keys().size(); key += kBlockKeys) {
      const Span all{key, std::min(key + kBlockKeys, head.keys().size())};
      for (Span tile{0, 0}; (tile.begin = tile.end) < rows;) {
        tile.end += matmul::next_rows(rows - tile.begin);
        const Span visible = is_conditional ? find_visible(tile, all) : all, keys = skips ? visible : all;
        if (!keys.size()) continue;
        const bool is_first = !std::exchange(has_begun[tile.begin], true);
        head.score(starts + tile.begin, tile.size(), keys, scores, kPitch);
        soften(tile, keys, is_first);
        head.weigh(scores, kPitch, tile.size(), keys, sums + tile.begin * width, is_first);
      }
    }
    for (i64 first = 0, count; first < rows; first += count) {
      count = matmul::next_rows(rows - first);
      if (has_begun[first]) continue;
      std::fill_n(tops + first, count, -FLT_MAX), std::fill_n(totals + first, count, Floats{});
      std::fill_n(sums + first * width, count * width, 0);
    }
  }

  KERNEL void write() const {
    const i64 count = p.value_width;
    for (i64 row = 0; row < rows; ++row) {
      const float sum = total(totals[row]), *from = sums + row * width;
      const float scale = sum == 0 && p.mask.empty_is_zero ? 0 : 1 / sum;
      float* to = static_cast<float*>(operands[PLAN_ATTENDED]) + queries[row].offset(p.target);
      cover(count, [=](i64 i, i64 lanes) { put(to + i, get(from + i) * scale, lanes); });
    }
  }

  void run() {
    const auto ceiling = masked_ceiling();
    accumulate(ceiling.has_value());
    // With a finite fill, a row that sees no key averages them all.
    if (ceiling && !(*std::min_element(tops, tops + rows) > *ceiling + kNegligible)) accumulate(false);
    write();
  }
};

}  // namespace
}  // namespace attention

int dnnl_ops_plan_attention(const void* problem, void* const* operands, int threads) {
  using namespace attention;
  const auto& p = *static_cast<const PlanAttention*>(problem);
  const auto* live = static_cast<const uint8_t*>(operands[PLAN_LIVE_QUERIES]);
  const i64 group = p.heads / p.key_heads, rows = p.queries * group, heads = p.batch * p.key_heads;
  const bool packs =
      rows > kRows || p.rounds || operands[PLAN_LIVE_KEYS] || p.width % kWidth || p.value_width % kWidth;
  // Masks make the tasks unequal. Each is a whole head if there are many.
  const Pieces blocks(rows, kBlockRows, kRows);
  const i64 parts = std::min(blocks.count, threads == 1 ? 1 : ceil_div(8 * threads, heads));
  const i64 cells = heads * (rows + 8) * p.keys * (p.width + p.value_width) / 8;
  parallel_stealing(threads, heads * parts, cells, [&](auto take) {
    const i64 head_size = Head::size(p, packs);
    float* memory = workspace(head_size + kBlockRows * round_up(p.value_width, kWidth));
    Head head(p, operands, packs, memory);
    Block block(p, operands, head, memory + head_size);
    for (i64 task; take(task);) {
      const i64 batch = task / parts / p.key_heads, key_head = task / parts % p.key_heads;
      for (i64 b = task % parts; b < blocks.count; b += parts) {
        block.rows = 0;
        i64 position = blocks[b].begin / group, member = blocks[b].begin % group;
        for (i64 left = blocks[b].size(); left; --left) {
          if (!live || live[batch * p.queries + position])
            block.add({batch, key_head * group + member, position});
          if (++member == group) member = 0, ++position;
        }
        if (block.rows) head.load(batch, key_head), block.run();
      }
    }
  });
  return PLAN_DONE;
}
