// The keys and values of one head, and the two products with them.
#pragma once

#include "mask.hpp"
#include "matmul/tile.hpp"

namespace attention {

// Many queries share a packed copy, with the keys in the lanes. A few read the operands in place.
class Head {
 public:
  // The floats of `memory` that the constructor needs.
  static i64 size(const PlanAttention& p, bool packs);
  Head(const PlanAttention& p, void* const* operands, bool packs, float* memory);

  void load(i64 batch, i64 key_head);

  // From the first live key to the last.
  Span keys() const { return keys_; }
  // A bit for each of keys(), or null if all are live.
  const Word* live() const { return has_holes_ ? live_ : nullptr; }
  // The largest magnitude among the keys. It is not finite if a key or a value is not.
  float largest_key();

  // In these two, `some` counts from keys().begin, and starts at a whole vector.
  void score(const float* const* queries, i64 rows, Span some, float* scores, i64 pitch) const;
  // Adds to `sums`, or replaces them if `is_first`. Their pitch is the values' width in whole vectors.
  // It may overwrite the weights.
  void weigh(float* weights, i64 pitch, i64 rows, Span some, float* sums, bool is_first) const;

 private:
  // The float32 values of a key or a value: where they lie, or else converted into a slot of `converted_`.
  const float* key(i64 index, i64 slot) const {
    return read(PLAN_KEY, key_ + index * p_.key[2], p_.width, slot);
  }
  const float* value(i64 index, i64 slot) const {
    return read(PLAN_VALUE, value_ + index * p_.value[2], p_.value_width, slot);
  }
  const float* read(int operand, i64 offset, i64 count, i64 slot) const;
  void fetch(int operand, i64 offset, i64 count) const;
  void pack();
  void pack_values(i64 first, i64 count);
  // A key or a query as the products take it: itself, or else as Pairs in a slot of `rounded_`.
  const float* factor(const float* run, i64 slot) const;
  void multiply(const matmul::Tile& tile, i64 rows, i64 vectors) const {
    p_.rounds ? matmul::multiply<matmul::Pair>(tile, rows, vectors) : matmul::multiply(tile, rows, vectors);
  }
  // The steps in depth that so many values take.
  i64 steps(i64 count) const { return (count + p_.rounds) >> p_.rounds; }
  void score_in_place(const float* const* queries, i64 rows, Span some, float* scores, i64 pitch) const;
  bool is_live(i64 key) const { return !has_holes_ || live_[key / kWordKeys] >> key % kWordKeys & 1; }

  const PlanAttention& p_;
  void* const* operands_;
  const bool packs_;
  Word* live_;
  float *converted_, *rounded_, *packed_keys_, *packed_values_;
  i64 key_ = 0, value_ = 0;  // the offsets of the first live ones
  i64 batch_ = -1, key_head_ = -1;
  Span keys_{};
  bool has_holes_ = false;
  float largest_key_ = -1;
};

// Raises `most` to the magnitudes in a run. As integers, NaN is above infinity.
inline void note_magnitudes(const float* run, i64 count, Bits& most) {
  cover(count, [&](i64 i, i64 lanes) { most = maximum(most, Bits(magnitude(get(run + i, lanes)))); });
}
inline float largest_magnitude(Bits most) {
  return fold_lanes(Floats(most), [](Floats a, Floats b) { return Floats(maximum(Bits(a), Bits(b))); });
}

}  // namespace attention
