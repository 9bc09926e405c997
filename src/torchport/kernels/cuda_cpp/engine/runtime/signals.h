// Turns a crash in a kernel, or a thread that never ends, into a failure of that launch.
#pragma once
#include <map>

#include "worker.h"

namespace torchport_cuda {

constexpr int kStopSignal = SIGILL;  // from the watchdog; one that is handled here anyway
inline struct sigaction earlier_actions[NSIG];
inline std::atomic<int> stops_under_way;

inline const char* describe_signal(int number, const Worker& worker, const void* address) {
  if (number == SIGFPE) return "divided an integer by zero. Check the sizes that it is given";
  if (number == SIGABRT) return "aborted, after the message above. Check its arguments";
  if (number == SIGILL || number == SIGTRAP)
    return "reached a trap, or the end of a function that must return a value. Correct the kernel";
  if (worker.stacks.is_guard(address))
    return "overflowed a thread's stack of 512 KB. Use smaller local arrays, or less recursion";
  return "made an illegal memory access. A GPU can let a small overrun pass unnoticed. Check the kernel's indices, and "
         "the shapes, dtypes and devices of its arguments";
}

inline void on_signal(int number, siginfo_t* info, void* context) {
  Worker* worker = busy_worker;
  if (number == kStopSignal && stops_under_way > 0) {
    stops_under_way--;
    if (!worker || !worker->is_stuck.exchange(false)) return;
    worker->leave(Fault::spin,
                  "has a thread that neither ends nor reaches a barrier. It may be waiting for another thread, which "
                  "on a CPU runs only once this one waits. Call __nanosleep() in the loop",
                  {});
  }
  if (worker) worker->leave(Fault::crash, describe_signal(number, *worker, info->si_addr), {});

  const struct sigaction& earlier = earlier_actions[number];
  if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
    sigaction(number, &earlier, nullptr);
    raise(number);
  } else if (earlier.sa_flags & SA_SIGINFO) {
    earlier.sa_sigaction(number, info, context);
  } else {
    earlier.sa_handler(number);
  }
}

inline void catch_signals() {
  struct sigaction action{};
  action.sa_sigaction = on_signal, action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT})
    sigaction(number, &action, &earlier_actions[number]);
}

// Stops a worker that stays in one CUDA thread. It counts ticks rather than time, so a suspended process is not hit.
class Watchdog {
 public:
  explicit Watchdog(const std::atomic<double>& patience_seconds) {
    std::thread([this, &patience_seconds] {
      for (;;) {
        std::this_thread::sleep_for(std::chrono::duration<double>(std::min(1.0, patience_seconds / 10)));
        look(std::max(10.0, patience_seconds.load()));
      }
    }).detach();
  }

  void watch(Worker* worker) {
    std::lock_guard lock(mutex_);
    sightings_[worker] = {};
  }

  void forget(Worker* worker) {
    std::lock_guard lock(mutex_);
    sightings_.erase(worker);
  }

 private:
  struct Sighting {
    unsigned blocks, batches;
    const Thread* running;
    int ticks_in_block, ticks_in_thread;
  };

  void look(int most_ticks) {
    std::lock_guard lock(mutex_);
    for (auto& [worker, last] : sightings_) {
      const char* kernel = worker->busy_with;
      Sighting now{worker->blocks_started, worker->batches, __atomic_load_n(&worker->running, __ATOMIC_RELAXED), 0, 0};
      if (kernel && now.blocks == last.blocks) {
        now.ticks_in_block = last.ticks_in_block + 1;
        if (now.batches == last.batches && now.running == last.running) now.ticks_in_thread = last.ticks_in_thread + 1;
      }
      last = now;
      if (now.ticks_in_thread == most_ticks) {
        worker->is_stuck = true, stops_under_way++;
        pthread_kill(worker->thread, kStopSignal);
      } else if (now.ticks_in_block == 2 * most_ticks) {  // its threads take turns, so it may just be slow
        fprintf(stderr, "torchport: the CUDA kernel %s is taking long over one block. It may be in an endless loop.\n",
                kernel);
      }
    }
  }

  std::mutex mutex_;
  std::map<Worker*, Sighting> sightings_;
};

}  // namespace torchport_cuda
