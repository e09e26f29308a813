// Walks the steps of a plan.
#include <chrono>
#include <new>
#include <vector>

#include "executor.h"

int dnnl_ops_plan_run(const int64_t* words, int64_t steps, char* const* buffers, int threads,
                      double* seconds) {
  using Clock = std::chrono::steady_clock;
  try {
    std::vector<void*> operands;
    for (int64_t i = 0; i < steps; ++i) {
      const auto entry = reinterpret_cast<DnnlOpsStep*>(words[0]);
      const int64_t count = words[1], length = words[2];
      const auto* places = reinterpret_cast<const PlanAddress*>(words + 3);
      const int64_t* problem = words + 3 + 2 * count;
      operands.resize(count);
      for (int64_t k = 0; k < count; ++k)
        operands[k] =
            reinterpret_cast<void*>(reinterpret_cast<intptr_t>(buffers[places[k].buffer]) + places[k].bytes);
      const auto start = seconds ? Clock::now() : Clock::time_point();
      if (const int status = entry(problem, operands.data(), threads)) return status;
      if (seconds) seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
      words = problem + length;
    }
  } catch (const std::bad_alloc&) {
    return PLAN_NO_MEMORY;
  }
  return PLAN_DONE;
}

int dnnl_ops_plan_single_op(const void* problem, void* const* operands, int threads) {
  const auto* entry = static_cast<DnnlOpsEntry* const*>(problem);
  return (*entry)(entry + 1, operands[0], operands[1], nullptr, threads) ? PLAN_NO_MEMORY : PLAN_DONE;
}
