// Device memory is host memory that is labelled mps:0 and counted.
#pragma once
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <mutex>
#include <set>

#include "settings.h"

namespace sim {

// Atomics and no lock, so that a fork can happen at any moment.
struct Usage {
  std::atomic<int64_t> current, peak, reserved, peak_reserved, allocated_ever, freed_ever;
  std::atomic<bool> was_used;
};
inline Usage usage;

inline void raise_to(std::atomic<int64_t>& mark, int64_t value) {
  for (int64_t seen = mark.load(); seen < value && !mark.compare_exchange_weak(seen, value);) {
  }
}

inline void check_room(int64_t bytes) {
  if (bytes >= settings.largest_buffer_bytes) refuse("buffer_size", "", "", bytes);
  const int64_t current = usage.current.load();
  if (settings.limit_bytes && current + bytes > settings.limit_bytes)
    refuse("memory", "", std::to_string(current), bytes);
}

struct Block {
  c10::DataPtr memory;
  int64_t bytes;

  static void release(void* context) {
    auto* block = static_cast<Block*>(context);
    usage.current -= block->bytes;
    usage.freed_ever += block->bytes;
    delete block;
  }
};

// Takes `memory` only if there is room for it.
inline c10::DataPtr count_as_device_memory(c10::DataPtr&& memory, size_t size) {
  constexpr int64_t kAlignment = 256;
  const int64_t bytes = (static_cast<int64_t>(size) + kAlignment - 1) / kAlignment * kAlignment;
  if (bytes) check_room(bytes);
  const int64_t current = usage.current += bytes;
  usage.allocated_ever += bytes;
  usage.was_used.store(true, std::memory_order_relaxed);
  raise_to(usage.peak, current);
  raise_to(usage.reserved, current);
  raise_to(usage.peak_reserved, current);
  void* data = memory.get();
  return {data, new Block{std::move(memory), bytes}, &Block::release, kDevice};
}

inline void empty_cache() {
  usage.reserved = usage.current.load();
}

// Macs have torch.accelerator's memory statistics in torch 2.13 and lack them in 2.11.
#if SIM_TORCH_AT_LEAST(12)
struct Statistics : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { empty_cache(); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    auto &allocated = stats.allocated_bytes[0], &reserved = stats.reserved_bytes[0];
    allocated.current = usage.current;
    allocated.peak = usage.peak;
    allocated.allocated = usage.allocated_ever;
    allocated.freed = usage.freed_ever;
    reserved.current = usage.reserved;
    reserved.peak = usage.peak_reserved;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex) override { usage.allocated_ever = usage.freed_ever = 0; }
  void resetPeakStats(c10::DeviceIndex) override {
    usage.peak = usage.current.load();
    usage.peak_reserved = usage.reserved.load();
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override {
    return {std::max<int64_t>(settings.recommended_bytes - usage.reserved, 0), settings.recommended_bytes};
  }
};
#else
using Statistics = c10::Allocator;
#endif

struct DeviceAllocator final : Statistics {
  c10::DataPtr allocate(size_t size) override {
    if (size) check_room(static_cast<int64_t>(size));
    void* data = c10::alloc_cpu(size);
    return count_as_device_memory({data, data, &c10::free_cpu, c10::Device(c10::kCPU)}, size);
  }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};
inline auto& device_allocator = *new DeviceAllocator();

inline thread_local bool inside_kernel = false;

// A kernel's results are counted once it returns, which is too late for one that would exhaust this machine.
// Smaller requests pass: they may be scratch space that a Mac's kernel does not need.
struct WatchedHostAllocator final : c10::Allocator {
  static constexpr size_t kLargestScratch = size_t{1} << 30;
  c10::Allocator* inner = c10::GetCPUAllocator();

  c10::DataPtr allocate(size_t size) override {
    if (size > kLargestScratch && inside_kernel) check_room(static_cast<int64_t>(size));
    return inner->allocate(size);
  }
  c10::DeleterFnPtr raw_deleter() const override { return inner->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t size) const override { inner->copy_data(to, from, size); }
};

struct PinnedAllocator final : c10::Allocator {
  std::mutex mutex;
  std::set<const void*> blocks;

  static PinnedAllocator& instance() {
    static auto& allocator = *new PinnedAllocator();
    return allocator;
  }
  static void release(void* data) {
    std::lock_guard lock(instance().mutex);
    instance().blocks.erase(data);
    c10::free_cpu(data);
  }
  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(size);
    std::lock_guard lock(mutex);
    if (data) blocks.insert(data);
    return {data, data, &release, c10::Device(c10::kCPU)};
  }
  bool owns(const void* data) {
    std::lock_guard lock(mutex);
    return blocks.count(data);
  }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};

}  // namespace sim
