// What surrounds a call of an extension. Its thread has a spare dispatch key switched on, whose kernel runs each op
// that names CUDA on the CPU, and marks the results; see torchport_torch/sides.h.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>
#include <torchport_torch/sides.h>

#include <cstring>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "memory.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr auto kKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;
constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, kKey);

// Memory that the engine has been told of, for its check of thread orders. It is held until the engine has forgotten it.
struct Region {
  c10::Storage storage;
  const void* start;
};

struct Call {
  bool on_gpu, was_included, was_excluded;  // a dispatch mode switches off all keys above its own
  std::vector<Region> regions;
};

thread_local std::vector<Call> open_calls;
void (*add_region)(const void*, size_t);
void (*remove_region)(const void*);
bool uses_copies;  // the program's tensors are on another device, so the ones here last only for a call

// Nothing here is ever destroyed, because ops still run while the process exits.
auto& own_ops = *new std::unordered_set<std::string>;
auto& own_ops_lock = *new std::mutex;

void drop_stale_regions() {
  for (Call& call : open_calls)
    std::erase_if(call.regions, [](const Region& region) {
      const bool is_stale = region.storage.use_count() == 1 || region.storage.data() != region.start;
      if (is_stale) remove_region(region.start);
      return is_stale;
    });
}

void expose(const c10::TensorImpl* tensor) {
  const c10::Storage& storage = tensor->unsafe_storage();
  if (!storage) return;  // torch raises its own error
  TORCH_CHECK(tensor->is_cpu() || tensor->is_meta(), "torchport: a CUDA extension reads a tensor on ", tensor->device(),
              " that could not be copied to the CPU for it. Pass the tensor as an argument of one of its functions.");
  if (open_calls.empty() || !storage.data()) return;
  auto& regions = open_calls.back().regions;
  for (const Region& region : regions)
    if (region.start == storage.data() && region.storage.is_alias_of(storage)) return;
  regions.push_back({storage, storage.data()});
  add_region(storage.data(), storage.nbytes());
}

void move_to_gpu_memory(c10::StorageImpl* storage, bool keeps_values) {
  if (const size_t bytes = storage->nbytes()) {
    c10::DataPtr moved = uses_copies ? memory::short_lived(bytes) : memory::aligned(bytes);
    if (keeps_values) std::memcpy(moved.get(), storage->data(), bytes);
    storage->set_data_ptr_noswap(std::move(moved));
  }
}

template <class Visit>
void for_storages(const c10::IValue& value, const Visit& visit) {
  c10::StorageImpl* storage = nullptr;
  if (value.isTensor()) storage = value.toTensor().unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  if (value.isStorage()) storage = value.toStorage().unsafeGetStorageImpl();
  if (storage && storage->device_type() == c10::kCPU) visit(storage);
  if (value.isList() && !value.isIntList())
    for (const c10::IValue& each : value.toListRef()) for_storages(each, visit);
}

bool is_own(const std::string& name) {
  if (name.starts_with("aten::")) return false;
  std::lock_guard hold(own_ops_lock);
  return own_ops.contains(name);
}

// An extension's op goes to the kernel that it registered for CUDA, past the one that leads here from Python.
void run_own_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  bool on_gpu = false;
  for (const c10::IValue& value : torch::jit::last(*stack, op.schema().arguments().size())) {
    for_storages(value, [&](c10::StorageImpl* storage) { on_gpu |= storage->received_cuda(); });
    on_gpu |= value.isDevice() && value.toDevice().is_cuda();
  }
  keys = (keys & kBelow).remove(c10::DispatchKey::BackendSelect);
  op.redispatchBoxed(on_gpu ? keys.add(c10::DispatchKey::CUDA) : keys, stack);
}

