#include "mask.hpp"

namespace attention {
namespace {

Word lowest(i64 count) { return count >= kWordKeys ? ~Word(0) : count > 0 ? (Word(1) << count) - 1 : 0; }

// A bit for each of `count` keys where left <= right + offset.
Word compare(const i64* left, i64 left_step, const i64* right, i64 right_step, uint64_t offset, i64 count) {
  using Longs = Vec<i64>;
  Word word = 0;
  i64 i = 0;
  for (; (left_step | right_step) <= 1 && i + kLanes<i64> <= count; i += kLanes<i64>) {
    const Longs a = left_step ? load<Longs>(left + i) : splat(*left);
    const Longs b = Longs(Vec<uint64_t>(right_step ? load<Longs>(right + i) : splat(*right)) + offset);
#if defined(X86_AVX512)
    word |= Word(_mm512_cmple_epi64_mask(__m512i(a), __m512i(b))) << i;
#else
    word |= Word(_mm256_movemask_pd(__m256d(a > b)) ^ 15) << i;
#endif
  }
  for (; i < count; ++i) word |= Word(left[i * left_step] <= i64(right[i * right_step] + offset)) << i;
  return word;
}

}  // namespace

Word bits_of(const uint8_t* flags, i64 stride, i64 count) {
  if (!stride) return *flags ? lowest(count) : 0;
  Word word = 0;
  i64 i = 0;
#if defined(X86_AVX512)
  if (stride == 1) return _mm512_cmpneq_epi8_mask(_mm512_maskz_loadu_epi8(lowest(count), flags), __m512i{});
#else
  for (; stride == 1 && i + 8 <= count; i += 8)
    word |= Word(uint8_t(~_mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si64(flags + i), __m128i{})))) << i;
#endif
  for (; i < count; ++i) word |= Word(flags[i * stride] != 0) << i;
  return word;
}

bool has_conditions(const PlanMask& mask, void* const* operands) {
  return mask.causal ||
         std::any_of(operands + PLAN_CONDITIONS, operands + PLAN_LIVE_QUERIES, std::identity());
}

bool only_keys_matter(const PlanMask& mask) {
  const auto varies = [](const i64* strides) { return strides[1] || strides[2]; };
  for (int i = 0; i < 2; ++i)
    if (varies(mask.conditions[i]) || varies(mask.comparisons[i].left) || varies(mask.comparisons[i].right))
      return false;
  return !mask.causal;
}

KERNEL void find_allowed(const PlanMask& mask, void* const* operands, Query query, Span keys, Word* words) {
  const i64 size = ceil_div(keys.size(), kWordKeys);
  const i64 end = mask.causal ? std::min(keys.end, query.position + 1) : keys.end;
  for (i64 w = 0; w < size; ++w) words[w] = lowest(end - keys.begin - w * kWordKeys);
  const auto narrow = [&](auto bits) {
    for (i64 w = 0, key = keys.begin; w < size; ++w, key += kWordKeys)
      if (words[w]) words[w] &= bits(key, std::min(kWordKeys, keys.end - key));
  };
  for (int i = 0; i < 2; ++i) {
    if (const auto* flags = static_cast<const uint8_t*>(operands[PLAN_CONDITIONS + i])) {
      const i64 step = mask.conditions[i][3];
      flags += query.offset(mask.conditions[i]);
      narrow([=](i64 key, i64 count) { return bits_of(flags + key * step, step, count); });
    }
    if (!operands[PLAN_COMPARED + 2 * i]) continue;
    const PlanComparison& c = mask.comparisons[i];
    const i64* left = static_cast<const i64*>(operands[PLAN_COMPARED + 2 * i]) + query.offset(c.left);
    const i64* right = static_cast<const i64*>(operands[PLAN_COMPARED + 2 * i + 1]) + query.offset(c.right);
    narrow([&](i64 key, i64 count) {
      return compare(left + key * c.left[3], c.left[3], right + key * c.right[3], c.right[3], c.offset,
                     count);
    });
  }
}

}  // namespace attention
