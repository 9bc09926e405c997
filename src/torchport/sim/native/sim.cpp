// Makes "mps" a device of a Linux build of torch. This file is the C interface that library.py calls.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/detail/CUDAHooksInterface.h>

#include <thread>

#include "attention.h"
#include "device.h"
#include "essentials.h"

namespace {
using namespace sim;

// No exception may cross into ctypes. Returns the error's text, or null.
template <class Action>
const char* attempt(Action action) {
  static thread_local std::string problem;
  try {
    action();
    return nullptr;
  } catch (const c10::Error& error) {
    problem = error.what_without_backtrace();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  return problem.c_str();
}

torch::Library* new_library(const std::string& op, c10::DispatchKey key) {
  return new torch::Library(torch::Library::IMPL, op.substr(0, op.find("::")), key, __FILE__, __LINE__);
}

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};
}  // namespace

SIM_EXPORT Settings* sim_settings() {
  return &settings;
}

SIM_EXPORT const char* sim_install() {
  return attempt([] {
    // torch may have made its hooks already and keeps them for ever, so ours are built in their place.
    new (const_cast<at::MPSHooksInterface*>(&at::detail::getMPSHooks())) Hooks();
    c10::impl::DeviceGuardImplRegistrar(c10::kMPS, new Guard());
    c10::SetAllocator(c10::kMPS, &device_allocator);
    c10::SetCPUAllocator(new WatchedHostAllocator());
    Encoding::install();
    install_attention_choice();
    register_essentials(*new_library("aten", c10::DispatchKey::MPS));
    new_library("_", c10::DispatchKey::MPS)->fallback(torch::CppFunction::makeFromBoxedFunction<&missing_op>());
  });
}

// A build cannot have two accelerators.
SIM_EXPORT void sim_remove_cuda() {
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) at::CUDAHooksInterface();
  c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, nullptr);
}

// `policy` must outlive every use of the kernel. `*registration` is for sim_unregister.
SIM_EXPORT const char* sim_register(const char* op, bool sparse, const Policy* policy, torch::Library** registration) {
  return attempt([&] {
    *registration = new_library(op, sparse ? c10::DispatchKey::SparseMPS : c10::DispatchKey::MPS);
    (*registration)->impl(op, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<HostKernel>(*policy, sparse)));
  });
}

SIM_EXPORT void sim_unregister(torch::Library* registration) {
  delete registration;
}

SIM_EXPORT const char* sim_detour(const char* name, const char* overload) {
  return attempt([&] {
    // torch warns once about replacing a kernel. "Always" leaves that one warning for the program to get.
    Silence silence;
    c10::WarningUtils::WarningHandlerGuard silenced(&silence);
    c10::WarningUtils::WarnAlways always(true);
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    const auto original = op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU);
    const bool is_attention = op.operator_name().name == "aten::scaled_dot_product_attention";
    // vmap has registrations of its own for the same composite.
    using Key = c10::DispatchKey;
    for (Key key : {Key::CompositeImplicitAutograd, Key::FuncTorchBatchedDecomposition, Key::FuncTorchVmapMode})
      if (op.hasKernelForDispatchKey(key))
        new_library(name, key)->impl(
            c10::toString(op.operator_name()).c_str(),
            torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Detour>(original, is_attention)));
  });
}

// Tells a Python kernel whether one of its host tensors stands for a tensor on the device.
SIM_EXPORT bool sim_is_on_device(const c10::TensorImpl* tensor) {
  return tensor->has_storage() && lender(tensor->storage());
}

SIM_EXPORT bool sim_was_used() {
  return usage.was_used;
}

// Sends an empty task through autograd's device thread, from a thread that has no Python state. When it returns, that
// thread has dropped the Python objects of earlier tasks; doing so while Python shuts down would abort the process.
SIM_EXPORT bool sim_drain_autograd() {
  bool drained = false;
  std::thread([&] {
    drained = !attempt([] {
      const auto nothing = [] { return empty({0}, c10::kFloat, {}, {}, {}, {}); };
      nothing().requires_grad_().view({0}).backward(nothing());
    });
  }).join();
  return drained;
}
