// A host thread that runs blocks, and how it gets out of a kernel that fails, crashes or never ends.
#pragma once
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include <memory>
#include <mutex>
#include <optional>

#include <thread>

#include "scheduler.h"

namespace torchport_cuda {

// Plain data, because a signal handler fills it in.
struct Failure {
  Fault fault;
  char what[400];
  Site site;
  Index block, thread;
};

struct RunOptions {
  bool is_trial = false, reversed = false;
  double spin_seconds = 0;
};

class Worker;
inline constinit thread_local Worker* busy_worker = nullptr;  // set while this thread is in a kernel

class Worker : public Scheduler {
 public:
  alignas(1024) char dynamic_shared[kMostSharedBytes] = {};
  const pthread_t thread = pthread_self();
  // For the watchdog.
  std::atomic<const char*> busy_with = nullptr;  // the kernel's name
  std::atomic<unsigned> blocks_started = 0;
  std::atomic<bool> is_stuck = false;

  Worker() {  // a handler for a full stack needs another
    stack_t present, own{};
    own.ss_sp = signal_stack_, own.ss_size = sizeof signal_stack_;
    if (sigaltstack(nullptr, &present) == 0 && present.ss_flags & SS_DISABLE) sigaltstack(&own, nullptr);
  }

  ~Worker() {
    stack_t present;
    if (sigaltstack(nullptr, &present) != 0 || present.ss_sp != signal_stack_) return;
    present.ss_flags = SS_DISABLE;
    sigaltstack(&present, nullptr);
  }

  // Calls `work`, which calls `run` for each block that it wants.
  template <class Work>
  std::optional<Failure> run_blocks(const Launch& request, RunOptions options, Work work) {
    builtins_ = request.builtins();
    *builtins_.block_size = request.block, *builtins_.grid_size = request.grid, *builtins_.block = this;
    thread_index = builtins_.thread_index, is_trial = options.is_trial;
    has_failed_ = false;
    if (sigsetjmp(way_out_, 1) == 0) {
      busy_worker = this, busy_with = request.name;
      prepare(request, fiber_main, options.reversed, options.spin_seconds);
      work();
    }
    busy_worker = nullptr, busy_with = nullptr, *builtins_.block = nullptr;
    return has_failed_ ? std::optional(failure_) : std::nullopt;
  }

  void run(uint64_t first, uint64_t end) {
    const Index grid = launch->grid;
    index = {unsigned(first % grid.x), unsigned(first / grid.x % grid.y), unsigned(first / grid.x / grid.y)};
    for (; first < end; first++) {
      *builtins_.block_index = index;
      blocks_started.store(blocks_started.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      run_block();
      if (++index.x < grid.x) continue;
      index.x = 0;
      if (++index.y == grid.y) index.y = 0, index.z++;
    }
  }

  [[noreturn]] void leave(Fault fault, const char* what, Site site) {
    failure_ = {fault, {}, site, index, *thread_index};
    strncpy(failure_.what, what, sizeof failure_.what - 1);
    has_failed_ = true;
    siglongjmp(way_out_, 1);
  }

 private:
  static void fiber_main(Context*, Context* own) {
    Worker& worker = *busy_worker;
    worker.running = reinterpret_cast<Thread*>(own);
    try {
      worker.launch->run_threads();
    } catch (const std::exception& error) {
      snprintf(worker.thrown_, sizeof worker.thrown_, "threw an exception: %s", error.what());
    } catch (...) {
      snprintf(worker.thrown_, sizeof worker.thrown_, "threw an exception");
    }
    worker.leave(Fault::crash, worker.thrown_, {});
  }

  Builtins builtins_;
  sigjmp_buf way_out_;
  Failure failure_;
  bool has_failed_;
  char thrown_[sizeof(Failure::what)];
  char signal_stack_[128 << 10];
};

inline void leave_kernel(Fault fault, const char* what, Site site) { busy_worker->leave(fault, what, site); }

}  // namespace torchport_cuda
