// Each op's results get the location of its inputs, and a draw on a GPU uses that GPU's stream.
//
// It observes ops as the profiler does, so tensors and dispatch stay exactly the device's. On the CPU a storage's
// location is kept as the identity of its allocator, which needs no table and ends with the storage. Another device's
// allocator is left alone: there the tracker runs only once a process uses a second GPU, and keeps a table.
#define AT_PER_OPERATOR_HEADERS  // autograd's headers would declare every op
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <pthread.h>

#include <cstring>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "gradients.h"
#include "meter.h"
#include "mixing.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr int kUnknown = -2, kHost = -1, kMaxGpus = 128;
constexpr int kInScript = -3;  // only as `enclosing`: the caller is TorchScript's interpreter
constexpr int kBeforeNode = -4;  // in a backward function's pre-hook, whose gradients are not seen here

struct Mark final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override;
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

struct Entry {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps the address from being reused, but not the memory
  int location;
};

struct Table {
  std::mutex mutex;
  std::unordered_map<c10::StorageImpl*, Entry> entries;
  size_t sweep_at = 1024;

  // A storage that is new to the table gets `location`, and so does any other if `overwrite` is set.
  int visit(c10::StorageImpl* storage, int location, bool overwrite) {
    std::vector<Entry> dead;  // destroyed after the lock is released, because that may take Python's
    std::lock_guard lock(mutex);
    if (auto found = entries.find(storage); found != entries.end())
      return overwrite ? found->second.location = location : found->second.location;
    if (entries.size() >= sweep_at) {
      for (auto each = entries.begin(); each != entries.end();) {
        const bool has_ended = each->second.storage.expired();
        if (has_ended) dead.push_back(std::move(each->second));
        each = has_ended ? entries.erase(each) : std::next(each);
      }
      sweep_at = 2 * entries.size() + 1024;
    }
    auto owned = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage);
    entries.emplace(storage, Entry{c10::weak_intrusive_ptr<c10::StorageImpl>(owned), location});
    return location;
  }
};

// Nothing here is ever destroyed, because tensors are still freed while the process exits.
Mark* const marks = new Mark[kMaxGpus + 1];  // the host's, then each GPU's
auto* const random_ops = new std::unordered_set<std::string_view>;
auto* const gpu_generators = new at::Generator[kMaxGpus];
auto* const table = new Table;
auto* drawing = new std::recursive_mutex;  // the default generator is one for the process
at::CallbackHandle observer = 0;
c10::DeviceType device = c10::kCPU;
int home = 0;  // the GPU that the process used first; off the CPU, it draws from the device's default generator

using NodeId = std::pair<const void*, uint64_t>;  // an address alone may be used again

NodeId current_node() {
  const auto node = torch::autograd::get_current_node();
  return node ? NodeId(node.get(), node->sequence_nr()) : NodeId();
}

thread_local int enclosing = kUnknown;  // the location of the op that calls this one
thread_local int depth = 0;  // how many ops enclose this one
thread_local int node_location = kUnknown;  // that of the gradients which the running backward function was given
thread_local int last_node_location = kUnknown;  // the same, but it also holds for the hooks that follow
thread_local NodeId running_node, last_node;  // the functions that those two are of
thread_local bool is_drawing = false;

c10::DataPtr Mark::allocate(size_t bytes) {  // for a storage that is resized
  auto data = c10::GetCPUAllocator()->allocate(bytes);
  if (this != marks) meter::count(data, bytes);
  return data;
}

c10::StorageImpl* storage_of(c10::TensorImpl* tensor) {
  if (auto* storage = tensor->unsafe_storage().unsafeGetStorageImpl()) return storage;
  if (auto* coo = dynamic_cast<at::SparseTensorImpl*>(tensor)) return storage_of(coo->values().unsafeGetTensorImpl());
  if (auto* csr = dynamic_cast<at::SparseCsrTensorImpl*>(tensor)) return storage_of(csr->values().unsafeGetTensorImpl());
  return nullptr;
}

