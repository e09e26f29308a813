// Boxing and unboxing the arguments is half of the fallback's cost. A few C++ signatures cover hundreds of
// the cheapest ops, where that shows, so these get kernels that take their arguments as they come.
#include <ATen/core/IListRef.h>
#include <ATen/core/boxing/impl/boxing.h>
#include <ATen/ops/_softmax_ops.h>
#include <ATen/ops/cat_ops.h>

#include <unordered_map>

#include "device/runtime/allocator.h"
#include "fallback/autocast_state.h"
#include "fallback/call.h"
#include "fallback/kernels.h"

namespace dpcpp {
namespace {

// An argument as the CPU kernel gets it.
template <typename T>
struct OnCpu {
  OnCpu(Call&, T argument) : value(argument) {}
  T value;
};

template <>
struct OnCpu<const at::Tensor&> {
  OnCpu(Call& call, const at::Tensor& tensor) : value(call.to_cpu(tensor, false)) {}
  at::Tensor value;
};

template <>
struct OnCpu<at::Tensor&> {
  OnCpu(Call& call, at::Tensor& tensor) : value(call.to_cpu(tensor, true)) {}
  at::Tensor value;
};

template <>
struct OnCpu<const at::ITensorListRef&> {
  OnCpu(Call& call, const at::ITensorListRef& list) {
    for (const at::Tensor& tensor : list) tensors.push_back(call.to_cpu(tensor, false));
    value = at::TensorList(tensors);
  }
  c10::SmallVector<at::Tensor, 8> tensors;
  at::ITensorListRef value;
};

template <typename Signature>
struct Unboxed;

template <typename Result, typename... Arguments>
struct Unboxed<Result(Arguments...)> {
  using Signature = Result(Arguments...);

  struct Kernel : c10::OperatorKernel {
    explicit Kernel(const Op& untyped) : op(untyped.typed<Signature>()) {}
    c10::TypedOperatorHandle<Signature> op;
  };

  struct CpuKernel final : Kernel {
    using Kernel::Kernel;

    Result operator()(c10::DispatchKeySet keys, Arguments... arguments) {
      Call call;
      const auto run = [&](OnCpu<Arguments>&&... on_cpu) -> Result {
        DeviceAutocastOnCpu autocast;
        PooledScope pooled(true);
        if constexpr (std::is_reference_v<Result>) {
          this->op.redispatch(with_cpu_backend(keys), on_cpu.value...);
          call.write_back();
          return std::get<0>(std::tie(arguments...));
        } else {
          at::Tensor result = this->op.redispatch(with_cpu_backend(keys), on_cpu.value...);
          call.hand_back(result, true);
          return result;
        }
      };
      return run(OnCpu<Arguments>(call, arguments)...);
    }
  };

  struct AutogradKernel final : Kernel {
    using Kernel::Kernel;

    Result operator()(c10::DispatchKeySet keys, Arguments... arguments) {
      if (may_be_mixed(keys) && (may_need_gradient(arguments) || ...)) {
        const auto boxed = c10::BoxedKernel::makeFromFunction<differentiate_mixed>();
        return c10::impl::BoxedKernelWrapper<Signature>::call(boxed, this->op, keys, arguments...);
      }
      return this->op.redispatch(to_stock_autograd(keys), arguments...);
    }

    template <typename T>
    static bool may_need_gradient(const T& argument) {
      if constexpr (std::is_same_v<T, at::Tensor>) return argument.requires_grad();
      return std::is_same_v<T, at::ITensorListRef>;
    }
  };
};

// Ops with the same text here have, all but a few, the same C++ signature.
std::string signature_of(const Op& op) {
  std::string text;
  for (const auto* part : {&op.schema().arguments(), &op.schema().returns()}) {
    for (const c10::Argument& argument : *part) {
      text += argument.real_type()->str() + (is_written(argument) ? "!," : ",");
    }
    text += "->";
  }
  return text;
}

using Makers = std::unordered_map<std::string, c10::KernelFunction (*)(const Op&)>;

template <typename Kernel>
c10::KernelFunction make(const Op& op) {
  return c10::KernelFunction::makeFromUnboxedFunctor<false, Kernel>(std::make_unique<Kernel>(op));
}

template <typename Example>
std::string signature_like() {
  return signature_of(c10::Dispatcher::singleton().findSchemaOrThrow(Example::name, Example::overload_name));
}

template <typename... Example>
struct Signatures {
  static Makers cpu() {
    return {{signature_like<Example>(), make<typename Unboxed<typename Example::schema>::CpuKernel>}...};
  }
  static Makers autograd() {
    return {{signature_like<Example>(), make<typename Unboxed<typename Example::schema>::AutogradKernel>}...};
  }
};

// Each op stands for all that are like it. None has a device, a generator or an `out=` among its arguments.
using OneTensor = Signatures<at::_ops::relu, at::_ops::relu_, at::_ops::mul_Scalar, at::_ops::clone,
                             at::_ops::sum, at::_ops::sum_dim_IntList, at::_ops::_softmax>;
using ManyTensors = Signatures<at::_ops::mul_Tensor, at::_ops::mul__Tensor, at::_ops::add_Tensor,
                               at::_ops::add__Tensor, at::_ops::addcmul, at::_ops::addcmul_, at::_ops::addmm,
                               at::_ops::where_self, at::_ops::copy_, at::_ops::cat>;

std::optional<c10::KernelFunction> find_in(const Makers& makers, const Op& op) {
  const auto found = makers.find(signature_of(op));
  if (found == makers.end()) return std::nullopt;
  try {
    return found->second(op);
  } catch (const c10::Error&) {
    return std::nullopt;  // The dispatcher knows the op by another C++ signature.
  }
}

}  // namespace

std::optional<c10::KernelFunction> unboxed_cpu_kernel(const Op& op) {
  static const Makers makers = [] {
    Makers all = OneTensor::cpu();
    all.merge(ManyTensors::cpu());
    return all;
  }();
  return find_in(makers, op);
}

std::optional<c10::KernelFunction> unboxed_differentiate_mixed(const Op& op) {
  static const Makers makers = ManyTensors::autograd();
  return find_in(makers, op);
}

}  // namespace dpcpp
