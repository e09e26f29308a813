/* The part of the C interface that belongs to no family of ops. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads every byte of `source` and writes every byte of `target`: the least that any kernel must do. */
DNNL_OPS_EXPORT void dnnl_ops_floor(const void* source, int64_t source_bytes, void* target,
                                    int64_t target_bytes, int threads);

/* Multiplies and adds in registers alone, `rounds` times on each thread. Returns the count of operations. */
DNNL_OPS_EXPORT int64_t dnnl_ops_multiply_add(int64_t rounds, int threads);

/* The best build that this CPU can run: 0 for baseline, 1 for AVX2, 2 for AVX-512. */
DNNL_OPS_EXPORT int dnnl_ops_best_isa(void);

DNNL_OPS_EXPORT int dnnl_ops_is_amd(void);

#ifdef __cplusplus
}
#endif
