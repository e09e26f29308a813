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
i64 keys_size(const PlanAttention& p) { return round_up(p.keys, kColumns) * p.width; }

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
  return live_size(p) + converted_size(p) +
         (packs ? keys_size(p) + p.keys * round_up(p.value_width, kWidth) : 0);
}

Head::Head(const PlanAttention& p, void* const* operands, bool packs, float* memory)
    : p_(p),
      operands_(operands),
      packs_(packs),
      live_(reinterpret_cast<Word*>(memory)),
      converted_(memory + live_size(p)),
      packed_keys_(converted_ + converted_size(p)),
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

KERNEL void Head::pack() {
  const i64 width = p_.value_width, pitch = round_up(width, kWidth), count = keys_.size();
  for (i64 first = 0; first < count; first += kColumns) {
    const float* runs[kColumns];
    const i64 some = std::min(kColumns, count - first);
    for (i64 i = 0; i < some; ++i) runs[i] = is_live(first + i) ? key(first + i, i) : nullptr;
    matmul::pack_columns(runs, some, p_.width, packed_keys_ + first * p_.width, kColumns);
    for (i64 i = 0; i < some; ++i) {
      const float* from = runs[i] ? value(first + i, 0) : nullptr;
      float* to = packed_values_ + (first + i) * pitch;
      for (i64 d = 0; d < width; d += kWidth) store(to + d, from ? get(from + d, width - d) : Floats{});
    }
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

void Head::score(const float* const* queries, i64 rows, Span some, float* scores, i64 pitch) const {
  if (!packs_) return score_in_place(queries, rows, some, scores, pitch);
  matmul::Tile tile;
  tile.panel_pitch = kColumns, tile.depth = p_.width;
  tile.start = matmul::kZeros, tile.start_pitch = 0, tile.sums_pitch = pitch;
  for (i64 r = 0; r < rows; ++r) tile.rows[r] = queries[r];
  for (i64 key = some.begin, end; key < some.end; key = end) {
    const i64 lane = key % kColumns;
    end = std::min(key - lane + kColumns, some.end);
    tile.panel = packed_keys_ + (key - lane) * p_.width + lane, tile.sums = scores + (key - some.begin);
    matmul::multiply(tile, rows, ceil_div(end - key, kWidth));
  }
}

void Head::weigh(const float* weights, i64 pitch, i64 rows, Span some, float* sums, bool is_first) const {
  const i64 width = round_up(p_.value_width, kWidth);
  matmul::Tile tile;
  const bool converts = !packs_ && p_.cache_type != PLAN_FLOAT32;
  tile.panel_pitch = packs_ || converts ? width : p_.value[2], tile.sums_pitch = width;
  tile.panel_bytes = kColumns * sizeof(float);
  for (i64 first = some.begin; first < some.end; first += tile.depth, is_first = false) {
    tile.depth = converts ? std::min(kSlots, some.end - first) : some.size();
    tile.start_pitch = is_first ? 0 : width;
    const float* values = packs_ ? packed_values_ + first * width : value(first, 0);
    for (i64 i = 1; converts && i < tile.depth; ++i) value(first + i, i);
    for (i64 r = 0; r < rows; ++r) tile.rows[r] = weights + r * pitch + (first - some.begin);
    for (i64 d = 0, vectors; d < width; d += vectors * kWidth) {
      vectors = matmul::next_vectors(rows, (width - d) / kWidth);
      tile.panel = values + d, tile.sums = sums + d, tile.start = is_first ? matmul::kZeros : tile.sums;
      matmul::multiply(tile, rows, vectors);
    }
  }
}

}  // namespace attention
