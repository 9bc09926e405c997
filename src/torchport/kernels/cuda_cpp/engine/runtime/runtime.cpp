// The runtime, of which a process has one: it checks, runs and counts the launches of every extension.
#include <torchport_cuda/casts.h>  // the handlers of the checks that the compiler adds

#include <tuple>

#include "messages.h"
#include "pool.h"
#include "signals.h"

namespace torchport_cuda {
namespace {

// One for each kernel in the source; the instances of a template share it.
struct Statistics {
  uint64_t launches = 0;
  double seconds = 0;
  Verdict verdict = Verdict::same;
};

// One for each compiled kernel and block size.
struct Variant {
  Statistics* statistics = nullptr;
  int checks_left = 5;  // more than one is used only where a check was not possible, or showed nothing
  double seconds_per_block = 1;
};

// What a fork leaves unusable. The child makes new ones.
struct HostThreads {
  explicit HostThreads(const std::atomic<double>& patience) : watchdog(patience) {}
  std::mutex launching;
  Pool pool;
  Watchdog watchdog;
};

struct State {
  std::atomic<int> threads = std::max(1u, std::thread::hardware_concurrency());
  std::atomic<double> patience_seconds = 60;  // with one thread; a loop that is known to wait gets a sixth of it
  std::atomic<uint64_t> launches = 0;
  OrderCheck* check = nullptr;  // the one in progress

  std::mutex regions_mutex;
  Regions regions;

