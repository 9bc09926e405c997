// What the rewriter's edits refer to. It declares none of CUDA's names, so any C++ file may include it.
#pragma once
extern "C++" {
#include <torchport_cuda/active_lanes.h>
#include <torchport_cuda/casts.h>

#include <cstdarg>
#include <cstdio>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

namespace torchport_cuda {

// printf, but silent in the trial runs of the check of thread orders.
inline int print(const char* format, ...) {
  if (current_block && current_block->is_trial) return 0;
  va_list values;
  va_start(values, format);
  const int written = vprintf(format, values);
  va_end(values);
  if (current_block) fflush(stdout);
  return written;
}

// `extern __shared__ T name[]` becomes a reference that is bound to this.
struct DynamicShared {
  template <class Array>
  operator Array&() const {
    return *static_cast<Array*>(engine().dynamic_shared());
  }
};

template <class... Parameters>
void call_unpacked(void (*kernel)(Parameters...), void** arguments) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    kernel(*static_cast<std::remove_reference_t<Parameters>*>(arguments[I])...);
  }(std::index_sequence_for<Parameters...>());
}

// cudaLaunchKernel takes a kernel as void*. So each cast to void* goes through this, which notes a function's type.
struct Erased {
  using Caller = void (*)(const void* kernel, void** arguments);
  void* address;

  template <class T>
  constexpr Erased(T other) : address((void*)other) {}
  template <class... Parameters>
  Erased(void (*kernel)(Parameters...)) : address((void*)kernel) {
    caller_of(address, [](const void* erased, void** arguments) {
      if constexpr ((std::is_constructible_v<Parameters, Parameters&> && ...))
        call_unpacked((void (*)(Parameters...))erased, arguments);
    });
  }
  constexpr operator void*() const { return address; }

  static Caller caller_of(const void* kernel, Caller known = nullptr) {
    static std::mutex mutex;
    static std::map<const void*, Caller> callers;
    std::lock_guard lock(mutex);
    return known ? callers[kernel] = known : callers[kernel];
  }
};

}  // namespace torchport_cuda
}

#define TORCHPORT_CUDA_PTX(...) ::torchport_cuda::refuse("inline PTX")

#ifdef NDEBUG
#define TORCHPORT_CUDA_ASSERT(...) ((void)0)
#else
#define TORCHPORT_CUDA_ASSERT(...) \
  ((__VA_ARGS__) ? (void)0 : ::torchport_cuda::fail(::torchport_cuda::Fault::assertion, #__VA_ARGS__))
#endif
