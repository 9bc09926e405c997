// cuda_runtime.h, as host code sees it. Work is finished when its call returns, so streams have nothing to order.
#pragma once
#include <torchport_cuda/runtime_memory.h>
#include <unistd.h>

#include <chrono>
#include <climits>

#define CUDA_VERSION 12080
#define CUDART_VERSION 12080
#define CUDARTAPI

// The limits are those that the engine enforces, and the architecture is the one that sources are compiled for.
struct cudaDeviceProp {
  char name[256] = "torchport (CPU)";
  int major = 8, minor = 0, multiProcessorCount = 16, warpSize = 32;
  int maxThreadsPerBlock = 1024, maxThreadsPerMultiProcessor = 2048, maxBlocksPerMultiProcessor = 32;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {INT_MAX, 65535, 65535};
  int regsPerBlock = 65536, regsPerMultiprocessor = 65536, cooperativeLaunch = 0, unifiedAddressing = 1;
  size_t sharedMemPerBlock = 48 << 10, sharedMemPerBlockOptin = 163 << 10, sharedMemPerMultiprocessor = 164 << 10;
  size_t totalConstMem = 64 << 10, totalGlobalMem = size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
};

enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock,
  cudaDevAttrMaxBlockDimX,
  cudaDevAttrMaxBlockDimY,
  cudaDevAttrMaxBlockDimZ,
  cudaDevAttrMaxGridDimX,
  cudaDevAttrMaxGridDimY,
  cudaDevAttrMaxGridDimZ,
  cudaDevAttrMaxSharedMemoryPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrWarpSize,
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxThreadsPerMultiProcessor,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrCooperativeLaunch,
};

namespace torchport_cuda {

template <class T, class Value>
cudaError_t answer(T* place, Value value) {
  *place = value;
  return cudaSuccess;
}

inline size_t attribute_of(const cudaDeviceProp& device, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock: return device.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimX: return device.maxThreadsDim[0];
    case cudaDevAttrMaxBlockDimY: return device.maxThreadsDim[1];
    case cudaDevAttrMaxBlockDimZ: return device.maxThreadsDim[2];
    case cudaDevAttrMaxGridDimX: return device.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return device.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return device.maxGridSize[2];
    case cudaDevAttrMaxSharedMemoryPerBlock: return device.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return device.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return device.sharedMemPerMultiprocessor;
    case cudaDevAttrWarpSize: return device.warpSize;
    case cudaDevAttrMultiProcessorCount: return device.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return device.maxThreadsPerMultiProcessor;
    case cudaDevAttrComputeCapabilityMajor: return device.major;
    case cudaDevAttrComputeCapabilityMinor: return device.minor;
    case cudaDevAttrCooperativeLaunch: return device.cooperativeLaunch;
  }
  refuse("this device attribute", {});
}

inline thread_local int current_device = 0;

}  // namespace torchport_cuda

inline cudaError_t cudaGetDeviceCount(int* count) { return torchport_cuda::answer(count, 1); }
inline cudaError_t cudaGetDevice(int* device) { return torchport_cuda::answer(device, torchport_cuda::current_device); }
inline cudaError_t cudaSetDevice(int device) { return torchport_cuda::answer(&torchport_cuda::current_device, device); }
inline cudaError_t cudaRuntimeGetVersion(int* version) { return torchport_cuda::answer(version, CUDART_VERSION); }
inline cudaError_t cudaDriverGetVersion(int* version) { return torchport_cuda::answer(version, CUDA_VERSION); }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaThreadSynchronize() { return cudaSuccess; }

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return torchport_cuda::answer(properties, cudaDeviceProp());
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return torchport_cuda::answer(value, torchport_cuda::attribute_of(cudaDeviceProp(), attribute));
}

// Streams and events

struct CUevent_st {
  std::chrono::steady_clock::time_point recorded;
};
typedef CUevent_st* cudaEvent_t;
enum { cudaStreamDefault = 0, cudaStreamNonBlocking = 1 };
enum { cudaEventDefault = 0, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2 };
constexpr cudaStream_t cudaStreamLegacy = nullptr, cudaStreamPerThread = nullptr;

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return torchport_cuda::answer(stream, nullptr); }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0) { return cudaSuccess; }

inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) {
  return torchport_cuda::answer(event, new CUevent_st);
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }

inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = nullptr) {
  return torchport_cuda::answer(&event->recorded, std::chrono::steady_clock::now());
}

inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return torchport_cuda::answer(milliseconds,
                                std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count());
}

// Kernels. Their attributes only tune a GPU.

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual
};
enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1 = 0, cudaSharedmemCarveoutMaxShared = 100 };

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
  const bool is_too_much =
      attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && value > int(torchport_cuda::kMostSharedBytes);
  return is_too_much ? torchport_cuda::last_error = cudaErrorInvalidValue : cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel, cudaFuncCache) {
  return cudaSuccess;
}
inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
enum cudaSharedMemConfig { cudaSharedMemBankSizeDefault, cudaSharedMemBankSizeFourByte, cudaSharedMemBankSizeEightByte };
template <class Kernel>
cudaError_t cudaFuncSetSharedMemConfig(Kernel, cudaSharedMemConfig) {
  return cudaSuccess;
}
inline cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) { return cudaSuccess; }

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
  return torchport_cuda::answer(blocks, 1);
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Kernel, size_t = 0, int most_threads = 0) {
  *grid = cudaDeviceProp().multiProcessorCount;
  return torchport_cuda::answer(block, most_threads > 0 && most_threads < 256 ? most_threads : 256);
}

inline cudaError_t cudaLaunchKernel(torchport_cuda::Erased kernel, dim3 grid, dim3 block, void** arguments,
                                    size_t shared_bytes = 0, cudaStream_t stream = nullptr,
                                    torchport_cuda::Site site = torchport_cuda::Site::here()) {
  const auto call = torchport_cuda::Erased::caller_of(kernel);
  if (!call) torchport_cuda::refuse("launching a pointer that was not made by casting a kernel's name to void*", site);
  torchport_cuda::Configuration configuration(grid, block, shared_bytes, stream, site);
  call(kernel, arguments);
  return configuration.is_valid() ? cudaSuccess : cudaErrorInvalidConfiguration;
}
#define cudaLaunchCooperativeKernel cudaLaunchKernel  // a barrier across blocks is refused where it is reached
