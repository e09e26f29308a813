// The C interface of interpolation, and the plans that each calling thread remembers.
#include <vector>

#include "interpolation.hpp"
#include "lanes.hpp"
#include "simd/pages.hpp"

namespace resampling {
namespace {

std::unique_ptr<Interpolation> choose(const DnnlOpsInterpolation& problem) {
  const bool picks = problem.mode <= DNNL_OPS_NEAREST_EXACT && !problem.backward;
  return picks ? plan_nearest(problem) : plan_separable(problem);
}

// A plan holds some tens of bytes for each element along an axis.
class Plans {
 public:
  const Interpolation& of(const DnnlOpsInterpolation& problem) {
    for (const Known& known : known_)
      if (!std::memcmp(&known.problem, &problem, sizeof problem)) return *known.plan;
    i64 length = 0;
    for (const auto& axis : problem.axes) length += axis.input + axis.output;
    if (known_.size() == kMostPlans || length_ + length > kMostLength) known_.clear(), length_ = 0;
    known_.push_back({problem, choose(problem)});
    length_ += length;
    return *known_.back().plan;
  }

 private:
  static constexpr i64 kMostPlans = 64, kMostLength = 128 * 1024;
  struct Known {
    DnnlOpsInterpolation problem;
    std::unique_ptr<Interpolation> plan;
  };
  std::vector<Known> known_;
  i64 length_ = 0;
};

thread_local Plans plans;

}  // namespace
}  // namespace resampling

int dnnl_ops_interpolate(const DnnlOpsInterpolation* problem, const void* source, void* target, void*,
                         int threads) {
  using namespace resampling;
  const Tensors tensors(*problem);
  prefer_huge_pages(target, tensors.repeats * tensors.target.elements() * bytes_of(problem->dtype));
  try {
    plans.of(*problem).run(source, target, threads);
  } catch (const std::bad_alloc&) {
    return 1;
  }
  return 0;
}

const char* dnnl_ops_interpolation_kernel(const DnnlOpsInterpolation* problem) {
  constexpr const char* kNames[] = {"pick_elements",  "pick_shuffled", "no_width_pass",
                                    "width_shuffled", "width_dotted",  "width_pixels"};
  return kNames[int(resampling::choose(*problem)->kernel())];
}
