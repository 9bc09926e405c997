// On the CPU target: how many bytes the storages on the GPUs hold, now and at most.
#pragma once
#include <c10/core/CPUAllocator.h>
#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace meter {

constexpr int64_t kBlock = 512;  // CUDA's allocator rounds each size up to this

struct State {
  std::mutex mutex;
  std::unordered_map<void*, int64_t> sizes;
  int64_t now = 0, peak = 0;
};

// Never destroyed, because tensors are still freed while the process exits.
inline State* const state = new State;
inline const int locks_around_fork =
    pthread_atfork([] { state->mutex.lock(); }, [] { state->mutex.unlock(); }, [] { state->mutex.unlock(); });

inline void release(void* data) {
  {
    std::lock_guard lock(state->mutex);
    if (auto entry = state->sizes.extract(data)) state->now -= entry.mapped();
  }
  c10::GetDefaultCPUAllocator()->raw_deleter()(data);
}

// Counts `data` as `bytes` from now until it is freed. Memory of another allocator, such as a mapped file, is left out.
inline void count(c10::DataPtr& data, size_t bytes) {
  const auto plain = c10::GetDefaultCPUAllocator()->raw_deleter();
  if (data.get_deleter() != &release && (!bytes || !data.compare_exchange_deleter(plain, &release))) return;
  const int64_t rounded = (static_cast<int64_t>(bytes) + kBlock - 1) / kBlock * kBlock;
  std::lock_guard lock(state->mutex);
  state->now += rounded - std::exchange(state->sizes[data.get_context()], rounded);
  state->peak = std::max(state->peak, state->now);
}

inline void read(int64_t* now_and_peak, bool resets_peak) {
  std::lock_guard lock(state->mutex);
  if (resets_peak) state->peak = state->now;
  now_and_peak[0] = state->now;
  now_and_peak[1] = state->peak;
}

}  // namespace meter
