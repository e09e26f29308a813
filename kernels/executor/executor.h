/* The loop over a plan's steps, and the form that each step has.

   A step's `problem` is a struct of 8-byte fields: sizes, options and the addresses of constants. Its
   operands are the tensors that change from run to run, in the order that its header gives, with null for an
   absent one. Sizes, strides and pitches count elements. No size is zero, except in the steps that copy, as
   padding may be. No step writes where it reads unless it says so. */
#pragma once

#include "interface.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { PLAN_DONE, PLAN_NO_MEMORY, PLAN_NOT_FINITE, PLAN_OUT_OF_RANGE, PLAN_FAILED };

typedef int DnnlOpsStep(const void* problem, void* const* operands, int threads);

/* A place in one of the buffers that the caller names for each run. */
typedef struct {
  int64_t buffer, bytes;
} PlanAddress;

/* Runs the steps until one fails, and returns its status. `seconds`, if given, gets the time of each.

   Each step in `words` is its DnnlOpsStep, its number of operands, the number of words in its problem, a
   PlanAddress for each operand, and then the problem. */
DNNL_OPS_EXPORT int dnnl_ops_plan_run(const int64_t* words, int64_t steps, char* const* buffers, int threads,
                                      double* seconds);

/* Runs the kernel of a single op. The problem is its DnnlOpsEntry and then its own problem. Operands: source,
 * target. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_single_op;

#ifdef __cplusplus
}
#endif
