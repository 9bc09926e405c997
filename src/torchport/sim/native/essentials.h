// The few kernels that are not a trip to the host: allocation, the commonest views, and a hot op that only mps has.
#pragma once
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "kernels.h"

namespace sim {

// Fresh memory holds NaN, or a large integer, so that reading it shows. A huge buffer's tail stays untouched and free.
inline at::Tensor with_garbage(at::Tensor tensor) {
  constexpr size_t kMostFilled = size_t{64} << 20;
  const int byte = tensor.is_floating_point() || tensor.is_complex() ? 0xFF : tensor.dtype() == c10::kBool ? 1 : 0x5A;
  if (const size_t size = tensor.storage().nbytes())
    std::memset(tensor.storage().mutable_data(), byte, std::min(size, kMostFilled));
  return tensor;
}

inline at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                        std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  check_allocatable(c10::dtype_or_default(dtype), size.size());
  return with_garbage(
      at::detail::empty_generic(size, &device_allocator, kDeviceKeys, c10::dtype_or_default(dtype), format));
}

inline at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                                std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>) {
  check_allocatable(c10::dtype_or_default(dtype), 0);  // a Mac does not count dimensions here
  return with_garbage(
      at::detail::empty_strided_generic(size, stride, &device_allocator, kDeviceKeys, c10::dtype_or_default(dtype)));
}

inline at::Tensor& set_to_nothing(at::Tensor& self) {
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(c10::Storage({}, 0, &device_allocator, true));
  self.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef{0}, at::IntArrayRef{1}, 0);
  return self;
}

// The same products as the CPU's backward pass, so that training gives the same bits.
inline void linear_backward(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  Encoding encoding;
  pending_copies.finish_uploads();
  InsideKernel inside;
  Crossing crossing;
  const auto wanted = torch::jit::pop(*stack).toBoolList();
  const at::Tensor weight = crossing.to_host(torch::jit::pop(*stack).toTensor());
  const at::Tensor grad = crossing.to_host(torch::jit::pop(*stack).toTensor());
  const at::Tensor input = crossing.to_host(torch::jit::pop(*stack).toTensor());
  const int64_t rows = c10::multiply_integers(input.sizes().slice(0, input.dim() - 1)), width = input.size(-1);
  const int64_t outputs = weight.dim() == 1 ? 1 : weight.size(0);
  const at::Tensor flat = grad.reshape({rows, outputs});
  at::Tensor results[3];
  if (wanted[0]) results[0] = flat.mm(weight.reshape({outputs, width}).conj()).view(input.sizes());
  if (wanted[1]) results[1] = flat.t().mm(input.reshape({rows, width}).conj()).view(weight.sizes());
  if (wanted[2]) results[2] = flat.sum(0);
  for (at::Tensor& result : results) stack->emplace_back(crossing.to_device(std::move(result)));
}

inline void register_essentials(torch::Library& library) {
  library.impl("empty.memory_format", TORCH_FN(empty));
  library.impl("empty_strided", TORCH_FN(empty_strided));
  library.impl("set_", TORCH_FN(set_to_nothing));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("linear_backward", torch::CppFunction::makeFromBoxedFunction<&linear_backward>());
}

}  // namespace sim
