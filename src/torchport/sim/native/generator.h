// The device's random generator. As on a Mac, its state is a seed and an offset, and its numbers are not the CPU's.
#pragma once
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Generator.h>

#include <cstring>

#include "settings.h"

namespace sim {

class DeviceGenerator final : public c10::GeneratorImpl {
 public:
  DeviceGenerator() : c10::GeneratorImpl(kDevice, c10::DispatchKeySet(c10::DispatchKey::MPS)) {}
  static c10::DeviceType device_type() { return c10::kMPS; }

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({kStateBytes}, c10::kByte);
    auto* data = static_cast<char*>(bytes.mutable_data_ptr());
    std::memset(data, 0, kPhiloxBytes);
    std::memcpy(data + kPhiloxBytes, &state_, sizeof state_);
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == kStateBytes, "RNG state is wrong size");
    std::memcpy(&state_, static_cast<const char*>(bytes.data()) + kPhiloxBytes, sizeof state_);
  }

  // A CPU generator for one kernel. It takes 32 bits of seed, so consecutive offsets are added and never hashed.
  at::Generator next_host_generator() {
    std::lock_guard lock(mutex_);
    uint64_t mixed = (state_.seed + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ (mixed >> 31)) * 0x94D049BB133111EB;
    return at::detail::createCPUGenerator((mixed >> 32) + state_.offset++);
  }

 private:
  struct State {
    uint64_t seed, offset;
  } state_{c10::default_rng_seed_val, 0};
  static constexpr int64_t kPhiloxBytes = 28, kStateBytes = kPhiloxBytes + sizeof(State);

  DeviceGenerator* clone_impl() const override {
    auto* copy = new DeviceGenerator();
    copy->state_ = state_;
    return copy;
  }
};

inline const at::Generator& default_generator() {
  static const auto& generator = *[] {
    auto* fresh = new at::Generator(at::make_generator<DeviceGenerator>());
    fresh->seed();
    return fresh;
  }();
  return generator;
}

}  // namespace sim
