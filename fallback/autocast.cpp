// CPU's cast policy for the device. The dispatcher tells which ops CPU's autocast covers, but not how.
#include <string_view>
#include <unordered_set>

#include "fallback/autocast_state.h"
#include "fallback/kernels.h"
#include "fallback/relabel.h"

namespace dpcpp {
namespace {

// These run in autocast's type, those in the widest type among their arguments, and the rest in float32.
const std::unordered_set<std::string_view> kLowerPrecision = {"aten::_convolution",
                                                              "aten::_native_multi_head_attention",
                                                              "aten::addbmm",
                                                              "aten::addmm",
                                                              "aten::baddbmm",
                                                              "aten::bmm",
                                                              "aten::conv1d",
                                                              "aten::conv2d",
                                                              "aten::conv3d",
                                                              "aten::conv_tbc",
                                                              "aten::conv_transpose1d",
                                                              "aten::conv_transpose2d",
                                                              "aten::conv_transpose3d",
                                                              "aten::linalg_vecdot",
                                                              "aten::linear",
                                                              "aten::matmul",
                                                              "aten::mkldnn_rnn_layer",
                                                              "aten::mm",
                                                              "aten::prelu",
                                                              "aten::scaled_dot_product_attention"};
const std::unordered_set<std::string_view> kWidest = {"aten::cat", "aten::index_copy", "aten::stack"};

at::ScalarType type_for(std::string_view name, std::span<c10::IValue> values) {
  at::ScalarType type = at::autocast::get_autocast_dtype(kType);
  if (kLowerPrecision.contains(name)) return type;
  if (!kWidest.contains(name)) return at::kFloat;
  for (const c10::IValue& value : values) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (tensor.is_floating_point() && tensor.scalar_type() != at::kDouble) {
        type = c10::promoteTypes(type, tensor.scalar_type());
      }
    });
  }
  return type;
}

}  // namespace

void autocast(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  using c10::DispatchKey;
  if (!op.hasKernelForDispatchKey(DispatchKey::AutocastCPU)) {
    const c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, DispatchKey::AutocastPrivateUse1);
    return op.redispatchBoxed(keys & below, stack);
  }
  const std::string& name = op.schema().name();
  // Another library's policy is known only to its own kernel.
  if (!name.starts_with("aten::")) return run_whole_on_cpu(op, keys, stack);

  c10::impl::ExcludeDispatchKeyGuard no_autocast(DispatchKey::AutocastPrivateUse1);
  const at::ScalarType type = type_for(name, arguments(op, stack));
  for (c10::IValue& value : arguments(op, stack)) {
    change_tensors(value, [&](at::Tensor& tensor) {
      tensor = at::autocast::cached_cast(type, tensor, tensor.device().type());
    });
  }
  op.callBoxed(stack);
}

}  // namespace dpcpp
