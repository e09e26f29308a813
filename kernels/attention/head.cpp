#include "head.hpp"

#include "elementwise/cast.hpp"

namespace attention {
namespace {

using matmul::kColumns;
constexpr i64 kSlots = 64;

i64 live_size(const PlanAttention& p) { return round_up(2 * ceil_div(p.keys, kWordKeys), 16); }
i64 converted_size(const PlanAttention& p) {
  return p.cache_type == PLAN_FLOAT32 ? 0 : kSlots * std::max(p.width, p.value_width);
}
i64 rounded_pitch(const PlanAttention& p) { return p.rounds * round_up(p.width, 2 * kWidth) / 2; }
i64 keys_size(const PlanAttention& p) { return round_up(p.keys, kColumns) * p.width; }

// Rounding could carry the bits of some NaNs into the sign.
Bits rounded(Floats v) { return round_to_bfloat16(Bits(v == v ? v : splat(NAN))); }

// Weights are from 0 to 1. If one is NaN, so is the total that divides its row.
KERNEL void round_weights(float* row, i64 count) {
  for (i64 i = 0; i < count; i += kWidth) store(row + i / 2, upper_halves(Bits(get(row + i)) + 0x8000));
}

// Lane i of the result is the total of sums[i].
template <int Count>
Floats totals(const Floats (&sums)[Count]) {
  using Even = Unzip<kWidth, kWidth, 1, 0>;
  using Odd = Unzip<kWidth, kWidth, 1, 1>;
  Floats halves[Count / 2];
  UNROLL for (int i = 0; i < Count / 2; ++i) halves[i] =
      shuffle<Even>(sums[2 * i], sums[2 * i + 1]) + shuffle<Odd>(sums[2 * i], sums[2 * i + 1]);
  if constexpr (Count > 2) return totals(halves);
  return halves[0];
}

}  // namespace

i64 Head::size(const PlanAttention& p, bool packs) {
  return live_size(p) + converted_size(p) + kSlots * rounded_pitch(p) +
         (packs ? keys_size(p) + p.keys * round_up(p.value_width, kWidth) : 0);
}

Head::Head(const PlanAttention& p, void* const* operands, bool packs, float* memory)
    : p_(p),
      operands_(operands),
      packs_(packs),
      live_(reinterpret_cast<Word*>(memory)),
      converted_(memory + live_size(p)),
      rounded_(converted_ + converted_size(p)),
      packed_keys_(rounded_ + kSlots * rounded_pitch(p)),
      packed_values_(packs ? packed_keys_ + keys_size(p) : nullptr) {}

void Head::load(i64 batch, i64 key_head) {
  if (batch == batch_ && key_head == key_head_) return;
  if (batch != batch_) {
    keys_ = {0, p_.keys};
    if (const auto* flags = static_cast<const uint8_t*>(operands_[PLAN_LIVE_KEYS])) {
      flags += batch * p_.keys;
      while (keys_.size() && !flags[keys_.end - 1]) --keys_.end;
      while (keys_.size() && !flags[keys_.begin]) ++keys_.begin;
      has_holes_ = std::count(flags + keys_.begin, flags + keys_.end, 0);
      for (i64 key = 0; has_holes_ && key < keys_.size(); key += kWordKeys)
        live_[key / kWordKeys] =
            bits_of(flags + keys_.begin + key, 1, std::min(kWordKeys, keys_.size() - key));
    }
  }
  batch_ = batch, key_head_ = key_head, largest_key_ = -1;
  const Query first{batch, key_head, keys_.begin};
  key_ = first.offset(p_.key);
  value_ = first.offset(p_.value);
  if (packs_) pack();
}

inline const float* Head::read(int operand, i64 offset, i64 count, i64 slot) const {
  if (p_.cache_type == PLAN_FLOAT32) return static_cast<const float*>(operands_[operand]) + offset;
  read_cells(p_.cache_type, operands_[operand], offset, 1, count, converted_ + slot * count);
  return converted_ + slot * count;
}

inline void Head::fetch(int operand, i64 offset, i64 count) const {
  const i64 size = p_.cache_type == PLAN_FLOAT32 ? 4 : 2;
  for (i64 i = 0; i < count * size; i += matmul::kLine) prefetch_ahead(operands_[operand], offset * size + i);
}

inline const float* Head::factor(const float* run, i64 slot) const {
  if (!p_.rounds) return run;
  const i64 width = p_.width;
  float* to = rounded_ + slot * rounded_pitch(p_);
  for (i64 d = 0; d < width; d += kWidth) store(to + d / 2, upper_halves(rounded(get(run + d, width - d))));
  return to;
}

inline void Head::pack_values(i64 first, i64 count) {
  const i64 width = p_.value_width, pitch = round_up(width, kWidth);
  const bool rounds = p_.rounds;
  float* to = packed_values_ + steps(first) * pitch;
  for (i64 i = first, end = first + count; i < end; i += 1 + rounds, to += pitch) {
    const float* even = is_live(i) ? value(i, 0) : nullptr;
    const float* odd = rounds && i + 1 < end && is_live(i + 1) ? value(i + 1, 1) : nullptr;
    for (i64 d = 0; d < width; d += kWidth) {
      const auto part = [&](const float* from) { return from ? get(from + d, width - d) : Floats{}; };
      store(to + d,
            rounds ? rounded(part(even)) >> 16 | (rounded(part(odd)) & 0xffff0000) : Bits(part(even)));
    }
  }
}

KERNEL void Head::pack() {
  const i64 depth = steps(p_.width), count = keys_.size();
  for (i64 first = 0; first < count; first += kColumns) {
    const float* runs[kColumns];
    const i64 some = std::min(kColumns, count - first);
    for (i64 i = first; i < first + some; ++i)
      fetch(PLAN_KEY, key_ + i * p_.key[2], p_.width),
          fetch(PLAN_VALUE, value_ + i * p_.value[2], p_.value_width);
    for (i64 i = 0; i < some; ++i) runs[i] = is_live(first + i) ? factor(key(first + i, i), i) : nullptr;
    matmul::pack_columns(runs, some, depth, packed_keys_ + first * depth, kColumns);
    pack_values(first, some);
  }
}

float Head::largest_key() {
  if (largest_key_ != -1) return largest_key_;
  Bits keys{}, values{};
  for (i64 i = 0; i < keys_.size(); ++i) {
    if (!is_live(i)) continue;
    note_magnitudes(key(i, 0), p_.width, keys);
    note_magnitudes(value(i, 0), p_.value_width, values);
  }
  return largest_key_ = std::isfinite(largest_magnitude(values)) ? largest_magnitude(keys) : NAN;
}

// Reading the keys takes the time, and memory delivers several streams faster than one. So each lane has a
// stretch of keys to itself, and fetches their values too.
KERNEL void Head::score_in_place(const float* const* queries, i64 rows, Span some, float* scores,
                                 i64 pitch) const {
  const i64 stretch = ceil_div(some.size(), kWidth), width = p_.width;
  for (i64 first = 0; first < stretch; ++first) {
    i64 places[kWidth];
    const float* keys[kWidth];
    UNROLL for (int i = 0; i < kWidth; ++i) {
      places[i] = std::min(first + i * stretch, some.size() - 1);
      const i64 index = some.begin + places[i];
      keys[i] = key(index, i);
      fetch(PLAN_VALUE, value_ + index * p_.value[2], p_.value_width);
      if (first + 1 < stretch) fetch(PLAN_KEY, key_ + (index + 1) * p_.key[2], width);
    }
    for (i64 r = 0; r < rows; ++r) {
      Floats sums[kWidth] = {};
      for (i64 d = 0; d < width; d += kWidth) {
        UNROLL for (int i = 0; i < kWidth; ++i) sums[i] += get(queries[r] + d) * get(keys[i] + d);
      }
      const Floats products = totals(sums);
      UNROLL for (int i = 0; i < kWidth; ++i) scores[r * pitch + places[i]] = products[i];
    }
  }
}

KERNEL void Head::score(const float* const* queries, i64 rows, Span some, float* scores, i64 pitch) const {
  if (!packs_) return score_in_place(queries, rows, some, scores, pitch);
  matmul::Tile tile;
  tile.panel_pitch = kColumns, tile.depth = steps(p_.width);
  tile.start = matmul::kZeros, tile.start_pitch = 0, tile.sums_pitch = pitch;
  for (i64 r = 0; r < rows; ++r) tile.rows[r] = factor(queries[r], r);
  for (i64 key = some.begin, end; key < some.end; key = end) {
    const i64 lane = key % kColumns;
    end = std::min(key - lane + kColumns, some.end);
    tile.panel = packed_keys_ + (key - lane) * tile.depth + lane, tile.sums = scores + (key - some.begin);
    multiply(tile, rows, ceil_div(end - key, kWidth));
  }
}

void Head::weigh(float* weights, i64 pitch, i64 rows, Span some, float* sums, bool is_first) const {
  const i64 width = round_up(p_.value_width, kWidth);
  matmul::Tile tile;
  const bool converts = !packs_ && p_.cache_type != PLAN_FLOAT32;
  tile.panel_pitch = packs_ || converts ? width : p_.value[2], tile.sums_pitch = width;
  tile.panel_bytes = kColumns * sizeof(float);
  for (i64 r = 0; p_.rounds && r < rows; ++r) round_weights(weights + r * pitch, some.size());
  for (i64 first = some.begin, count; first < some.end; first += count, is_first = false) {
    count = converts ? std::min(kSlots, some.end - first) : some.size();
    tile.depth = steps(count), tile.start_pitch = is_first ? 0 : width;
    const float* values = packs_ ? packed_values_ + steps(first) * width : value(first, 0);
    for (i64 i = 1; converts && i < count; ++i) value(first + i, i);
    for (i64 r = 0; r < rows; ++r) tile.rows[r] = weights + r * pitch + (first - some.begin);
    for (i64 d = 0, vectors; d < width; d += vectors * kWidth) {
      vectors = matmul::next_vectors(rows, (width - d) / kWidth);
      tile.panel = values + d, tile.sums = sums + d, tile.start = is_first ? matmul::kZeros : tile.sums;
      multiply(tile, rows, vectors);
    }
  }
}

}  // namespace attention
