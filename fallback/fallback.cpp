// Any op on the device's tensors, by its CPU kernel and with no copy.
#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

#include "device/runtime/allocator.h"
#include "device/runtime/generator.h"
#include "fallback/kernels.h"
#include "fallback/relabel.h"

namespace dpcpp {
namespace {

// Entries found by an address. Most calls have two or three, but `cat` may have thousands.
template <typename Entry>
class Table {
 public:
  Entry* find(const void* key) {
    if (index_) {
      const auto found = index_->find(key);
      return found == index_->end() ? nullptr : &entries_[found->second];
    }
    const auto found = std::find(keys_.begin(), keys_.end(), key);
    return found == keys_.end() ? nullptr : &entries_[found - keys_.begin()];
  }

  Entry& add(const void* key, Entry entry) {
    keys_.push_back(key);
    if (keys_.size() > kSearched) {
      if (!index_) index_.emplace();
      for (size_t i = index_->size(); i < keys_.size(); ++i) index_->emplace(keys_[i], i);
    }
    return entries_.emplace_back(std::move(entry));
  }

  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

 private:
  static constexpr size_t kSearched = 32;
  c10::SmallVector<const void*, 8> keys_;
  c10::SmallVector<Entry, 8> entries_;
  std::optional<ska::flat_hash_map<const void*, size_t>> index_;
};

bool same_geometry(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides() && a.storage_offset() == b.storage_offset() &&
         a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

// The relabels of one call. Each tensor and each storage gets one, so that kernels see which of their
// arguments are the same, and which overlap.
class Call {
 public:
  void to_cpu(at::Tensor& tensor, bool written) {
    const bool relabelled = on_dpcpp(tensor);
    saw_device_ |= relabelled;
    if (!relabelled && !written) return;
    Operand* operand = operands_.find(tensor.unsafeGetTensorImpl());
    if (!operand) {
      at::Tensor cpu = relabelled ? under(c10::kCPU, tensor) : tensor;
      operand = &operands_.add(tensor.unsafeGetTensorImpl(), {tensor, std::move(cpu), false});
      originals_.add(operand->cpu.unsafeGetTensorImpl(), tensor.unsafeGetTensorImpl());
    }
    operand->written |= written && relabelled;
    tensor = operand->cpu;
  }

  // Kernels resize `out=` arguments, and give sparse ones new members.
  void write_back() {
    for (auto& [owner, borrowed] : storages_) {
      if (lender(borrowed)) continue;
      c10::DataPtr bytes = std::move(borrowed.mutable_data_ptr());
      bytes.unsafe_set_device(the_device());
      owner.set_data_ptr_noswap(std::move(bytes));
      owner.set_nbytes(borrowed.nbytes());
      borrowed.set_data_ptr_noswap(borrow_bytes(owner, c10::kCPU));
    }
    for (auto& [original, cpu, written] : operands_) {
      if (!written || cpu.is_nested()) continue;
      const bool unchanged = is_plain(cpu) && same_geometry(original, cpu) &&
                             lender(cpu.storage()) == original.storage().unsafeGetStorageImpl();
      if (!unchanged) {
        original.unsafeGetTensorImpl()->shallow_copy_from(under(the_device(), cpu).getIntrusivePtr());
      }
    }
  }

  // An argument goes back as it came. Anything else is a new result.
  void hand_back(at::Tensor& result, bool to_device) {
    if (c10::TensorImpl** original = originals_.find(result.unsafeGetTensorImpl())) {
      result = operands_.find(*original)->original;
    } else if (to_device && result.is_cpu() && !result.is_mkldnn() && !adopt(result)) {
      result = under(the_device(), result);
    }
  }

  bool saw_device() const { return saw_device_; }

 private:
  struct Operand {
    at::Tensor original;
    at::Tensor cpu;
    bool written;
  };
  struct Loan {
    c10::Storage owner;
    c10::Storage borrowed;
  };

  at::Tensor under(c10::Device label, const at::Tensor& tensor) {
    return relabel(tensor, label, [&](const c10::Storage& storage) -> c10::Storage {
      if (c10::StorageImpl* owner = lender(storage); owner && !label.is_cpu() && owner->device() == label) {
        return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(owner);
      }
      const void* key = storage.unsafeGetStorageImpl();
      if (const Loan* loan = storages_.find(key)) return loan->borrowed;
      return storages_.add(key, {storage, borrow(storage, label)}).borrowed;
    });
  }

  Table<Operand> operands_;            // by the original
  Table<c10::TensorImpl*> originals_;  // by what the kernel sees
  Table<Loan> storages_;               // by the owner
  bool saw_device_ = false;
};

}  // namespace

void run_cpu_kernel(const Op& op, c10::DispatchKeySet keys, Stack* stack) {
  Call call;
  std::optional<bool> device_asked;
  const c10::Argument* argument = op.schema().arguments().data();
  for (c10::IValue& value : arguments(op, stack)) {
    const bool written = is_written(*argument++);
    if (value.isDevice()) {
      device_asked = value.toDevice().type() == kType;
      if (*device_asked) {
        check_index(value.toDevice());
        value = c10::Device(c10::kCPU);
      }
    } else if (value.isGenerator()) {
      const at::Generator generator = value.toGenerator();
      if (generator.defined() && generator.device().type() == kType) value = generator.get<Generator>()->cpu();
    } else {
      change_tensors(value, [&](at::Tensor& tensor) { call.to_cpu(tensor, written); });
    }
  }
  const bool to_device = device_asked.value_or(call.saw_device());
  {
    PooledScope pooled(to_device);
    op.redispatchBoxed(with_cpu_backend(keys), stack);
  }
  call.write_back();
  for (c10::IValue& value : results(op, stack)) {
    change_tensors(value, [&](at::Tensor& tensor) { call.hand_back(tensor, to_device); });
  }
}

}  // namespace dpcpp
