/* Runs any oneDNN primitive as a step. This library does not link oneDNN: the problem brings its functions.
 */
#pragma once

#include "executor/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int kind;
  void* memory;
} OneDnnBound; /* dnnl_exec_arg_t */

/* From dnnl.h, without the prefix. */
typedef struct {
  int (*memory_create)(void** memory, const void* layout, void* engine, void* data);
  int (*memory_destroy)(void* memory);
  int (*stream_create)(void** stream, void* engine, unsigned flags);
  int (*stream_wait)(void* stream);
  int (*stream_destroy)(void* stream);
  int (*primitive_execute)(const void* primitive, void* stream, int count, const OneDnnBound* arguments);
} OneDnnFunctions;

typedef struct {
  int64_t kind;       /* a DNNL_ARG_ value */
  const void* layout; /* its memory descriptor */
  void* constant;     /* if null, it is the step's next operand */
} OneDnnArgument;

/* The primitive must take its scratchpad as an argument. Then any number of threads may run it at once. */
typedef struct {
  OneDnnFunctions functions;
  void* engine;
  const void* primitive;
  int64_t threads; /* that it was made for. With any other count the step fails, where oneDNN could hang. */
  int64_t count;
  OneDnnArgument arguments[];
} OneDnnCall;

/* The problem is the address of a OneDnnCall. */
DNNL_OPS_EXPORT DnnlOpsStep dnnl_ops_plan_onednn;

#ifdef __cplusplus
}
#endif
