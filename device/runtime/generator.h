#pragma once

#include <ATen/core/Generator.h>

#include "device/runtime/device.h"

namespace dpcpp {

// A CPU generator under the device's label. The fallback hands kernels the one inside.
class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(at::Generator cpu)
      : GeneratorImpl(the_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        cpu_(std::move(cpu)) {}

  const at::Generator& cpu() const { return cpu_; }

  void set_current_seed(uint64_t seed) override { inner()->set_current_seed(seed); }
  uint64_t current_seed() const override { return inner()->current_seed(); }
  uint64_t seed() override { return inner()->seed(); }
  // CPU's has no offset, but pickle asks every other device's for one and hands it back.
  uint64_t get_offset() const override { return 0; }
  void set_offset(uint64_t offset) override { TORCH_CHECK(offset == 0, "A dpcpp generator has no offset."); }
  void set_state(const c10::TensorImpl& state) override { inner()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return inner()->get_state(); }

 private:
  c10::GeneratorImpl* inner() const { return cpu_.unsafeGetGeneratorImpl(); }
  Generator* clone_impl() const override { return new Generator(cpu_.clone()); }

  at::Generator cpu_;
};

}  // namespace dpcpp