int location_of(c10::StorageImpl* storage, bool is_result = false) {
  if (!storage) return kUnknown;
  if (device != c10::kCPU) {
    // An input that the table lacks is a kernel's own, or is from before the second GPU.
    const int if_new = is_result ? kUnknown : depth ? enclosing : home;
    return storage->device_type() == device ? table->visit(storage, if_new, false) : kUnknown;
  }
  auto offset = reinterpret_cast<uintptr_t>(storage->allocator()) - reinterpret_cast<uintptr_t>(marks);
  return offset <= kMaxGpus * sizeof(Mark) ? static_cast<int>(offset / sizeof(Mark)) + kHost : kUnknown;
}

void mark(c10::StorageImpl* storage, int location) {
  if (!storage || storage->device_type() != device || location >= kMaxGpus) return;
  if (device != c10::kCPU && location != kHost) table->visit(storage, location, true);
  if (device != c10::kCPU || location < kHost) return;
  auto* allocator = storage->allocator();
  bool is_plain = !allocator || allocator == c10::GetCPUAllocator() || allocator == c10::GetDefaultCPUAllocator();
  if (!is_plain && location_of(storage) == kUnknown) return;
  storage->set_allocator(&marks[location - kHost]);
  meter::count(storage->_mutable_data_ptr_no_checks(), location == kHost ? 0 : storage->sym_nbytes().maybe_as_int().value_or(0));
}

template <typename Visit>
void for_tensors(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const auto& value : values) {
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor().unsafeGetTensorImpl());
    if (value.isList() && !value.isIntList()) for_tensors(value.toListRef(), visit);
  }
}

// A GPU op may take host scalars and indices. A number arrives as a scalar of unknown location.
int location_of(c10::ArrayRef<c10::IValue> inputs, bool* has_host_array = nullptr) {
  int found = kUnknown;
  bool has_unknown = false;
  for_tensors(inputs, [&](c10::TensorImpl* tensor) {
    int location = location_of(storage_of(tensor));
    found = std::max(found, location);
    if (location == kHost && has_host_array && tensor->dim()) *has_host_array = true;
    has_unknown |= location == kUnknown && !tensor->is_wrapped_number();
  });
  return found == kUnknown || (found == kHost && has_unknown) ? enclosing : found;
}

// A factory without a device is the host's. script_graphs.py turns the GPU into "cpu:0". A trace has "cpu" for both.
int location_in_script(c10::ArrayRef<c10::IValue> inputs) {
  bool has_tensor = false;
  for_tensors(inputs, [&](c10::TensorImpl*) { has_tensor = true; });
  if (has_tensor) return kUnknown;
  auto named = std::find_if(inputs.begin(), inputs.end(), [](auto& each) { return each.isDevice(); });
  if (named == inputs.end()) return kHost;
  return named->toDevice().has_index() ? home : kUnknown;
}

void swap_device_streams(at::Generator& first, at::Generator& second) {
  std::scoped_lock both(first.mutex(), second.mutex());
  auto *one = first.unsafeGetGeneratorImpl(), *other = second.unsafeGetGeneratorImpl();
  auto state = one->get_state();
  one->set_state(*other->get_state());
  other->set_state(*state);
}

// Exchanges the states of a GPU's generator and of the default one, which is the one that kernels draw from.
void swap_streams(int location) {
  auto& generator = gpu_generators[gpu_generators[location].defined() ? location : home];
  if (device != c10::kCPU) {
    if (generator != gpu_generators[home]) swap_device_streams(gpu_generators[home], generator);
    return;
  }
  auto host_generator = at::detail::getDefaultCPUGenerator();
  auto *host = host_generator.get<at::CPUGeneratorImpl>(), *gpu = generator.get<at::CPUGeneratorImpl>();
  std::scoped_lock both(host->mutex_, gpu->mutex_);
  auto engine = host->engine();
  auto next_float = host->next_float_normal_sample();
  auto next_double = host->next_double_normal_sample();
  host->set_engine(gpu->engine());
  host->set_next_float_normal_sample(gpu->next_float_normal_sample());
  host->set_next_double_normal_sample(gpu->next_double_normal_sample());
  gpu->set_engine(engine);
  gpu->set_next_float_normal_sample(next_float);
  gpu->set_next_double_normal_sample(next_double);
}

