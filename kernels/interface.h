/* What the C interfaces of all families share. Each family declares its own problem in its folder. */
#pragma once

#include <stdint.h>

#define DNNL_OPS_EXPORT __attribute__((visibility("default")))

enum { DNNL_OPS_F32, DNNL_OPS_F64, DNNL_OPS_BF16, DNNL_OPS_F16, DNNL_OPS_U8, DNNL_OPS_I8 };

/* Every family's entry point has this form, so that a plan can call any of them. `extra` is the family's
   third buffer, such as indices or weights. Zero means success. */
typedef int DnnlOpsEntry(const void* problem, const void* source, void* target, void* extra, int threads);
