// Walks the steps of a plan.
#include <chrono>
#include <new>

#include "plan.h"

int dnnl_ops_plan_run(const PlanStep* steps, int64_t count, char* const* buffers, int threads,
                      double* seconds) {
  using Clock = std::chrono::steady_clock;
  const auto find = [=](PlanAddress at) {
    return reinterpret_cast<void*>(reinterpret_cast<intptr_t>(buffers[at.buffer]) + at.bytes);
  };
  try {
    for (int64_t i = 0; i < count; ++i) {
      const PlanStep& step = steps[i];
      const auto start = seconds ? Clock::now() : Clock::time_point();
      const int status =
          step.entry(step.problem, find(step.source), find(step.target), find(step.extra), threads);
      if (status) return status;
      if (seconds) seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
    }
  } catch (const std::bad_alloc&) {
    return PLAN_NO_MEMORY;
  }
  return PLAN_DONE;
}
