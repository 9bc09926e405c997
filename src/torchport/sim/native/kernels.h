// The device's kernels. Nearly every op is the same one: check the arguments as a Mac does, then compute on the host.
#pragma once
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/record_function.h>

#include "crossing.h"
#include "generator.h"
#include "queue.h"

namespace sim {

// Python keeps its kernels under the key of a backend that no Linux build has.
const c10::DispatchKeySet kPythonKernels(c10::DispatchKey::VE);

// How one op is treated. Python changes it while the kernel stays registered. library.py mirrors it.
struct Policy {
  int64_t in_python_for_dtypes;  // -1 for every call
  int64_t copies;                // takes (target, source) on any device, and any dtype unless it must cast
  int64_t warns;                 // a Mac runs it on the CPU, and says so
  int64_t in_place_of_host;      // only handles metadata, so the CPU's kernel can take device tensors
};

struct NoTorchFunction {
  using State = at::impl::PythonTorchFunctionTLS;
  at::impl::TorchFunctionDisabledState before = State::get_disabled_state();
  NoTorchFunction() { State::set_disabled_state(at::impl::TorchFunctionDisabledState::ALL_DISABLED); }
  ~NoTorchFunction() { State::set_disabled_state(before); }
};

// The ops inside a kernel are no business of autograd, autocast, modes or the profiler.
struct InsideKernel {
  c10::impl::ExcludeDispatchKeyGuard hidden{
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset | c10::python_ks |
      c10::DispatchKeySet(c10::DispatchKey::PythonDispatcher)};
  at::DisableRecordFunctionGuard unprofiled;
  bool was_inside = std::exchange(inside_kernel, true);
  ~InsideKernel() { inside_kernel = was_inside; }
};

template <class Convert>
void convert_tensors(c10::IValue& value, Convert convert) {
  if (value.isTensor()) {
    value = convert(std::move(value).toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    auto list = value.toList().copy();
    for (size_t index = 0; index < list.size(); ++index)
      if (list.get(index).isTensor()) list.set(index, convert(list.extract(index).toTensor()));
    value = std::move(list);
  }
}

inline bool is_generator(const c10::Argument& argument) {
  const c10::Type* type = argument.type().get();
  if (auto* optional = type->castRaw<c10::OptionalType>()) type = optional->getElementType().get();
  return type->kind() == c10::TypeKind::GeneratorType;
}

inline at::Generator host_generator(const c10::IValue& value) {
  const at::Generator given = value.isNone() ? at::Generator() : value.toGenerator();
  return at::get_generator_or_default<DeviceGenerator>(given, default_generator())->next_host_generator();
}

// A Mac casts on the CPU before an upload, and with a kernel of the device in every other copy.
inline bool casts_on_device(const at::Tensor& target, const at::Tensor& source) {
  return source.is_mps() && source.dtype() != target.dtype();
}

enum class Transfer { kNone, kUpload, kDownload };

inline Transfer transfer_between(const at::Tensor& target, const at::Tensor& source) {
  if (target.is_mps() == source.is_mps() || !target.numel() || !source.numel()) return Transfer::kNone;
  return target.is_mps() ? Transfer::kUpload : Transfer::kDownload;
}

// Otherwise a Mac goes through a temporary tensor.
inline bool is_one_block(const at::Tensor& target, const at::Tensor& source) {
  return target.is_non_overlapping_and_dense() && target.sizes() == source.sizes() &&
      (target.strides() == source.strides() || (target.is_contiguous() && source.is_contiguous()));
}

inline void check_alignment(const at::Tensor& target, const at::Tensor& source) {
  const bool is_direct = target.is_contiguous() || is_one_block(target, source);
  if (is_direct && reinterpret_cast<uintptr_t>(target.const_data_ptr()) % 4) refuse("unaligned_download", "");
}

// Whether a Mac has to wait for the device to know the result, or its size.
inline bool waits_for_result(const c10::OperatorHandle& op) {
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
}

inline void run_on_host(const c10::OperatorHandle& op, const Policy& policy, bool sparse, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  const auto name = [&] { return c10::toString(op.operator_name()); };
  Encoding encoding;
  InsideKernel inside;
  Crossing crossing;
  int64_t dtypes = 0;
  bool writes = false;
  c10::IValue* values = stack->data() + stack->size() - schema.arguments().size();
  const bool computes = !policy.copies || casts_on_device(values[0].toTensor(), values[1].toTensor());
  const Transfer transfer =
      policy.copies && !sparse ? transfer_between(values[0].toTensor(), values[1].toTensor()) : Transfer::kNone;
  const bool is_late = transfer != Transfer::kNone && settings.defers_copies && values[2].toBool();
  if (transfer == Transfer::kDownload) check_alignment(values[0].toTensor(), values[1].toTensor());

  for (size_t position = 0; position < schema.arguments().size(); ++position) {
    const c10::Argument& argument = schema.arguments()[position];
    c10::IValue& value = values[position];
    const bool written = argument.alias_info() && argument.alias_info()->isWrite();
    const bool indices = !value.isTensor() && value.isOptionalTensorList();
    writes |= written;
    if (value.isDevice()) value = c10::Device(c10::kCPU);
    if ((value.isNone() || value.isGenerator()) && is_generator(argument)) value = host_generator(value);
    convert_tensors(value, [&](at::Tensor tensor) {
      if (!tensor.defined()) return tensor;
      if (!tensor.is_mps()) {
        const bool harmless = indices || (!written && (tensor.dim() == 0 || tensor.numel() == 0));
        if (!harmless && !policy.copies)
          refuse("mixed_devices", name(), argument.name() + " " + tensor.device().str(), position);
        if (written && policy.copies && computes && (settings.uncomputable_dtypes & dtype_bit(tensor.scalar_type())))
          refuse("download", name(), c10::toString(tensor.scalar_type()));
        if (written) crossing.keep_on_host(tensor), dtypes |= dtype_bit(tensor.scalar_type());
        return tensor;
      }
      dtypes |= dtype_bit(tensor.scalar_type());
      if ((settings.uncomputable_dtypes & dtype_bit(tensor.scalar_type())) && computes)
        refuse("dtype", name(), c10::toString(tensor.scalar_type()));
      return crossing.to_host(std::move(tensor));
    });
  }

  at::Tensor late_target;
  if (is_late) {
    const at::Tensor target = values[0].toTensor(), source = values[1].toTensor();
    if (transfer == Transfer::kUpload && target.dtype() == source.dtype() && is_one_block(target, source)) {
      pending_copies.add(target, source, true);
      torch::jit::drop(*stack, schema.arguments().size());
      return stack->push_back(crossing.to_device(target));
    }
    pending_copies.finish_uploads();
    if (transfer == Transfer::kDownload) late_target = target, values[0] = target.clone();
  } else if (!pending_copies.empty()) {
    transfer != Transfer::kNone || waits_for_result(op) ? pending_copies.finish() : pending_copies.finish_uploads();
  }

  if (policy.in_python_for_dtypes == -1 || (policy.in_python_for_dtypes & dtypes)) {
    NoTorchFunction plain;
    op.redispatchBoxed(kPythonKernels, stack);
  } else {
    op.redispatchBoxed(sparse ? c10::DispatchKeySet(c10::DispatchKey::SparseCPU) : kHostKeys, stack);
  }

  if (late_target.defined()) {
    pending_copies.add(late_target, stack->back().toTensor(), false);
    stack->back() = late_target;
  }
  if (writes) crossing.write_back();
  for (auto result = stack->end() - schema.returns().size(); result != stack->end(); ++result)
    convert_tensors(*result, [&](at::Tensor tensor) { return crossing.to_device(std::move(tensor)); });
}

// The very function that a Mac uses, so copies, generators and gradients behave as they do there.
inline void fall_back_to_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  refuse("cpu_fallback", c10::toString(op.operator_name()));
  at::native::cpu_fallback(op, stack);
}

struct HostKernel final : c10::OperatorKernel {
  const Policy& policy;
  const bool sparse;

