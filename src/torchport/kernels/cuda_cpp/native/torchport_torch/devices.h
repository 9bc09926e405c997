// In place of torch's headers for CUDA's streams, guards, events, errors and memory. A launch ends before it returns,
// so there is nothing to order or to wait for.
#pragma once
#include <ATen/ATen.h>
#include <torchport_cuda/half.h>
#include <torchport_cuda/runtime_api.h>

#include <chrono>

#define C10_CUDA_CHECK(call)                                                         \
  do {                                                                               \
    const cudaError_t status_ = (call);                                              \
    TORCH_CHECK(status_ == cudaSuccess, "CUDA error: ", cudaGetErrorString(status_)); \
  } while (0)
#define C10_CUDA_CHECK_WARN(call) C10_CUDA_CHECK(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define THCudaCheck(call) C10_CUDA_CHECK(call)

namespace c10::cuda {
// The inline namespaces keep these apart from the symbols of a CUDA build of torch.
inline namespace on_host {

inline DeviceIndex device_count() { return 1; }
inline DeviceIndex current_device() { return 0; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() {}
inline cudaError_t GetDevice(DeviceIndex* index) { return *index = 0, cudaSuccess; }
inline cudaError_t SetDevice(DeviceIndex) { return cudaSuccess; }

struct CUDAStream {
  operator cudaStream_t() const { return stream(); }
  operator Stream() const { return unwrap(); }
  bool operator==(const CUDAStream&) const = default;
  cudaStream_t stream() const { return nullptr; }
  Stream unwrap() const { return Stream(Stream::DEFAULT, device()); }
  Device device() const { return {kCUDA, 0}; }
  DeviceIndex device_index() const { return 0; }
  StreamId id() const { return 0; }
  bool query() const { return true; }
  void synchronize() const {}
};
inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromPool(int = 0, DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromExternal(cudaStream_t, DeviceIndex) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}

struct CUDAGuard {
  CUDAGuard() = default;
  explicit CUDAGuard(std::optional<DeviceIndex>) {}
  explicit CUDAGuard(std::optional<Device> device) {
    if (device) set_device(*device);
  }
  void set_device(Device device) {
    TORCH_CHECK(device.is_cuda(), "CUDAGuardImpl initialized with non-CUDA DeviceType: ", device.type());
  }
  void reset_device(Device device) { set_device(device); }
  void set_index(DeviceIndex) {}
  Device current_device() const { return {kCUDA, 0}; }
  Device original_device() const { return {kCUDA, 0}; }
};
using OptionalCUDAGuard = CUDAGuard;

struct CUDAStreamGuard {
  CUDAStreamGuard() = default;
  explicit CUDAStreamGuard(Stream) {}
  void reset_stream(Stream) {}
};
using OptionalCUDAStreamGuard = CUDAStreamGuard;

enum class CaptureStatus { None, Active, Invalidated };
inline CaptureStatus currentStreamCaptureStatus() { return CaptureStatus::None; }

namespace CUDACachingAllocator {

inline void* raw_alloc(size_t bytes) {
  void* memory = nullptr;
  C10_CUDA_CHECK(cudaMalloc(&memory, bytes));
  return memory;
}
inline void raw_delete(void* memory) { cudaFree(memory); }
inline void emptyCache() {}
inline void recordStream(const DataPtr&, CUDAStream) {}

struct CUDAAllocator final : Allocator {
  DataPtr allocate(size_t bytes) override {
    void* memory = raw_alloc(bytes);
    return {memory, memory, raw_delete, Device(kCPU)};
  }
  DeleterFnPtr raw_deleter() const override { return raw_delete; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};
inline CUDAAllocator* get() {
  static auto* allocator = new CUDAAllocator;
  return allocator;
}

}  // namespace CUDACachingAllocator
}  // namespace on_host
}  // namespace c10::cuda

namespace at::cuda {
using namespace c10::cuda;
inline namespace context_on_host {

inline bool is_available() { return true; }
inline int64_t getNumGPUs() { return 1; }
inline int warp_size() { return 32; }
inline c10::Allocator* getCUDADeviceAllocator() { return CUDACachingAllocator::get(); }

inline cudaDeviceProp* getDeviceProperties(DeviceIndex) {
  static cudaDeviceProp properties = [] {
    cudaDeviceProp read;
    cudaGetDeviceProperties(&read, 0);
    return read;
  }();
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }

class CUDAEvent {
 public:
  CUDAEvent(unsigned = 0) {}
  void record(const CUDAStream& = {}) { time_ = std::chrono::steady_clock::now(); }
  void block(const CUDAStream&) {}
  void synchronize() const {}
  bool query() const { return true; }
  float elapsed_time(const CUDAEvent& end) const {
    return std::chrono::duration<float, std::milli>(end.time_ - time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

}  // namespace context_on_host
}  // namespace at::cuda

// THC left torch in 1.11. Many extensions still include it, for these.
struct THCState;
template <class T>
T THCCeilDiv(T a, T b) {
  return (a + b - 1) / b;
}
inline cudaStream_t THCState_getCurrentStream(THCState*) { return nullptr; }
