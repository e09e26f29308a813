/* Attention in one step, whose memory does not grow with the square of the length. */
#pragma once

#include "elementwise/elementwise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* left <= right + offset, where both are int64 with strides over [batch, heads, queries, keys]. */
typedef struct {
  int64_t left[4], right[4], offset;
} PlanComparison;

/* A score is scale * query . key, plus the addends. A pair is masked unless each condition and comparison
   that is given holds, and key <= query if `causal`. `fill` is then added to its score, or replaces it. */
typedef struct {
  int64_t addends[2][4], conditions[2][4]; /* strides over [batch, heads, queries, keys] */
  PlanComparison comparisons[2];
  int64_t causal;
  double fill;
  int64_t fill_replaces;
  int64_t empty_is_zero; /* A row whose scores are all -inf gives zeros, and else NaN. */
} PlanMask;

/* target = softmax(scores) value. Head h reads the keys and values of head h / (heads / key_heads). */
typedef struct {
  int64_t batch, heads, key_heads, queries, keys, width, value_width;
  int64_t query[3], key[3], value[3], target[3]; /* strides over [batch, heads, length]; the last is 1 */
  double scale;
  PlanMask mask;
  int64_t cache_type; /* of the keys and values: PLAN_FLOAT32, PLAN_BFLOAT16 or PLAN_FLOAT16 */
  int64_t rounds;     /* whether the factors of both products are rounded to bfloat16 */
} PlanAttention;

/* The operands. All after the target are optional. The last two are dense bools, [batch, length]: a dead
   query is neither read nor answered, and a dead key and its value are not read and count as absent. */
enum {
  PLAN_QUERY,
  PLAN_KEY,
  PLAN_VALUE,
  PLAN_ATTENDED,
  PLAN_ADDENDS,                        /* two, float32 */
  PLAN_CONDITIONS = PLAN_ADDENDS + 2,  /* two, bool */
  PLAN_COMPARED = PLAN_CONDITIONS + 2, /* left, right, left, right */
  PLAN_LIVE_QUERIES = PLAN_COMPARED + 4,
  PLAN_LIVE_KEYS,
};

DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_attention;

#ifdef __cplusplus
}
#endif
