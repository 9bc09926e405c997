// Finds races that a GPU hides: runs some of a launch's blocks with their threads in both orders, and undoes each run.
// Without a race or atomics, the results are the same to the last bit.
#pragma once
#include <future>

#include "atomic_trace.h"
#include "memory.h"
#include "worker.h"

namespace torchport_cuda {

enum class Verdict {
  same,
  wrote_nothing,
  race,
  unknown_memory,
  too_large,
  decided_by_atomics,
  waits,
  reads_the_clock,
  fails
};

inline uint64_t count_of(Index size) { return uint64_t(size.x) * size.y * size.z; }

class OrderCheck {
 public:
  AtomicTrace trace;

  OrderCheck(Worker& (*own_worker)(), const Launch& launch) : own_worker_(own_worker), launch_(launch) {}

  Verdict run(const Regions& regions) {
    const auto memory = reachable_memory(launch_, regions);
    if (!memory) return Verdict::unknown_memory;
    size_t bytes = 0;
    for (Span span : *memory) bytes += span.size();
    if (bytes > kMostBytes) return Verdict::too_large;
    const Snapshot snapshot(*memory);
    choose_blocks();

    const Outcome forward = trial(snapshot, AtomicTrace::Mode::record);
    if (forward.fault) return forward.fault == Fault::spin ? Verdict::waits : Verdict::fails;
    if (forward.read_the_clock) return Verdict::reads_the_clock;
    const Outcome backward = trial(snapshot, AtomicTrace::Mode::pass);
    if (backward == forward) return forward.changes.empty() ? Verdict::wrote_nothing : Verdict::same;
    if (backward.fault == Fault::spin) return Verdict::waits;
    if (trace.is_empty()) return Verdict::race;
    if (!trace.is_complete()) return Verdict::too_large;

    const Outcome replayed = trial(snapshot, AtomicTrace::Mode::replay);
    trace.finish_replay();
    if (replayed == forward && !trace.has_other_operands && !trace.has_other_counts) return Verdict::same;
    // Locks, and plain reads of what atomics write, are sound and cannot be replayed.
    return trace.has_contest || trace.has_other_counts ? Verdict::decided_by_atomics : Verdict::race;
  }

 private:
  static constexpr size_t kMostBytes = size_t(1) << 30;
  static constexpr uint64_t kMostTrialThreads = 1 << 17;
  static constexpr double kTrialSeconds = 0.5, kSpinSeconds = 0.2;

  struct Outcome {
    std::optional<Fault> fault;
    bool read_the_clock = false;
    Snapshot::Changes changes;
    bool operator==(const Outcome&) const = default;
  };

  // Spread over the grid, with both of its ends.
  void choose_blocks() {
    const uint64_t total = count_of(launch_.grid), count = std::min(total, kMostTrialThreads / count_of(launch_.block));
    for (uint64_t i = 0; i < count; i++) blocks_.push_back(i ? __uint128_t(total - 1) * i / (count - 1) : 0);
  }

  // Each gets a new host thread, and so blank shared memory. What an earlier run left there could hide a missing
  // barrier.
  Outcome trial(const Snapshot& snapshot, AtomicTrace::Mode mode) {
    Outcome outcome = std::async(std::launch::async, [&] { return run_blocks(own_worker_(), mode); }).get();
    outcome.changes = snapshot.restore();
    return outcome;
  }

  // The recording runs forward, and drops the blocks that it has no time or room for.
  Outcome run_blocks(Worker& worker, AtomicTrace::Mode mode) {
    const bool is_first = mode == AtomicTrace::Mode::record;
    const auto start = Clock::now();
    trace.start(mode);
    const auto failure = worker.run_blocks(launch_, {true, !is_first, kSpinSeconds}, [&] {
      for (size_t i = 0; i < blocks_.size(); i++) {
        trace.start_block(worker.size);
        worker.run(blocks_[i], blocks_[i] + 1);
        if (is_first && (trace.is_full() || seconds_since(start) > kTrialSeconds)) blocks_.resize(i + 1);
      }
    });
    return {failure ? std::optional(failure->fault) : std::nullopt, worker.read_the_clock, {}};
  }

  Worker& (*own_worker_)();
  const Launch& launch_;
  std::vector<uint64_t> blocks_;
};

}  // namespace torchport_cuda
