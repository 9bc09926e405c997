// Metal's one command buffer takes one thread at a time: https://github.com/pytorch/pytorch/issues/197805
#pragma once
#include <c10/core/Stream.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "settings.h"

namespace torch::autograd {
int get_current_graph_task_id();  // its header takes seconds to compile
}

namespace sim {

inline thread_local c10::StreamId current_stream = 0;

// Held while a thread encodes work or waits for it. Only a real overlap aborts, so threads may take turns.
class Encoding {
 public:
  Encoding() {
    // From torch 2.15 on, each side stream has a command buffer of its own.
    if (depth++ || !settings.aborts_on_threads || current_stream) return;
    // A backward pass is one user, although the caller runs its CPU nodes while autograd's thread runs the others.
    const bool in_backward = torch::autograd::get_current_graph_task_id() != -1;
    weight_ = in_backward ? 1 : kProgramThread;
    if (const int64_t others = users.fetch_add(weight_); others >= (in_backward ? kProgramThread : 1)) abort_as_metal();
    if (!in_backward) linger();
  }
  ~Encoding() {
    --depth;
    if (weight_) users -= weight_;
  }

  static void install() {
    pthread_atfork(nullptr, nullptr, [] { users = 0, last_thread = getpid(); });
    last_thread = getpid();
  }

 private:
  static constexpr int64_t kProgramThread = int64_t{1} << 32;
  static constexpr int kKernelsAfterSwitch = 128, kSlowKernelsPerThread = 48, kSlowMicroseconds = 2000;
  static inline std::atomic<int64_t> users = 0;
  static inline std::atomic<pid_t> last_thread = 0;
  static inline thread_local int depth = 0, since_switch = kKernelsAfterSwitch, slow_ever = 0;
  int64_t weight_ = 0;

  // Small kernels would seldom meet. So after another thread's, a thread's first two are slow, and then every eighth.
  static void linger() {
    static thread_local pid_t thread = gettid();
    if (last_thread.load(std::memory_order_relaxed) != thread) last_thread = thread, since_switch = 0;
    if (since_switch == kKernelsAfterSwitch || slow_ever == kSlowKernelsPerThread) return;
    if (const int position = since_switch++; position > 1 && position % 8) return;
    ++slow_ever;
    usleep(kSlowMicroseconds);
  }

  [[noreturn]] static void abort_as_metal() {
    std::fputs(
        "-[AGXG14GFamilyCommandBuffer tryCoalescingPreviousComputeCommandEncoderWithConfig:nextEncoderClass:]:1094: "
        "failed assertion `A command encoder is already encoding to this command buffer'\n"
        "torchport: two threads used the simulated mps at once, which ends the process on a Mac. Guard the device with "
        "one lock, or start the program with `torchport run`. `--no-hazard threads` switches this check off.\n",
        stderr);
    std::abort();
  }
};

}  // namespace sim