void run_torch_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  const bool converts = schema.name() == "aten::to" || schema.name() == "aten::type_as";
  c10::SmallVector<std::pair<c10::StorageImpl*, const void*>, 8> given;
  torch::jit::Stack held(stack->begin() + first, stack->end());  // so that no result can take an input's address
  std::optional<bool> named_gpu;
  bool has_gpu_input = false;
  for (size_t i = 0; i < schema.arguments().size(); i++) {
    c10::IValue& value = (*stack)[first + i];
    for_storages(value, [&](c10::StorageImpl* storage) {
      given.emplace_back(storage, storage->data_ptr().get());
      has_gpu_input |= storage->received_cuda();
      if (converts && i > 0) named_gpu = storage->received_cuda();
    });
    if (value.isDevice() && (value.toDevice().is_cuda() || value.toDevice().is_cpu())) {
      named_gpu = value.toDevice().is_cuda();
      value = c10::Device(c10::kCPU);
    }
    if (value.isBool() && schema.arguments()[i].name() == "pin_memory") value = false;
  }
  const bool on_gpu = named_gpu.value_or(has_gpu_input);

  c10::impl::ExcludeDispatchKeyGuard only_this_op(kKey);
  op.redispatchBoxed(keys & kBelow, stack);
  if (converts && !given.empty() && given[0].first->received_cuda() != on_gpu)
    if (const at::Tensor& result = stack->back().toTensor(); result.is_alias_of(held[0].toTensor()))
      stack->back() = result.clone();
  for (const c10::IValue& result : torch::jit::last(*stack, schema.returns().size()))
    for_storages(result, [&](c10::StorageImpl* storage) {
      auto input = std::find_if(given.begin(), given.end(), [&](auto& each) { return each.first == storage; });
      if (input == given.end()) storage->set_received_cuda(on_gpu);
      const bool is_new = input == given.end() ? c10::raw::intrusive_ptr::use_count(storage) == 1
                                               : input->second != storage->data_ptr().get();
      if (is_new && storage->received_cuda()) move_to_gpu_memory(storage, !schema.name().starts_with("aten::empty"));
    });
  drop_stale_regions();
}

void run_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  is_own(op.schema().name()) ? run_own_op(op, keys, stack) : run_torch_op(op, keys, stack);
}

bool is_gpu_call() { return !open_calls.empty() && open_calls.back().on_gpu; }

}  // namespace

EXPORT void calls_enter(bool on_gpu) {
  open_calls.push_back(
      {on_gpu, c10::impl::tls_is_dispatch_key_included(kKey), c10::impl::tls_is_dispatch_key_excluded(kKey), {}});
  c10::impl::tls_set_dispatch_key_included(kKey, true);
  c10::impl::tls_set_dispatch_key_excluded(kKey, false);
}

EXPORT void calls_leave() {
  const Call call = std::move(open_calls.back());
  open_calls.pop_back();
  c10::impl::tls_set_dispatch_key_included(kKey, call.was_included);
  c10::impl::tls_set_dispatch_key_excluded(kKey, call.was_excluded);
  for (const Region& region : call.regions) remove_region(region.start);
}

EXPORT void calls_start(decltype(add_region) add, decltype(remove_region) remove) {
  add_region = add, remove_region = remove;
  torchport_torch::calls() = {calls_enter, calls_leave, is_gpu_call, expose};
  auto* library = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
  library->fallback(torch::CppFunction::makeFromBoxedFunction<run_op>());
}

EXPORT void calls_use_copies(bool value) { uses_copies = value; }

EXPORT void calls_add_op(const char* name) {
  std::lock_guard hold(own_ops_lock);
  own_ops.insert(name);
}

EXPORT bool calls_is_on_gpu(c10::StorageImpl* storage) { return storage->received_cuda(); }
EXPORT void calls_place(c10::StorageImpl* storage, bool on_gpu) { storage->set_received_cuda(on_gpu); }

// For a new copy of a device's storage. If memory is short, it stays where it is.
EXPORT void calls_prepare_copy(c10::StorageImpl* storage) {
  storage->set_received_cuda(true);
  try {
    move_to_gpu_memory(storage, false);
  } catch (const c10::OutOfMemoryError&) {
  }
}
