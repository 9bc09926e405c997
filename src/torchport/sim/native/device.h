// The two interfaces that tell torch about the mps device. Events are clocks, and waiting for one ends every copy.
#pragma once
#include <ATen/detail/MPSHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <chrono>
#include <unordered_map>

#include "generator.h"
#include "memory.h"
#include "queue.h"

namespace sim {

struct Event {
  bool timed = false;
  std::optional<std::chrono::steady_clock::time_point> recorded;

  void record() {
    Encoding encoding;
    recorded = std::chrono::steady_clock::now();
  }
  double milliseconds_until(const Event& end) const {
    TORCH_CHECK(timed && end.timed, "Events were not created with argument 'enable_timing=True'");
    TORCH_CHECK(recorded && end.recorded, "Both events must be recorded before calculating elapsed time.");
    return std::chrono::duration<double, std::milli>(*end.recorded - *recorded).count();
  }
};

struct EventPool {
  std::mutex mutex;
  std::unordered_map<uint32_t, Event> events;
  uint32_t last_id = 0;

  Event& operator[](uint32_t id) {
    std::lock_guard lock(mutex);
    TORCH_CHECK(events.count(id), "Invalid Event ID: ", id);
    return events[id];
  }
};
inline auto& event_pool = *new EventPool();

// Has no fields, because it is built in the place of torch's stub.
struct Hooks final : at::MPSHooksInterface {
  void init() const override {}
  bool hasMPS() const override { return settings.available; }
  bool isBuilt() const override { return settings.available; }
  bool isAvailable() const override { return settings.available; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  at::Device getDeviceFromPtr(void*) const override { return kDevice; }
  bool isOnMacOSorNewer(unsigned major, unsigned minor) const override {
    return std::pair(settings.macos_major, settings.macos_minor) >= std::pair<int64_t, int64_t>(major, minor);
  }
  void deviceSynchronize() const override { wait_for_device(); }
  void commitStream() const override {}
  void profilerStartTrace(const std::string&, bool) const override {}
  void profilerStopTrace() const override {}

  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return default_generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return at::make_generator<DeviceGenerator>(); }

  c10::Allocator* getMPSDeviceAllocator() const override { return &device_allocator; }
  void emptyCache() const override { empty_cache(); }
  size_t getCurrentAllocatedMemory() const override { return usage.current; }
  size_t getDriverAllocatedMemory() const override { return usage.reserved; }
  size_t getRecommendedMaxMemory() const override { return settings.recommended_bytes; }
  size_t getMaxBufferLength() const { return settings.largest_buffer_bytes; }  // overrides in recent releases
  void setMemoryFraction(double ratio) const override { settings.limit_bytes = ratio * settings.recommended_bytes; }
  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::instance().owns(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    // Before 2.14 a Mac hands out device memory here, which is why Tensor.pin_memory() fails.
    if (SIM_TORCH_AT_LEAST(14)) return &PinnedAllocator::instance();
    return &device_allocator;
  }

  uint32_t acquireEvent(bool timed) const override {
    std::lock_guard lock(event_pool.mutex);
    event_pool.events[++event_pool.last_id].timed = timed;
    return event_pool.last_id;
  }
  void releaseEvent(uint32_t id) const override {
    std::lock_guard lock(event_pool.mutex);
    event_pool.events.erase(id);
  }
#if SIM_TORCH_AT_LEAST(16)  // these take a stream
  void recordEvent(uint32_t id, int64_t) const override { event_pool[id].record(); }
  void waitForEvent(uint32_t, int64_t) const override {}
#else
  void recordEvent(uint32_t id) const override { event_pool[id].record(); }
  void waitForEvent(uint32_t) const override {}
#endif
  void synchronizeEvent(uint32_t) const override { pending_copies.finish(); }
  bool queryEvent(uint32_t id) const override {
    pending_copies.finish();
    return event_pool[id].recorded.has_value();
  }
  double elapsedTimeOfEvents(uint32_t start, uint32_t end) const override {
    pending_copies.finish();
    return event_pool[start].milliseconds_until(event_pool[end]);
  }
};
static_assert(sizeof(Hooks) == sizeof(at::MPSHooksInterface));

// Like a Mac's, it leaves out synchronizing streams. Before torch 2.15 every stream is the default one, number 0.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  static constexpr uint32_t kPoolSize = 32;
  static inline std::atomic<uint32_t> streams_taken = 0;
  static c10::Stream stream(c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, kDevice, SIM_TORCH_AT_LEAST(15) ? id : 0);
  }

  c10::DeviceType type() const override { return c10::kMPS; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kDevice; }
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.is_mps(), "Expected a MPS device, but got ", device);
  }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  void synchronizeDevice(c10::DeviceIndex) const override { wait_for_device(); }

  c10::Stream getStream(c10::Device) const override { return stream(current_stream); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream(0); }
  c10::Stream getNewStream(c10::Device, int) const override { return stream(1 + streams_taken++ % kPoolSize); }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(std::exchange(current_stream, next.id()));
  }
#if SIM_TORCH_AT_LEAST(16)
  bool queryStream(const c10::Stream&) const override { return queryEvent(nullptr); }
#endif

  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag flag) const override {
    if (!*event) *event = new Event{flag == c10::EventFlag::BACKEND_DEFAULT, std::nullopt};
    static_cast<Event*>(*event)->record();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Event*>(event); }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override {
    pending_copies.finish();
    return true;
  }
  void synchronizeEvent(void*) const override { pending_copies.finish(); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return static_cast<Event*>(start)->milliseconds_until(*static_cast<Event*>(end));
  }

#if SIM_TORCH_AT_LEAST(12)
  c10::DeviceCapability getDeviceCapability(c10::Device) const override {
    using namespace c10;
    DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    for (int index : {kIndex_Byte, kIndex_Char, kIndex_Short, kIndex_Int, kIndex_Long, kIndex_Half, kIndex_Float,
                      kIndex_ComplexHalf, kIndex_ComplexFloat, kIndex_Bool, kIndex_BFloat16, kIndex_UInt16,
                      kIndex_UInt32, kIndex_UInt64})
      capability.capability_data.capability_bits |= 1ULL << index;
#if SIM_TORCH_AT_LEAST(15)
    capability.capability_data.capability_bits |= 1ULL << kIndex_Float8_e4m3fn;
#endif
#if SIM_TORCH_AT_LEAST(16)
    capability.capability_data.capability_bits |= 1ULL << kIndex_Float8_e8m0fnu;
#endif
    return capability;
  }
#endif
};

}  // namespace sim
