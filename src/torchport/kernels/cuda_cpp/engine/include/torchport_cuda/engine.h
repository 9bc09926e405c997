// How an extension reaches the runtime: a table of functions, looked up at first use. So nothing is linked.
#pragma once
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

// It holds the version of every layout that extensions and the runtime share, here and in block.h.
#define TORCHPORT_CUDA_ENGINE torchport_cuda_engine_2
#define TORCHPORT_CUDA_QUOTE(...) #__VA_ARGS__
#define TORCHPORT_CUDA_STRING(...) TORCHPORT_CUDA_QUOTE(__VA_ARGS__)
#define TORCHPORT_CUDA_EXPORTED extern "C" __attribute__((visibility("default")))
#define TORCHPORT_CUDA_INLINE inline __attribute__((always_inline))

namespace torchport_cuda {

struct Launch;

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Site {
  const char* file = nullptr;
  int line = 0;
  // As a default argument, this is the caller's line.
  static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

enum class Fault { refused, race, crash, spin, assertion };

struct AtomicStep {
  void* address;
  unsigned size;
  uint64_t operand, result;
  bool is_contest;  // one thread wins, as in a lock or a maximum, rather than all adding their share
};

struct Engine {
  const char* (*launch)(const Launch&);                // returns null, or what went wrong
  const char* (*fail)(Fault, const char* what, Site);  // never returns to a kernel; host code gets the message
  uint64_t (*trace_atomic)(const AtomicStep&);         // stores the result, and returns the old value
  void* (*dynamic_shared)();
  void (*add_region)(const void* start, size_t bytes);
  void (*remove_region)(const void* start);
};

inline const Engine& engine() {
  static const Engine* const found = [] {
    if (void* table = dlsym(RTLD_DEFAULT, TORCHPORT_CUDA_STRING(TORCHPORT_CUDA_ENGINE))) return (const Engine*)table;
    throw Error(
        "torchport: this CUDA extension was built for the CPU, and the torchport that built it is not running. "
        "Start the program with `torchport run`, or build the extension again.");
  }();
  return *found;
}

// Memory that kernels may write. The check of thread orders can only undo writes to memory that it knows.
inline void add_region(const void* start, size_t bytes) { engine().add_region(start, bytes); }
inline void remove_region(const void* start) { engine().remove_region(start); }

[[noreturn]] inline void fail(Fault fault, const char* what, Site site = Site::here()) {
  throw Error(engine().fail(fault, what, site));
}

[[noreturn]] inline void refuse(const char* what, Site site = Site::here()) { fail(Fault::refused, what, site); }

}  // namespace torchport_cuda
