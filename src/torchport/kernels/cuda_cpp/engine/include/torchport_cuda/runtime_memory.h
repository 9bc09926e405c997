// The runtime API's memory functions. Device memory is host memory, and every copy happens at once.
#pragma once
#include <stdlib.h>
#include <string.h>
#include <torchport_cuda/kernel.h>

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
enum { cudaHostAllocDefault = 0, cudaHostAllocPortable = 1, cudaHostAllocMapped = 2, cudaMemAttachGlobal = 1 };

template <class T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
  void* memory = nullptr;
  if (bytes && posix_memalign(&memory, 256, bytes)) return torchport_cuda::last_error = cudaErrorMemoryAllocation;
  if (memory) torchport_cuda::add_region(memory, bytes);
  *pointer = (T*)memory;
  return cudaSuccess;
}

inline cudaError_t cudaFree(void* pointer) {
  if (pointer) torchport_cuda::remove_region(pointer);
  free(pointer);
  return cudaSuccess;
}

template <class T>
cudaError_t cudaMallocAsync(T** pointer, size_t bytes, cudaStream_t) {
  return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaMallocManaged(T** pointer, size_t bytes, unsigned = 0) {
  return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes, unsigned = 0) {
  return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaHostAlloc(T** pointer, size_t bytes, unsigned) {
  return cudaMalloc(pointer, bytes);
}
inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return cudaFree(pointer); }
inline cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

template <class T>
cudaError_t cudaMallocPitch(T** pointer, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(pointer, *pitch * height);
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t = nullptr) {
  if (!bytes) return cudaSuccess;
  if (!to || !from) return torchport_cuda::last_error = cudaErrorInvalidValue;
  memmove(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind);
}

inline cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                                size_t height, cudaMemcpyKind, cudaStream_t = nullptr) {
  for (size_t row = 0; row < height; row++) memmove((char*)to + row * to_pitch, (char*)from + row * from_pitch, width);
  return cudaSuccess;
}
#define cudaMemcpy2DAsync cudaMemcpy2D

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t = nullptr) {
  if (!bytes) return cudaSuccess;
  if (!to) return torchport_cuda::last_error = cudaErrorInvalidValue;
  memset(to, byte, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemset(void* to, int byte, size_t bytes) { return cudaMemsetAsync(to, byte, bytes); }

namespace torchport_cuda {

// A symbol is the variable itself, or its address as `const void*`. Any other pointer to it is no symbol on CUDA either.
struct Symbol {
  char* start;
  size_t bytes = SIZE_MAX;

  template <class T, bool is_address = std::is_same_v<std::remove_cvref_t<T>, const void*>>
    requires(is_address || std::is_lvalue_reference_v<T>)
  Symbol(T&& symbol) {
    if constexpr (is_address) start = (char*)symbol;
    else start = (char*)&symbol, bytes = sizeof symbol;
  }
};

}  // namespace torchport_cuda

inline cudaError_t cudaMemcpyToSymbol(torchport_cuda::Symbol symbol, const void* from, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t = nullptr) {
  if (offset + bytes > symbol.bytes) return torchport_cuda::last_error = cudaErrorInvalidValue;
  return cudaMemcpy(symbol.start + offset, from, bytes, kind);
}
#define cudaMemcpyToSymbolAsync cudaMemcpyToSymbol

inline cudaError_t cudaMemcpyFromSymbol(void* to, torchport_cuda::Symbol symbol, size_t bytes, size_t offset = 0,
                                        cudaMemcpyKind kind = cudaMemcpyDeviceToHost, cudaStream_t = nullptr) {
  if (offset + bytes > symbol.bytes) return torchport_cuda::last_error = cudaErrorInvalidValue;
  return cudaMemcpy(to, symbol.start + offset, bytes, kind);
}
#define cudaMemcpyFromSymbolAsync cudaMemcpyFromSymbol

inline cudaError_t cudaGetSymbolAddress(void** address, torchport_cuda::Symbol symbol) {
  *address = symbol.start;
  return cudaSuccess;
}