at::Tensor held(c10::TensorImpl* tensor) {
  return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor));
}

at::Tensor moved(const at::Tensor& gradient, int location) {
  if (location_of(storage_of(gradient.unsafeGetTensorImpl())) == location) return gradient;
  auto copy = gradient.clone();
  mark(storage_of(copy.unsafeGetTensorImpl()), location);
  return copy;
}

struct Call final : at::ObserverContext {
  std::vector<std::pair<at::Tensor, int>> from_elsewhere;  // inputs that need a gradient, and their locations
  int location = kUnknown, outer = kUnknown;
  NodeId outer_node;
  bool is_aten = false, is_node = false, is_scripted = false, draws = false, has_swapped = false;
};

// An op that TorchScript calls reports the interpreter's whole stack. Its own values are on top.
c10::ArrayRef<c10::IValue> top_of(c10::ArrayRef<c10::IValue> stack, size_t count) {
  return stack.slice(stack.size() - std::min(count, stack.size()));
}

std::unique_ptr<at::ObserverContext> before(const at::RecordFunction& op) {
  auto call = std::make_unique<Call>();
  auto given = op.inputs();
  auto inputs = top_of(c10::ArrayRef<c10::IValue>(given.data(), given.size()), op.num_inputs());
  if ((call->is_node = op.scope() == at::RecordScope::BACKWARD_FUNCTION)) {
    last_node_location = call->location = std::max(location_of(inputs), kUnknown);
    call->outer = std::exchange(node_location, call->location);
    call->outer_node = std::exchange(running_node, current_node());
    return call;
  }
  std::string_view name = op.name();
  bool has_host_array = false;
  // Python's data arrives through lift_fresh. A factory that was asked for the GPU marks its result afterwards.
  call->location = device == c10::kCPU && name == "aten::lift_fresh" ? kHost : location_of(inputs, &has_host_array);
  if (device != c10::kCPU && call->location == kUnknown) call->location = node_location;
  call->is_aten = name.starts_with("aten::");
  // Only there: in an extension's CPU kernel, a factory without a device may stand for one on the GPU.
  if (call->location == kInScript) call->location = call->is_aten ? location_in_script(inputs) : kUnknown;
  if ((call->is_scripted = !call->is_aten && enclosing == kInScript)) enclosing = kUnknown;
  // Other records may enclose the program's own code, which names its devices itself.
  if (!call->is_aten) return call;
  // Under an assumed location, as in a compiled graph, moves may have been dropped.
  if (has_host_array && call->location > kHost && !depth && enclosing < kHost) mixing::notice(op.name());
  call->outer = std::exchange(enclosing, call->location);
  ++depth;
  if (device == c10::kCPU && call->location > kHost && c10::GradMode::is_enabled()) {
    const int target = name == "aten::copy_" ? location_of(inputs.slice(0, 1)) : call->location;
    for_tensors(inputs, [&](c10::TensorImpl* tensor) {
      const int location = location_of(storage_of(tensor));
      if (location != target && location != kUnknown && tensor->requires_grad())
        call->from_elsewhere.emplace_back(held(tensor), location);
    });
  }
  if (!is_drawing && random_ops->count(name)) {
    drawing->lock();
    call->draws = true;
    is_drawing = call->location != kUnknown;  // otherwise, as for a wrapper subclass, the ops inside decide
    bool has_generator = std::any_of(inputs.begin(), inputs.end(), [](auto& each) { return each.isGenerator(); });
    if ((call->has_swapped = call->location > kHost && !has_generator)) swap_streams(call->location);
  }
  return call;
}

