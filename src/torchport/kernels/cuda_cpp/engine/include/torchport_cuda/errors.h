// The runtime API's error codes.
#pragma once

typedef enum cudaError {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorCudartUnloading = 4,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDeviceFunction = 98,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorLaunchOutOfResources = 701,
  cudaErrorLaunchFailure = 719,
  cudaErrorNotSupported = 801,
  cudaErrorUnknown = 999,
} cudaError_t;

namespace torchport_cuda {

inline thread_local cudaError_t last_error = cudaSuccess;

struct ErrorText {
  const char *name, *description;
};

constexpr ErrorText text_of(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return {"cudaSuccess", "no error"};
    case cudaErrorInvalidValue: return {"cudaErrorInvalidValue", "invalid argument"};
    case cudaErrorMemoryAllocation: return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInvalidConfiguration: return {"cudaErrorInvalidConfiguration", "invalid configuration argument"};
    default: return {"cudaErrorUnknown", "unknown error"};  // no other is ever returned here
  }
}

}  // namespace torchport_cuda

inline const char* cudaGetErrorName(cudaError_t error) { return torchport_cuda::text_of(error).name; }
inline const char* cudaGetErrorString(cudaError_t error) { return torchport_cuda::text_of(error).description; }
inline cudaError_t cudaPeekAtLastError() { return torchport_cuda::last_error; }

inline cudaError_t cudaGetLastError() {
  const cudaError_t error = torchport_cuda::last_error;
  torchport_cuda::last_error = cudaSuccess;
  return error;
}
