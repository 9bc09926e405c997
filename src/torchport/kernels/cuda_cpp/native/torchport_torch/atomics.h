// In place of <ATen/cuda/Atomic.cuh> and <ATen/native/cuda/KernelUtils.cuh>, which are written in terms of PTX's types.
#pragma once
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <c10/util/complex.h>
#include <torchport_cuda/cuda.h>

#include <type_traits>

template <class T>
T gpuAtomicAdd(T* where, std::type_identity_t<T> value) {
  return atomicAdd(where, value);
}

template <class T>
void gpuAtomicAdd(c10::complex<T>* where, c10::complex<T> value) {
  atomicAdd(&where->real_, value.real_);
  atomicAdd(&where->imag_, value.imag_);
}

template <class T>
void gpuAtomicAddNoReturn(T* where, std::type_identity_t<T> value) {
  gpuAtomicAdd(where, value);
}

template <class T>
T gpuAtomicMul(T* where, std::type_identity_t<T> value) {
  return torchport_cuda::atomic_update(where, value, [](T old, T operand) -> T { return old * operand; });
}

// A NaN on either side wins, as in torch.max.
template <class T>
T gpuAtomicMax(T* where, std::type_identity_t<T> value) {
  return torchport_cuda::atomic_update(where, value, [](T old, T operand) -> T {
    return operand != operand || operand > old ? operand : old;
  });
}

template <class T>
T gpuAtomicMin(T* where, std::type_identity_t<T> value) {
  return torchport_cuda::atomic_update(where, value, [](T old, T operand) -> T {
    return operand != operand || operand < old ? operand : old;
  });
}

namespace at::native {

template <class T, class Index>
void fastAtomicAdd(T* data, Index index, const Index, T value, bool) {
  gpuAtomicAdd(data + index, value);
}

template <class T, class Index>
void fastSpecializedAtomicAdd(T* data, Index index, const Index, T value) {
  gpuAtomicAdd(data + index, value);
}

}  // namespace at::native
