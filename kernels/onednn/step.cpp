// Streams and memory objects are made for each run: shared between threads, they give wrong results.
#include <omp.h>

#include <vector>

#include "onednn.h"

int dnnl_ops_plan_onednn(const void* problem, void* const* operands, int threads) {
  constexpr unsigned kInOrder = 1;
  const OneDnnCall& call = **static_cast<const OneDnnCall* const*>(problem);
  const OneDnnFunctions& dnnl = call.functions;
  if (threads != call.threads) return PLAN_FAILED;
  std::vector<OneDnnBound> bound(call.count);
  void* stream = nullptr;
  int status = dnnl.stream_create(&stream, call.engine, kInOrder);
  for (int64_t i = 0; i < call.count && !status; ++i) {
    const OneDnnArgument& argument = call.arguments[i];
    void* data = argument.constant ? argument.constant : *operands++;
    bound[i].kind = argument.kind;
    status = dnnl.memory_create(&bound[i].memory, argument.layout, call.engine, data);
  }
  const int usual = omp_get_max_threads();  // It is too many after a fork.
  omp_set_num_threads(threads);
  if (!status) status = dnnl.primitive_execute(call.primitive, stream, call.count, bound.data());
  if (!status) status = dnnl.stream_wait(stream);
  omp_set_num_threads(usual);
  for (const OneDnnBound& argument : bound) dnnl.memory_destroy(argument.memory);
  dnnl.stream_destroy(stream);
  return status ? PLAN_FAILED : PLAN_DONE;
}
