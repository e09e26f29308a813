// Which keys a query may see, as bits.
#pragma once

#include "attention.h"
#include "elementwise/functions.hpp"

namespace attention {

using Word = uint64_t;
constexpr i64 kWordKeys = 64;

struct Query {
  i64 batch, head, position;
  i64 offset(const i64* strides) const {
    return batch * strides[0] + head * strides[1] + position * strides[2];
  }
};

// Whether anything but the addends can mask a pair.
bool has_conditions(const PlanMask& mask, void* const* operands);

// Whether all heads and queries of a sample see the same keys, as with padding.
bool only_keys_matter(const PlanMask& mask);

// Sets a bit for each of `keys` that is not masked, and clears the rest of the last word.
void find_allowed(const PlanMask& mask, void* const* operands, Query query, Span keys, Word* words);

// A bit for each of up to 64 bools.
Word bits_of(const uint8_t* flags, i64 stride, i64 count);

// For the vector of keys that starts at bit `key`: `yes` where the bit is set, and else `no`.
inline Floats choose(const Word* words, i64 key, Floats yes, Floats no) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(words) + (key >> 3);
#if defined(X86_AVX512)
  return _mm512_mask_blend_ps(load<uint16_t>(bytes), no, yes);
#else
  return _mm256_blendv_ps(no, yes, Floats(splat<uint32_t>(*bytes) << Bits(31 - iota<float>())));
#endif
}

}  // namespace attention
