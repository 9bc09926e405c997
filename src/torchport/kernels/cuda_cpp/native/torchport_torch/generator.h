// In place of torch's headers for CUDA's generator. Each request for a Philox state draws a new seed from the CPU's
// generator, as do the ops that an extension calls. So `torch.manual_seed` repeats a kernel's numbers.
#pragma once
#include <ATen/CPUGeneratorImpl.h>
#include <torchport_torch/devices.h>

#include <tuple>

namespace at {
inline namespace generator_on_host {

struct PhiloxCudaState {
  union Payload {
    uint64_t val;
    int64_t* ptr;
  };
  PhiloxCudaState(uint64_t seed = 0, uint64_t offset = 0) : seed_{seed}, offset_{offset} {}

  Payload seed_, offset_;
  uint64_t offset_intragraph_ = 0;
  uint64_t captured_ = false;  // a bool would leave padding, which may look like a pointer to the thread-order check
};

// It is never made: torch casts the CPU's generator to it. So it must have no data and no virtual function of its own.
struct CUDAGeneratorImpl : CPUGeneratorImpl {
  CUDAGeneratorImpl() = delete;
  PhiloxCudaState philox_cuda_state(uint64_t) { return {random64(), 0}; }
  std::pair<uint64_t, uint64_t> philox_engine_inputs(uint64_t) { return {random64(), 0}; }
};

}  // namespace generator_on_host

namespace cuda::detail::inline on_host {
inline const Generator& getDefaultCUDAGenerator(DeviceIndex = -1) { return at::detail::getDefaultCPUGenerator(); }
}  // namespace cuda::detail::inline on_host

namespace cuda::philox::inline on_host {
inline std::tuple<uint64_t, uint64_t> unpack(PhiloxCudaState state) { return {state.seed_.val, state.offset_.val}; }
}  // namespace cuda::philox::inline on_host

}  // namespace at
