/* Tells whether a model's weights have changed. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether `count` pairs of an address and a length hold what `saved` holds end to end. It reads no span after
   the first that differs. */
DNNL_OPS_EXPORT int dnnl_ops_unchanged(const int64_t* spans, int64_t count, const char* saved);

/* A hash at the speed of memory, the same for any number of threads. A change to one word always shows. */
DNNL_OPS_EXPORT uint64_t dnnl_ops_digest(const char* data, int64_t bytes, int threads);

#ifdef __cplusplus
}
#endif
