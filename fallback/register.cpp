// Which op takes which kernel.
#include <torch/library.h>

#include <string_view>
#include <unordered_set>

#include "fallback/kernels.h"
#include "fallback/special.h"

namespace dpcpp {
namespace {

using Key = c10::DispatchKey;
using Names = std::unordered_set<std::string_view>;

// The device's key and CPU's, for each kind of tensor.
constexpr std::pair<Key, Key> kBackends[] = {{Key::PrivateUse1, Key::CPU},
                                             {Key::SparsePrivateUse1, Key::SparseCPU},
                                             {Key::SparseCsrPrivateUse1, Key::SparseCsrCPU},
                                             {Key::NestedTensorPrivateUse1, Key::NestedTensorCPU},
                                             {Key::QuantizedPrivateUse1, Key::QuantizedCPU}};

// Their CPU kernels touch only sizes and storages, or return metadata that lives on CPU for every device.
const Names kAsTheyAre = {"aten::_nested_tensor_size",
                          "aten::_nested_tensor_storage_offsets",
                          "aten::_nested_tensor_strides",
                          "aten::is_set_to",
                          "aten::resize_",
                          "aten::set_.source_Storage",
                          "aten::set_.source_Storage_storage_offset",
                          "aten::set_.source_Tensor",
                          "aten::unfold"};

// Kernels for all devices that must see the real one, or the real storage. The tracer records not
// `convolution` but what it calls, which must be on the tensors that it knows.
const Names kLeftComposite = {"aten::_assert_tensor_metadata",
                              "aten::_lazy_clone",
                              "aten::_pin_memory",
                              "aten::_unsafe_view",
                              "aten::convolution",
                              "aten::is_pinned",
                              "aten::lift",
                              "aten::set"};

// Composite ops that would take an accelerator's fused kernels, skip CPU's, or skip CPU's checks.
const Names kWholeOnCpu = {
    "aten::gru",     "aten::gru_cell", "aten::lstm",     "aten::lstm_cell",
    "aten::one_hot", "aten::rnn_relu", "aten::rnn_tanh", "aten::scaled_dot_product_attention"};

void run_unrelabelled(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  op.redispatchBoxed(with_cpu_backend(keys), stack);
}

// A PackedSequence keeps its batch sizes on CPU, whatever the device.
void pack_sequence(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  run_cpu_kernel(op, keys, stack);
  stack->back() = stack->back().toTensor().cpu();
}

// Registrations are never withdrawn: tensors outlive static destructors.
torch::Library& library(const char* space, Key key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

template <c10::BoxedKernel::BoxedKernelFunction_withDispatchKeys* kernel>
void route(const Op& op, Key key, std::optional<c10::KernelFunction> unboxed = std::nullopt) {
  static auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;
  registrations.push_back(c10::Dispatcher::singleton().registerImpl(
      op.operator_name(), key, unboxed.value_or(c10::KernelFunction::makeFromBoxedFunction<kernel>()),
      std::nullopt, nullptr, "dnnl-ops"));
}

bool is_view(const Op& op) {
  const auto& returns = op.schema().returns();
  return op.hasTag(at::Tag::inplace_view) ||
         (!returns.empty() && returns[0].alias_info() && !is_written(returns[0]));
}

// A kernel written for all devices outranks the fallback, and may branch on the device or refuse a mix.
bool has_general_kernel(const Op& op) {
  return (op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd) ||
          op.hasKernelForDispatchKey(Key::CompositeExplicitAutogradNonFunctional)) &&
         !is_view(op) && !kLeftComposite.contains(op.schema().name());
}

bool can_mix_devices(const Op& op) {
  int tensors = 0;
  for (const c10::Argument& argument : op.schema().arguments()) {
    const c10::Type& type = *argument.type();
    if (argument.is_out()) continue;
    if (type.isSubtypeOf(*c10::OptionalType::ofTensor())) {
      tensors += 1;
    } else if (const auto* list = type.castRaw<c10::ListType>()) {
      tensors += list->getElementType()->isSubtypeOf(*c10::OptionalType::ofTensor()) ? 2 : 0;
    }
  }
  return tensors > 1;
}

void route_backends(const Op& op) {
  const std::string name = c10::toString(op.operator_name());
  const bool aten = name.starts_with("aten::");
  for (const auto& [ours, cpu] : kBackends) {
    const bool dense = ours == Key::PrivateUse1;
    // c10d has kernels at our key, which look for a backend that gloo does not claim to be.
    if (aten && op.hasKernelForDispatchKey(ours)) continue;
    if (!op.hasKernelForDispatchKey(cpu) && !(aten && dense && has_general_kernel(op))) continue;
    if (kAsTheyAre.contains(name) && (dense || name.starts_with("aten::_nested"))) {
      route<run_unrelabelled>(op, ours);
    } else if (name == "aten::_pack_padded_sequence") {
      route<pack_sequence>(op, ours);
    } else {
      route<run_cpu_kernel>(op, ours, dense ? unboxed_cpu_kernel(op) : std::nullopt);
    }
  }
}

void route_autograd(const Op& op) {
  const std::string& name = op.schema().name();
  if (kWholeOnCpu.contains(name)) {
    route<run_whole_on_cpu>(op, Key::AutogradPrivateUse1);
    route<run_whole_on_cpu>(op, Key::PrivateUse1);  // inference mode has no autograd keys
  } else if (op.hasKernelForDispatchKey(Key::Autograd) &&
             !op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd) && can_mix_devices(op) &&
             !is_view(op) && name != "aten::copy_" && name != "aten::_pack_padded_sequence") {
    route<differentiate_mixed>(op, Key::AutogradPrivateUse1, unboxed_differentiate_mixed(op));
  }
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void register_kernels() {
  // The dispatcher warns when c10d's kernels are replaced.
  Silence silence;
  c10::WarningUtils::WarningHandlerGuard quiet(&silence);

  register_stubs();
  register_basics(library("aten", Key::PrivateUse1));
  register_convolutions(library("aten", Key::PrivateUse1));
  register_composites(library("aten", Key::PrivateUse1));
  register_composites(library("aten", Key::AutogradPrivateUse1));

  // The fallbacks serve other libraries' ops, also those that are loaded later.
  for (const auto& [ours, cpu] : kBackends) {
    library("_", ours).fallback(torch::CppFunction::makeFromBoxedFunction<run_cpu_kernel>());
  }
  library("_", Key::AutocastPrivateUse1).fallback(torch::CppFunction::makeFromBoxedFunction<autocast>());

  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<Op> op = dispatcher.findSchema(name);
    const bool aten = name.getNamespace() == "aten";
    if (!op || !(aten || name.getNamespace() == "c10d")) continue;
    route_backends(*op);
    if (aten) route_autograd(*op);
  }
}

}  // namespace dpcpp
