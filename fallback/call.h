#pragma once

#include <ATen/core/Tensor.h>

#include "fallback/table.h"

namespace dpcpp {

// The relabels of one call. Each tensor and each storage gets one, so that kernels see which of their
// arguments are the same, and which overlap.
class Call {
 public:
  // What the CPU kernel gets for an argument. The caller keeps `tensor` alive: a second reference to a
  // tensor that Python holds takes the GIL, which would cost as much as all the rest.
  at::Tensor to_cpu(const at::Tensor& tensor, bool written);
  // After the kernel, which may have resized `out=` arguments, or given sparse ones new members.
  void write_back();
  // An argument goes back as it came. Anything else is a new result.
  void hand_back(at::Tensor& result, bool to_device);

  bool saw_device() const { return saw_device_; }

 private:
  struct Operand {
    c10::TensorImpl* original;
    at::Tensor cpu;
    bool written;
  };
  struct Loan {
    c10::StorageImpl* owner;
    c10::Storage borrowed;
  };

  at::Tensor under(c10::Device label, const at::Tensor& tensor);

  Table<Operand> operands_;            // by the original
  Table<c10::TensorImpl*> originals_;  // by what the kernel sees
  Table<Loan> storages_;               // by the owner
  bool saw_device_ = false;
};

}  // namespace dpcpp
