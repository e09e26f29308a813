#include "fallback/relabel.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_to_copy.h>
#include <c10/core/RefcountedDeleter.h>
#include <c10/util/ScopeExit.h>

#include "device/runtime/allocator.h"

namespace dpcpp {
namespace {

thread_local const c10::TensorImpl* to_relabel = nullptr;

void return_to_lender(void* owner) { c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(owner)); }

// For the fields that torch has no setter for.
struct Label : c10::TensorImpl {
  // What shallow_copy_and_detach gives for a plain tensor, in less time.
  static at::Tensor over(c10::Storage storage, const c10::TensorImpl& source) {
    const c10::Device label = storage.device();
    // With no autograd keys, the constructor allocates no version counter.
    auto impl =
        c10::make_intrusive<TensorImpl>(VIEW, std::move(storage), c10::DispatchKeySet(), source.dtype());
    impl->set_sizes_and_strides(source.sizes(), source.strides(), source.storage_offset());
    (*impl).*(&Label::key_set_) = source.key_set() - c10::python_ks;
    (*impl).*(&Label::version_counter_) = source.version_counter();
    impl->_change_backend_component_keys(label);
    return at::Tensor(std::move(impl));
  }

  static void set(c10::TensorImpl& impl, c10::Device label) {
    impl.*(&Label::device_opt_) = label;
    impl._change_backend_component_keys(label);
  }
};

// Unlike a borrowed storage, this one keeps the bytes themselves alive, whatever happens to `owner`.
c10::Storage share(const c10::Storage& owner, c10::Device label) {
  c10::Storage storage = c10::newStorageImplFromRefcountedDataPtr(owner);
  storage.mutable_data_ptr().unsafe_set_device(label);
  storage.unsafeGetStorageImpl()->set_allocator(c10::GetAllocator(label.type()));
  return storage;
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Dense) && !tensor.is_mkldnn();
}

c10::DataPtr borrow_bytes(const c10::Storage& owner, c10::Device label) {
  void* data = owner.mutable_data();
  return {data, c10::Storage(owner).unsafeReleaseStorageImpl(), &return_to_lender, label};
}

c10::Storage borrow(const c10::Storage& owner, c10::Device label) {
  return {c10::Storage::use_byte_size_t(), owner.nbytes(), borrow_bytes(owner, label),
          c10::GetAllocator(label.type()), owner.resizable()};
}

c10::StorageImpl* lender(const c10::Storage& storage) {
  return storage.data_ptr().cast_context<c10::StorageImpl>(&return_to_lender);
}

at::Tensor relabel(const at::Tensor& tensor, c10::Device label,
                   c10::function_ref<c10::Storage(const c10::Storage&)> storage_for) {
  const c10::TensorImpl* source = tensor.unsafeGetTensorImpl();
  if (is_plain(tensor)) return Label::over(storage_for(source->storage()), *source);
  auto impl = source->shallow_copy_and_detach(source->version_counter(), true);
  Label::set(*impl, label);
  const auto part = [&](const at::Tensor& member) { return relabel(member, label, storage_for); };
  if (impl->is_sparse()) {
    auto& sparse = static_cast<at::SparseTensorImpl&>(*impl);
    sparse.indices_ = part(sparse.indices_);
    sparse.values_ = part(sparse.values_);
  } else if (impl->is_sparse_compressed()) {
    auto& sparse = static_cast<at::SparseCsrTensorImpl&>(*impl);
    sparse.set_member_tensors(part(sparse.compressed_indices()), part(sparse.plain_indices()),
                              part(sparse.values()), source->sizes());
  } else {
    impl->set_storage_keep_dtype(storage_for(source->storage()));
  }
  return at::Tensor(std::move(impl));
}

bool adopt(const at::Tensor& tensor) {
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (tensor.use_count() != 1 || impl->autograd_meta() || !impl->has_storage()) return false;
  const c10::Storage& storage = impl->storage();
  if (storage.use_count() != 1 || lender(storage)) return false;
  storage.mutable_data_ptr().unsafe_set_device(the_device());
  storage.unsafeGetStorageImpl()->set_allocator(device_allocator());
  Label::set(*impl, the_device());
  return true;
}

at::Tensor relabel_with_gradient(const at::Tensor& tensor, c10::Device label) {
  if (tensor.device() == label) return tensor;
  const auto* before = std::exchange(to_relabel, tensor.unsafeGetTensorImpl());
  const auto restore = c10::make_scope_exit([&] { to_relabel = before; });
  return at::_to_copy(tensor, tensor.options().device(label));
}

std::optional<at::Tensor> requested_relabel(const at::Tensor& tensor) {
  if (tensor.unsafeGetTensorImpl() != to_relabel || !is_plain(tensor)) return std::nullopt;
  const c10::Device label = on_dpcpp(tensor) ? c10::Device(c10::kCPU) : the_device();
  return relabel(tensor, label, [&](const c10::Storage& owner) { return share(owner, label); });
}

void move_into(const at::Tensor& tensor, const at::Tensor& host) {
  TORCH_CHECK(on_dpcpp(tensor) && host.is_cpu(), "move_into takes a dpcpp tensor and a CPU tensor.");
  tensor.storage().set_data_ptr_noswap(borrow_bytes(host.storage(), the_device()));
  tensor.storage().set_nbytes(host.storage().nbytes());
}

}  // namespace dpcpp
