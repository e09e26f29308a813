#include "fallback/call.h"

#include "fallback/relabel.h"

namespace dpcpp {
namespace {

bool same_geometry(const c10::TensorImpl& a, const c10::TensorImpl& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides() && a.storage_offset() == b.storage_offset() &&
         a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

}  // namespace

at::Tensor Call::to_cpu(const at::Tensor& tensor, bool written) {
  const bool relabelled = on_dpcpp(tensor);
  saw_device_ |= relabelled;
  if (!relabelled && !written) return tensor;
  Operand* operand = operands_.find(tensor.unsafeGetTensorImpl());
  if (!operand) {
    at::Tensor cpu = relabelled ? under(c10::kCPU, tensor) : tensor;
    operand =
        &operands_.add(tensor.unsafeGetTensorImpl(), {tensor.unsafeGetTensorImpl(), std::move(cpu), false});
    originals_.add(operand->cpu.unsafeGetTensorImpl(), tensor.unsafeGetTensorImpl());
  }
  operand->written |= written && relabelled;
  return operand->cpu;
}

void Call::write_back() {
  for (auto& [owner, borrowed] : storages_) {
    if (lender(borrowed)) continue;
    c10::DataPtr bytes = std::move(borrowed.mutable_data_ptr());
    bytes.unsafe_set_device(the_device());
    owner->set_data_ptr_noswap(std::move(bytes));
    owner->set_nbytes(borrowed.nbytes());
    borrowed.set_data_ptr_noswap(
        borrow_bytes(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(owner), c10::kCPU));
  }
  for (auto& [original, cpu, written] : operands_) {
    if (!written || cpu.is_nested()) continue;
    const bool unchanged = is_plain(cpu) && same_geometry(*original, *cpu.unsafeGetTensorImpl()) &&
                           lender(cpu.storage()) == original->storage().unsafeGetStorageImpl();
    if (!unchanged) original->shallow_copy_from(under(the_device(), cpu).getIntrusivePtr());
  }
}

void Call::hand_back(at::Tensor& result, bool to_device) {
  if (c10::TensorImpl** original = originals_.find(result.unsafeGetTensorImpl())) {
    result =
        at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(*original));
  } else if (to_device && result.is_cpu() && !result.is_mkldnn() && !adopt(result)) {
    result = under(the_device(), result);
  }
}

at::Tensor Call::under(c10::Device label, const at::Tensor& tensor) {
  return relabel(tensor, label, [&](const c10::Storage& storage) -> c10::Storage {
    if (c10::StorageImpl* owner = lender(storage); owner && !label.is_cpu() && owner->device() == label) {
      return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(owner);
    }
    c10::StorageImpl* key = storage.unsafeGetStorageImpl();
    if (const Loan* loan = storages_.find(key)) return loan->borrowed;
    return storages_.add(key, {key, borrow(storage, label)}).borrowed;
  });
}

}  // namespace dpcpp