  std::mutex mutex;  // for the rest
  HostThreads* host_threads = nullptr;
  std::map<std::tuple<std::string, std::string, int>, Statistics> statistics;
  std::map<std::pair<void*, uint64_t>, Variant> variants;
};

State& state = *new State;  // never destroyed: other threads may outlive the exit handlers

thread_local std::string last_message;
thread_local const char* last_fault = nullptr;

const char* report(Fault fault, std::string message) {
  last_fault = name_of(fault);
  return (last_message = std::move(message)).c_str();
}

void after_fork_in_child() {
  state.host_threads = nullptr, state.check = nullptr, state.launches = 0;
  for (auto& [kernel, statistics] : state.statistics) statistics.launches = 0, statistics.seconds = 0;
  state.mutex.unlock(), state.regions_mutex.unlock();
}

HostThreads& host_threads() {
  static std::once_flag once;
  std::call_once(once, [] {
    catch_signals();
    pthread_atfork([] { state.regions_mutex.lock(), state.mutex.lock(); },
                   [] { state.mutex.unlock(), state.regions_mutex.unlock(); }, after_fork_in_child);
  });
  std::lock_guard lock(state.mutex);
  if (!state.host_threads) state.host_threads = new HostThreads(state.patience_seconds);
  return *state.host_threads;
}

// It lasts as long as its thread, because extensions keep the address of its shared memory.
Worker& this_worker() {
  thread_local struct Owner {
    std::unique_ptr<Worker> worker{new Worker};
    ~Owner() { host_threads().watchdog.forget(worker.get()); }
  } owner;
  return *owner.worker;
}

Worker& watched_worker() {
  HostThreads& threads = host_threads();
  thread_local HostThreads* watcher = nullptr;
  if (std::exchange(watcher, &threads) != &threads) threads.watchdog.watch(&this_worker());
  return this_worker();
}

Variant& variant_of(const Launch& launch) {
  std::lock_guard lock(state.mutex);
  Variant& variant = state.variants[{(void*)launch.run_threads, count_of(launch.block)}];
  if (!variant.statistics) variant.statistics = &state.statistics[{launch.name, launch.site.file, launch.site.line}];
  return variant;
}

Verdict check_order(const Launch& launch) {
  std::lock_guard lock(state.regions_mutex);  // so that none is freed meanwhile
  OrderCheck check(watched_worker, launch);
  state.check = &check, *launch.atomics = Atomics::traced;
  Verdict verdict = Verdict::too_large;
  try {
    verdict = check.run(state.regions);
  } catch (const std::exception&) {  // no memory for the copies, or for a thread
  }
  state.check = nullptr, *launch.atomics = Atomics::locked;
  return verdict;
}

bool is_race_allowed(const std::string& kernel) {
  const char* given = getenv("TORCHPORT_ALLOW_RACES");
  std::string names = given ? given : "";
  std::replace(names.begin(), names.end(), ',', ' ');
  return (' ' + names + ' ').find(' ' + kernel + ' ') != std::string::npos;
}

bool may_run(const Launch& launch, Variant& variant) {
  if (!variant.checks_left) return true;
  const Verdict verdict = check_order(launch);
  std::lock_guard lock(state.mutex);
  if (verdict == Verdict::race && !is_race_allowed(launch.name)) return false;
  if (verdict == Verdict::fails) return true;  // the launch itself will say why
  const bool may_work_later =
      verdict == Verdict::wrote_nothing || verdict == Verdict::unknown_memory || verdict == Verdict::too_large;
  variant.checks_left = may_work_later ? variant.checks_left - 1 : 0;
  if (weight_of(verdict) >= weight_of(variant.statistics->verdict)) variant.statistics->verdict = verdict;
  return true;
}

// Blocks start in ascending order, as on a GPU, so a block may wait for an earlier one.
std::optional<Failure> run_grid(HostThreads& host, const Launch& launch, uint64_t threads) {
  const uint64_t total = count_of(launch.grid), step = total / (threads * 16) + 1;
  std::atomic<uint64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::optional<Failure> first_failure;
  const auto work = [&] {
    Worker& worker = watched_worker();
    const auto failure = worker.run_blocks(launch, {false, false, state.patience_seconds / 6}, [&] {
      for (uint64_t first; !has_failed && (first = next.fetch_add(step)) < total;)
        worker.run(first, std::min(total, first + step));
    });
    if (failure && !has_failed.exchange(true)) first_failure = failure;
  };
  *launch.atomics = threads == 1 ? Atomics::plain : Atomics::locked;
  if (threads == 1) work();
  else host.pool.share(threads - 1, work);
  *launch.atomics = Atomics::locked;
  return first_failure;
}

const char* run_launch(const Launch& launch) {
  constexpr double kWorthSharingSeconds = 100e-6;
  HostThreads& host = host_threads();
  std::lock_guard one_at_a_time(host.launching);
  Variant& variant = variant_of(launch);
  if (!may_run(launch, variant)) return report(Fault::race, describe_race(launch));

  const uint64_t blocks = count_of(launch.grid);
  const uint64_t threads =
      blocks * variant.seconds_per_block < kWorthSharingSeconds ? 1 : std::min<uint64_t>(state.threads, blocks);
  const auto start = Clock::now();
  const auto failure = run_grid(host, launch, threads);
  const double seconds = seconds_since(start);
  variant.seconds_per_block = seconds * threads / blocks;

  std::lock_guard lock(state.mutex);
  variant.statistics->launches++, variant.statistics->seconds += seconds, state.launches++;
  return failure ? report(failure->fault, describe(launch, *failure)) : nullptr;
}

const char* fail_here(Fault fault, const char* what, Site site) {
  if (busy_worker) leave_kernel(fault, what, site);
  return report(fault, describe(nullptr, fault, what, site));
}

}  // namespace

// The entry points for Python; see running.py.

TORCHPORT_CUDA_EXPORTED void torchport_cuda_add_region(const void* start, size_t bytes) {
  std::lock_guard lock(state.regions_mutex);
  state.regions.emplace((char*)start, bytes);
}

TORCHPORT_CUDA_EXPORTED void torchport_cuda_remove_region(const void* start) {
  std::lock_guard lock(state.regions_mutex);
  const auto [first, end] = state.regions.equal_range((char*)start);
  if (first != end) state.regions.erase(std::prev(end));
}

TORCHPORT_CUDA_EXPORTED void torchport_cuda_set_threads(int count) { state.threads = std::max(1, count); }
TORCHPORT_CUDA_EXPORTED void torchport_cuda_set_patience(double seconds) { state.patience_seconds = seconds; }
TORCHPORT_CUDA_EXPORTED uint64_t torchport_cuda_launches() { return state.launches; }
TORCHPORT_CUDA_EXPORTED const char* torchport_cuda_take_fault() { return std::exchange(last_fault, nullptr); }
TORCHPORT_CUDA_EXPORTED const char* torchport_cuda_last_message() { return last_message.c_str(); }

// A line for each kernel, with tabs between its fields.
TORCHPORT_CUDA_EXPORTED const char* torchport_cuda_statistics() {
  thread_local std::string table;
  std::lock_guard lock(state.mutex);
  table.clear();
  for (const auto& [kernel, statistics] : state.statistics) {
    if (!statistics.launches) continue;
    const auto& [name, file, line] = kernel;
    const auto nanoseconds = uint64_t(statistics.seconds * 1e9);
    table += name + '\t' + std::to_string(line) + '\t' + std::to_string(statistics.launches) + '\t' +
             std::to_string(nanoseconds) + '\t' + remark_on(statistics.verdict) + '\t' + file + '\n';
  }
  return table.c_str();
}

TORCHPORT_CUDA_EXPORTED const Engine TORCHPORT_CUDA_ENGINE = {
    run_launch,
    fail_here,
    [](const AtomicStep& step) {
      if (!busy_worker) refuse("an atomic operation in host code while a kernel is being checked", {});
      return state.check->trace.apply(step, busy_worker->running->rank);
    },
    []() -> void* { return this_worker().dynamic_shared; },
    torchport_cuda_add_region,
    torchport_cuda_remove_region,
};

}  // namespace torchport_cuda
