// Memory for tensors that stand for a GPU's.
#pragma once
#include <c10/core/Allocator.h>
#include <c10/util/Exception.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace memory {

// As CUDA's. Kernels lay out scratch buffers by absolute address, so a copy must be aligned as its original was.
constexpr size_t kAlignment = 512;

inline c10::DataPtr aligned(size_t bytes) {
  void* data = nullptr;
  TORCH_CHECK_WITH(OutOfMemoryError, posix_memalign(&data, kAlignment, bytes) == 0, "out of memory for ", bytes, " bytes");
  return {data, data, free, c10::Device(c10::kCPU)};
}

struct Mapping {
  void* start;
  size_t bytes;
};

// The addresses of the last copies stay reserved and unreadable. So a kernel that follows a pointer from an earlier
// call is stopped, rather than reading what has replaced the copy.
inline void retire(void* context) {
  static std::atomic<Mapping*> retired[1024];
  static std::atomic<size_t> count;
  auto* mapping = static_cast<Mapping*>(context);
  mmap(mapping->start, mapping->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_FIXED | MAP_NORESERVE, -1, 0);
  if (Mapping* oldest = retired[count++ % std::size(retired)].exchange(mapping)) {
    munmap(oldest->start, oldest->bytes);
    delete oldest;
  }
}

// With a spare page on each side, because a GPU forgives a read just outside a tensor.
inline c10::DataPtr short_lived(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE), total = bytes + 2 * page;
  void* start = mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  TORCH_CHECK_WITH(OutOfMemoryError, start != MAP_FAILED, "out of memory for ", bytes, " bytes");
  return {static_cast<char*>(start) + page, new Mapping{start, total}, retire, c10::Device(c10::kCPU)};
}

}  // namespace memory