  HostKernel(const Policy& policy, bool sparse) : policy(policy), sparse(sparse) {}
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    if (policy.in_place_of_host)
      op.redispatchBoxed(sparse ? c10::DispatchKeySet(c10::DispatchKey::SparseCPU) : kHostKeys, stack);
    else if (policy.warns)
      fall_back_to_cpu(op, stack);
    else
      run_on_host(op, policy, sparse, stack);
  }
};

// Every op without a kernel lands here.
inline void missing_op(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  refuse(settings.falls_back_to_cpu ? "missing_with_fallback" : "missing", c10::toString(op.operator_name()));
  fall_back_to_cpu(op, stack);
}

// Stands in for a composite whose branch for mps is compiled only on a Mac. Python has that branch.
struct Detour final : c10::OperatorKernel {
  c10::SafeKernelFunction original;
  const bool is_attention;  // its composite has no such branch once it chooses a kernel

  Detour(c10::SafeKernelFunction original, bool is_attention)
      : original(std::move(original)), is_attention(is_attention) {}
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const at::Tensor& first = (stack->end() - op.schema().arguments().size())->toTensor();
    if (!first.is_mps() || (is_attention && settings.chooses_attention)) return original.callBoxed(op, keys, stack);
    NoTorchFunction plain;
    op.redispatchBoxed(kPythonKernels, stack);
  }
};

}  // namespace sim
