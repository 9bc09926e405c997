// In place of <torch/cuda.h>, whose functions would say that there is no GPU.
#pragma once
#include <c10/core/Device.h>

namespace torch::cuda {
inline namespace on_host {

inline c10::DeviceIndex device_count() { return 1; }
inline bool is_available() { return true; }
inline bool cudnn_is_available() { return false; }
inline void synchronize(int64_t = -1) {}

}  // namespace on_host
}  // namespace torch::cuda