void after(const at::RecordFunction& op, at::ObserverContext* context) {
  auto* call = static_cast<Call*>(context);
  if (!call) return;
  if (call->is_node) {
    node_location = call->outer;
    last_node_location = call->location;
    last_node = std::exchange(running_node, call->outer_node);
    return;
  }
  if (call->has_swapped) swap_streams(call->location);
  if (call->draws) {
    is_drawing = false;
    drawing->unlock();
  }
  if (call->is_aten) enclosing = call->outer, --depth;
  if (call->is_scripted) enclosing = kInScript;
  if (call->location == kUnknown && device == c10::kCPU) return;
  for_tensors(top_of(op.outputs(), op.num_outputs()), [&](c10::TensorImpl* tensor) {
    if (auto* storage = storage_of(tensor); location_of(storage, true) == kUnknown) mark(storage, call->location);
    for (const auto& [input, location] : call->from_elsewhere) gradients::return_to(input, location, held(tensor), moved);
  });
}

void find_random_ops() {
  random_ops->clear();
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    // A device's fused kernels draw without calling an op that takes a generator.
    if (op->schema().argumentIndexWithName("generator") ||
        (device != c10::kCPU && op->hasTag(at::Tag::nondeterministic_seeded)))
      random_ops->insert(strdup(name.name.c_str()));
  }
}

}  // namespace

// `generators` has one for each of the `count` GPUs. They are on the device whose tensors are to be followed.
EXPORT void tracker_start(c10::GeneratorImpl** generators, int count, int first_used) {
  if (random_ops->empty())
    pthread_atfork([] { table->mutex.lock(); }, [] { table->mutex.unlock(); }, [] {
      table->mutex.unlock();
      drawing = new std::recursive_mutex;
    });
  const auto earlier = std::exchange(device, generators[0]->device().type());
  if (random_ops->empty() || earlier != device) find_random_ops();
  home = first_used;
  for (int index = 0; index < kMaxGpus; ++index)
    gpu_generators[index] =
        index < count ? at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generators[index])) : at::Generator();
  std::unordered_set scopes{at::RecordScope::FUNCTION};
  if (count > 1) scopes.insert(at::RecordScope::BACKWARD_FUNCTION);
  observer =
      at::addGlobalCallback(at::RecordFunctionCallback(before, after).needsInputs(true).needsOutputs(true).scopes(scopes));
}

EXPORT void tracker_stop() {
  at::removeCallback(observer);
  mixing::report = nullptr;
  decltype(table->entries) forgotten;
  std::lock_guard lock(table->mutex);
  forgotten.swap(table->entries);
}

EXPORT void tracker_report_mixing(mixing::Report report) { mixing::report = report; }
EXPORT void tracker_hold_draws(int hold) { hold ? drawing->lock() : drawing->unlock(); }
EXPORT int tracker_enclosing() { return enclosing; }
EXPORT int tracker_node_location() {
  const auto node = current_node();
  if (!node.first || node == last_node) return last_node_location;
  return node == running_node ? node_location : kBeforeNode;
}
EXPORT void tracker_memory(int64_t* now_and_peak, int resets_peak) { meter::read(now_and_peak, resets_peak); }
EXPORT int tracker_enclose(int location) { return std::exchange(enclosing, location); }
EXPORT int tracker_tensor_location(c10::TensorImpl* tensor) { return location_of(storage_of(tensor)); }
EXPORT int tracker_storage_location(c10::StorageImpl* storage) { return location_of(storage); }
EXPORT void tracker_mark_tensor(c10::TensorImpl* tensor, int location) { mark(storage_of(tensor), location); }
EXPORT void tracker_mark_storage(c10::StorageImpl* storage, int location) { mark(storage, location); }
