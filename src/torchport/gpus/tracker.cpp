// For the CPU target: each op's results get the location of its inputs, and a draw on the GPU uses the GPU's stream.
//
// It observes ops as the profiler does, so tensors and dispatch stay exactly the CPU's. A storage's location is kept
// as the identity of its allocator, which needs no table and ends with the storage.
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
#include <unordered_set>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr int kUnknown = -2, kHost = -1, kMaxGpus = 128;

struct Mark final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override { return c10::GetCPUAllocator()->allocate(bytes); }
  c10::DeleterFnPtr raw_deleter() const override { return c10::GetCPUAllocator()->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

// Nothing here is ever destroyed, because tensors are still freed while the process exits.
Mark* const marks = new Mark[kMaxGpus + 1];  // the host's, then each GPU's
auto* const random_ops = new std::unordered_set<std::string_view>;
auto* const gpu_generator = new at::Generator;
auto* drawing = new std::recursive_mutex;  // the default generator is one for the process
at::CallbackHandle observer = 0;

thread_local int enclosing = kUnknown;  // the location of the op that calls this one
thread_local bool is_drawing = false;

c10::StorageImpl* storage_of(c10::TensorImpl* tensor) {
  if (auto* storage = tensor->unsafe_storage().unsafeGetStorageImpl()) return storage;
  if (auto* coo = dynamic_cast<at::SparseTensorImpl*>(tensor)) return storage_of(coo->values().unsafeGetTensorImpl());
  if (auto* csr = dynamic_cast<at::SparseCsrTensorImpl*>(tensor)) return storage_of(csr->values().unsafeGetTensorImpl());
  return nullptr;
}

int location_of(c10::StorageImpl* storage) {
  if (!storage) return kUnknown;
  auto offset = reinterpret_cast<uintptr_t>(storage->allocator()) - reinterpret_cast<uintptr_t>(marks);
  return offset <= kMaxGpus * sizeof(Mark) ? static_cast<int>(offset / sizeof(Mark)) + kHost : kUnknown;
}

void mark(c10::StorageImpl* storage, int location) {
  if (!storage || storage->device_type() != c10::kCPU || location < kHost || location >= kMaxGpus) return;
  auto* allocator = storage->allocator();
  bool is_plain = !allocator || allocator == c10::GetCPUAllocator() || allocator == c10::GetDefaultCPUAllocator();
  if (is_plain || location_of(storage) != kUnknown)
    storage->set_allocator(&marks[location - kHost]);
}

template <typename Visit>
void for_tensors(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const auto& value : values) {
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor().unsafeGetTensorImpl());
    if (value.isList() && !value.isIntList()) for_tensors(value.toListRef(), visit);
  }
}

// A GPU op may take host scalars and indices. A number arrives as a scalar of unknown location.
int location_of(c10::ArrayRef<c10::IValue> inputs) {
  int found = kUnknown;
  bool has_unknown = false;
  for_tensors(inputs, [&](c10::TensorImpl* tensor) {
    int location = location_of(storage_of(tensor));
    found = std::max(found, location);
    has_unknown |= location == kUnknown && !tensor->is_wrapped_number();
  });
  return found == kUnknown || (found == kHost && has_unknown) ? enclosing : found;
}

void swap_streams() {
  auto host_generator = at::detail::getDefaultCPUGenerator();
  auto *host = host_generator.get<at::CPUGeneratorImpl>(), *gpu = gpu_generator->get<at::CPUGeneratorImpl>();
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

struct Call final : at::ObserverContext {
  int location = kUnknown, outer = kUnknown;
  bool is_aten = false, draws = false, has_swapped = false;
};

std::unique_ptr<at::ObserverContext> before(const at::RecordFunction& op) {
  auto call = std::make_unique<Call>();
  auto given = op.inputs();
  c10::ArrayRef<c10::IValue> inputs(given.data(), given.size());
  std::string_view name = op.name();
  // Python's data arrives through lift_fresh. A factory that was asked for the GPU marks its result afterwards.
  call->location = name == "aten::lift_fresh" ? kHost : location_of(inputs);
  // Other records may enclose the program's own code, which names its devices itself.
  if (!(call->is_aten = name.starts_with("aten::"))) return call;
  call->outer = std::exchange(enclosing, call->location);
  if (!is_drawing && random_ops->count(name)) {
    drawing->lock();
    is_drawing = call->draws = true;
    bool has_generator = std::any_of(inputs.begin(), inputs.end(), [](auto& each) { return each.isGenerator(); });
    if ((call->has_swapped = call->location > kHost && !has_generator)) swap_streams();
  }
  return call;
}

void after(const at::RecordFunction& op, at::ObserverContext* context) {
  auto* call = static_cast<Call*>(context);
  if (!call) return;
  if (call->has_swapped) swap_streams();
  if (call->draws) {
    is_drawing = false;
    drawing->unlock();
  }
  if (call->is_aten) enclosing = call->outer;
  if (call->location == kUnknown) return;
  for_tensors(op.outputs(), [&](c10::TensorImpl* tensor) {
    if (auto* storage = storage_of(tensor); location_of(storage) == kUnknown) mark(storage, call->location);
  });
}

void find_random_ops() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    if (op && name.name.starts_with("aten::") && op->schema().argumentIndexWithName("generator"))
      random_ops->insert(strdup(name.name.c_str()));
  }
}

}  // namespace

EXPORT void tracker_start(c10::GeneratorImpl* generator) {
  if (random_ops->empty()) {
    find_random_ops();
    pthread_atfork(nullptr, nullptr, [] { drawing = new std::recursive_mutex; });
  }
  *gpu_generator = at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator));
  observer = at::addGlobalCallback(
      at::RecordFunctionCallback(before, after).needsInputs(true).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
}

EXPORT void tracker_stop() { at::removeCallback(observer); }
EXPORT int tracker_enclose(int location) { return std::exchange(enclosing, location); }
EXPORT int tracker_tensor_location(c10::TensorImpl* tensor) { return location_of(storage_of(tensor)); }
EXPORT int tracker_storage_location(c10::StorageImpl* storage) { return location_of(storage); }
EXPORT void tracker_mark_tensor(c10::TensorImpl* tensor, int location) { mark(storage_of(tensor), location); }
EXPORT void tracker_mark_storage(c10::StorageImpl* storage, int location) { mark(storage, location); }
