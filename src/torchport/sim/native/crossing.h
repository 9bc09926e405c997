// One op's trip to the host and back. Its tensors are relabelled, never copied, so strides and aliasing survive.
#pragma once
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include "memory.h"

namespace sim {

const c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::MPS), kHostKeys(c10::DispatchKey::CPU);

inline void release_storage(void* storage) {
  c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(storage));
}

// A host pointer to a storage's bytes that keeps the storage alive.
inline c10::DataPtr borrow(c10::Storage storage) {
  void* data = storage.mutable_data();
  return {data, storage.unsafeReleaseStorageImpl(), &release_storage, c10::Device(c10::kCPU)};
}

// The device storage that a host storage stands for, if any.
inline c10::StorageImpl* lender(const c10::Storage& host) {
  return host.data_ptr().cast_context<c10::StorageImpl>(&release_storage);
}

inline void copy_geometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
}

inline at::Tensor dense_like(const at::Tensor& model, c10::Storage storage, c10::DispatchKeySet keys) {
  if (model._is_zerotensor()) keys = keys.add(c10::DispatchKey::ZeroTensor);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  copy_geometry(model, tensor);
  if (model.is_conj()) tensor._set_conj(true);
  if (model.is_neg()) tensor._set_neg(true);
  return tensor;
}

inline at::SparseTensorImpl* sparse_impl(const at::Tensor& tensor) {
  return static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
}

template <class Convert>
void copy_sparse(const at::Tensor& from, const at::Tensor& to, Convert convert) {
  auto *source = sparse_impl(from), *target = sparse_impl(to);
  target->raw_resize_(source->sparse_dim(), source->dense_dim(), from.sizes());
  target->set_indices_and_values_unsafe(convert(source->indices()), convert(source->values()));
  target->set_coalesced(source->coalesced());
}

template <class Convert>
at::Tensor sparse_like(const at::Tensor& model, c10::DispatchKey key, Convert convert) {
  at::Tensor tensor = at::detail::make_tensor<at::SparseTensorImpl>(c10::DispatchKeySet(key), model.dtype());
  copy_sparse(model, tensor, convert);
  return tensor;
}

class Crossing {
 public:
  at::Tensor to_host(at::Tensor device) {
    for (const Pair& pair : pairs_)
      if (pair.device.is_same(device)) return pair.host;
    at::Tensor host = device.is_sparse()
        ? sparse_like(device, c10::DispatchKey::SparseCPU, [&](const at::Tensor& part) { return dense_to_host(part); })
        : dense_to_host(device);
    pairs_.push_back({std::move(device), host});
    return host;
  }

  // A host argument that the op may return stays on the host.
  void keep_on_host(const at::Tensor& host) { pairs_.push_back({host, host}); }

  at::Tensor to_device(at::Tensor host) {
    if (!host.defined() || !host.is_cpu()) return host;
    for (const Pair& pair : pairs_)
      if (pair.host.is_same(host)) return pair.device;
    check_allocatable(host.scalar_type(), host.dim());
    if (host.is_sparse()) return sparse_like(host, c10::DispatchKey::SparseMPS, dense_to_device);
    TORCH_CHECK_NOT_IMPLEMENTED(host.layout() == c10::kStrided && !host.is_quantized() && !host.is_nested(),
                                "The MPS device has no tensors of the kind that this operator returns.");
    if (host.use_count() > 1 || host.storage().use_count() > 1 || lender(host.storage())) return dense_to_device(host);
    move_memory(host.storage(), host.storage());
    Relabel::as_device(*host.unsafeGetTensorImpl());
    return host;
  }

  // The kernel may have resized an argument, or given it other memory.
  void write_back() {
    for (const auto& [device, host] : storages_)
      if (!lender(host)) {
        move_memory(host, device);
        host.set_data_ptr_noswap(borrow(device));
      }
    for (const auto& [device, host] : pairs_) {
      if (device.is_same(host)) continue;
      if (device.is_sparse()) {
        copy_sparse(host, device, dense_to_device);
        continue;
      }
      if (lender(host.storage()) != device.storage().unsafeGetStorageImpl())
        device.unsafeGetTensorImpl()->set_storage_keep_dtype(storage_to_device(host.storage()));
      if (host.sizes() != device.sizes() || host.strides() != device.strides() ||
          host.storage_offset() != device.storage_offset())
        copy_geometry(host, device);
      if (host.is_conj() != device.is_conj()) device._set_conj(host.is_conj());
    }
  }

 private:
  struct Pair {
    at::Tensor device, host;
  };
  struct StoragePair {
    c10::Storage device, host;
  };
  c10::SmallVector<Pair, 6> pairs_;
  c10::SmallVector<StoragePair, 6> storages_;

  struct Relabel : c10::TensorImpl {  // a subclass may name the protected field
    static void as_device(c10::TensorImpl& tensor) {
      tensor._change_backend_component_keys(kDevice);
      tensor.*(&Relabel::device_opt_) = kDevice;
    }
  };

  at::Tensor dense_to_host(const at::Tensor& device) {
    const c10::Storage& storage = device.storage();
    for (const StoragePair& pair : storages_)
      if (pair.device.is_alias_of(storage)) return dense_like(device, pair.host, kHostKeys);
    c10::Storage host({}, storage.nbytes(), borrow(storage), c10::GetCPUAllocator(), storage.resizable());
    storages_.push_back({storage, host});
    return dense_like(device, std::move(host), kHostKeys);
  }

  static void move_memory(const c10::Storage& host, const c10::Storage& device) {
    const size_t size = host.nbytes();
    device.set_data_ptr_noswap(count_as_device_memory(std::move(host.mutable_data_ptr()), size));
    device.set_nbytes(size);
    device.unsafeGetStorageImpl()->set_allocator(&device_allocator);
  }

  static c10::Storage storage_to_device(const c10::Storage& host) {
    if (auto* device = lender(host)) return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(device);
    return {{}, host.nbytes(), count_as_device_memory(borrow(host), host.nbytes()), &device_allocator, true};
  }

  static at::Tensor dense_to_device(const at::Tensor& host) {
    return dense_like(host, storage_to_device(host.storage()), kDeviceKeys);
  }
};

}  // namespace sim
