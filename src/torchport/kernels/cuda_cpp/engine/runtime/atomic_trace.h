// Records what each thread's atomic operations returned, and gives them the same again in another thread order.
// Slots from a counter and the rounding of sums are then the same, and any difference that is left has another cause.
#pragma once
#include <torchport_cuda/block.h>

#include <cstring>
#include <unordered_map>
#include <vector>

namespace torchport_cuda {

class AtomicTrace {
 public:
  enum class Mode { record, pass, replay };

  bool has_contest = false;
  bool has_other_operands = false;  // in the replay, as is the next
  bool has_other_counts = false;

  bool is_empty() const { return recorded_ == 0; }
  bool is_full() const { return recorded_ >= kMostSteps / 2; }
  bool is_complete() const { return recorded_ <= kMostSteps; }

  void start(Mode mode) { mode_ = mode, blocks_started_ = 0; }

  void start_block(unsigned threads) {
    first_thread_ = blocks_started_++ * threads;
    if (mode_ == Mode::record) threads_.resize(first_thread_ + threads);
    latest_.clear();
  }

  void finish_replay() {
    for (const History& thread : threads_) has_other_counts |= thread.replayed != thread.steps.size();
  }

  uint64_t apply(const AtomicStep& step, unsigned rank) {
    has_contest |= step.is_contest;
    History& thread = threads_[first_thread_ + rank];
    if (mode_ == Mode::replay && thread.replayed++ < thread.steps.size())
      return replay(step, thread.steps[thread.replayed - 1]);
    uint64_t old = 0;
    memcpy(&old, step.address, step.size);
    memcpy(step.address, &step.result, step.size);
    if (mode_ == Mode::record && ++recorded_ <= kMostSteps)
      thread.steps.push_back({step.operand, old, step.result, recorded_});
    return old;
  }

 private:
  static constexpr size_t kMostSteps = 1 << 21;

  struct Recorded {
    uint64_t operand, old, result, time;
  };
  struct History {
    std::vector<Recorded> steps;
    size_t replayed = 0;
  };

  // Memory keeps the result of the step that came last in the recording. Shared memory has moved since then.
  uint64_t replay(const AtomicStep& step, const Recorded& recorded) {
    has_other_operands |= step.operand != recorded.operand;
    uint64_t& latest = latest_[step.address];
    if (recorded.time > latest) {
      latest = recorded.time;
      memcpy(step.address, &recorded.result, step.size);
    }
    return recorded.old;
  }

  Mode mode_ = Mode::record;
  size_t blocks_started_ = 0, first_thread_ = 0, recorded_ = 0;
  std::vector<History> threads_;
  std::unordered_map<void*, uint64_t> latest_;
};

}  // namespace torchport_cuda
