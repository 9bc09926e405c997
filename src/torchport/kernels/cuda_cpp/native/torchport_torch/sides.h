// What an extension is told about a tensor's device. building/torch_headers.py makes torch's inline accessors call this.
//
// Every tensor that an extension sees is a CPU tensor, and libtorch treats it so. One whose storage carries a mark is
// on "CUDA" for the extension's own code. The mark is a flag that torch uses only for real CUDA memory.
#pragma once
#include <c10/core/TensorImpl.h>

#include <type_traits>

namespace torchport_torch {

// The functions of calls.cpp, which is loaded once for all extensions.
struct Calls {
  void (*enter)(bool on_gpu);
  void (*leave)();
  bool (*is_gpu_call)();
  void (*expose)(const c10::TensorImpl*);
};

}  // namespace torchport_torch

// Only torchport defines this, so elsewhere the loader refuses the extension, and the name is its message.
extern "C" __attribute__((visibility("default"))) torchport_torch::Calls
    this_extension_was_built_for_the_CPU_and_loads_only_under_torchport_run;

namespace torchport_torch {

inline Calls& calls() { return this_extension_was_built_for_the_CPU_and_loads_only_under_torchport_run; }

inline bool on_gpu(const c10::TensorImpl* tensor) {
  auto* storage = tensor->unsafe_storage().unsafeGetStorageImpl();
  return storage && storage->received_cuda();
}

inline void place(const c10::TensorImpl* tensor, bool on_gpu) {
  auto* storage = tensor->unsafe_storage().unsafeGetStorageImpl();
  if (storage && storage->device_type() == c10::kCPU) storage->set_received_cuda(on_gpu);
}

inline c10::TensorImpl* exposed(c10::TensorImpl* tensor) {
  calls().expose(tensor);
  return tensor;
}

// int64_t is `long` on Linux and `long long` on a Mac. Sources spell it either way.
template <class T>
using Canonical = std::conditional_t<std::is_integral_v<T> && sizeof(T) == 8,
                                     std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>, T>;

template <class T>
T* typed_data(c10::TensorImpl* tensor) {
  using Plain = std::remove_cv_t<T>;
  constexpr auto wanted = c10::CppTypeToScalarType<Canonical<Plain>>::value;
  const auto found = tensor->dtype().toScalarType();
  TORCH_CHECK(found == wanted || (c10::isQIntType(found) && c10::toUnderlying(found) == wanted),
              "expected scalar type ", wanted, " but found ", found);
  if constexpr (std::is_const_v<T>) return exposed(tensor)->data_ptr_impl<Plain>();
  else return exposed(tensor)->mutable_data_ptr_impl<Plain>();
}

// `from_blob` with CUDA's options, which reaches no dispatcher.
template <class Maker, class Options>
auto from_memory(Maker& maker, Options& options, std::optional<c10::Device>& device) {
  const bool is_cuda = options.device().is_cuda();
  if (is_cuda) options = options.device(c10::kCPU), device.reset();
  auto tensor = maker.make_tensor();
  place(tensor.unsafeGetTensorImpl(), is_cuda);
  return tensor;
}

// The backward pass of a torch::autograd::Function is called by autograd's engine rather than from Python.
template <class Context>
Context* noting_side(Context* context) {
  context->saved_data["torchport_on_gpu"] = calls().is_gpu_call();
  return context;
}

template <class Function, class Context, class Gradients>
auto backward(Context* context, Gradients& gradients) {
  struct Call {
    explicit Call(bool on_gpu) { calls().enter(on_gpu); }
    ~Call() { calls().leave(); }
  };
  const auto noted = context->saved_data.find("torchport_on_gpu");
  const bool on_gpu = noted == context->saved_data.end() || noted->second.toBool();
  for (auto& gradient : gradients) place(gradient.unsafeGetTensorImpl(), on_gpu);
  Call call(on_gpu);
  return Function::backward(context, gradients);
}

}  // namespace torchport_torch
