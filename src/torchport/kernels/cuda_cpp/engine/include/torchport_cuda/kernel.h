// Launching. `kernel<<<grid, block>>>(arguments)` is rewritten to `Configuration(grid, block), kernel(arguments)`, and
// a kernel's body to a closure that it hands to `launch`. So C++ itself resolves templates, overloads and defaults.
#pragma once
#include <torchport_cuda/errors.h>
#include <torchport_cuda/support.h>
#include <torchport_cuda/vectors.h>

#include <exception>

typedef struct CUstream_st* cudaStream_t;

inline constinit thread_local uint3 threadIdx{}, blockIdx{};
inline constinit thread_local dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace torchport_cuda {

inline Atomics atomics = Atomics::locked;  // the runtime sets it for each launch

class Configuration {
 public:
  Configuration(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = nullptr, Site site = Site::here())
      : grid(grid), block(block), shared_bytes_(shared_bytes), site_(site), outer_(pending_) {
    if (current_block) refuse("a launch from a kernel", site);
    pending_ = this;
  }

  ~Configuration() noexcept(false) {
    if (pending_ != this) return;
    pending_ = outer_;
    if (!std::uncaught_exceptions()) refuse("a kernel whose `__global__` is hidden in another file's macro", site_);
  }

  static const Configuration& take(Site kernel) {
    if (!pending_) refuse("a call of a kernel without a launch configuration", kernel);
    return *std::exchange(pending_, pending_->outer_);
  }

  bool is_empty() const { return !(block.x && block.y && block.z && grid.x && grid.y && grid.z); }

  bool is_valid() const {
    const bool block_fits = block.x <= 1024 && block.y <= 1024 && block.z <= 64 && block.x * block.y * block.z <= 1024;
    const bool grid_fits = grid.x < 1u << 31 && grid.y <= 65535 && grid.z <= 65535;
    return block_fits && grid_fits && !is_empty() && shared_bytes_ <= kMostSharedBytes;
  }

  const dim3 grid, block;

 private:
  static inline constinit thread_local Configuration* pending_ = nullptr;
  size_t shared_bytes_;
  Site site_;
  Configuration* outer_;  // a launch's arguments may launch kernels themselves
};

inline Builtins builtins() {
  return {&current_block, (Index*)&threadIdx, (Index*)&blockIdx, (Index*)&blockDim, (Index*)&gridDim};
}

// A fiber, which runs its own thread of one block after another. The first also runs the threads after its own, for as
// long as none has waited.
template <class Body>
void run_threads() {
  Block& block = this_block();
  const Launch& launch = *block.launch;
  const dim3 block_size(launch.block.x, launch.block.y, launch.block.z),
      grid(launch.grid.x, launch.grid.y, launch.grid.z);
  // In a copy, the compiler knows that no thread changes the arguments.
  constexpr bool is_cheap = std::is_trivially_copyable_v<Body> && sizeof(Body) <= 256;
  const std::conditional_t<is_cheap, Body, const Body&> body = *static_cast<const Body*>(launch.arguments);
  Index& thread_index = *block.thread_index;
  for (Thread* own = block.running;;) {
    const uint3 block_index{block.index.x, block.index.y, block.index.z};
    Thread* thread = own;
    for (Index index = own->index;;) {
      Body with_own_arguments = body;
      with_own_arguments(uint3{index.x, index.y, index.z}, block_index, block_size, grid);
      if (uintptr_t(thread) >= uintptr_t(block.plain_until)) break;
      block.running = ++thread;
      if (++index.x != block_size.x) [[likely]]
        thread_index.x = index.x;
      else thread_index = index = thread->index;
    }
    // If it waited, it did so on this stack, in place of its own fiber.
    if (thread != own) thread->context = {block.stack_tops[thread->rank], block.fiber_entry, nullptr};
    own = &pass_on(block, *thread, *own);
  }
}

// On a GPU, torch's next op would raise the error of a launch that the extension does not check.
inline void say_not_run(const char* name, Site site) {
  fprintf(stderr,
          "torchport: the CUDA kernel %s (%s:%d) was not run, as its grid, block or shared memory is too large for a "
          "GPU too. Correct the launch.\n",
          name, site.file, site.line);
}

template <class Body>
void launch(const char* name, Site site, const Body& body) {
  const Configuration& configuration = Configuration::take(site);
  if (!configuration.is_valid()) {
    last_error = cudaErrorInvalidConfiguration;
    if (!configuration.is_empty()) say_not_run(name, site);
    return;
  }
  const dim3 grid = configuration.grid, block = configuration.block;
  const Launch request{name,    site,        {grid.x, grid.y, grid.z}, {block.x, block.y, block.z},
                       &body,   sizeof body, run_threads<Body>,        builtins,
                       &atomics};
  if (const char* failure = engine().launch(request)) throw Error(failure);
}

// For launching by name. `parameters` has a letter for each kind, and its size: "p8 i4 ".
struct ExportedKernel {
  const char *name, *parameters;
  const char* (*launch)(const unsigned* sizes, void** arguments);
};

template <class T>
constexpr char kind_of() {
  if (std::is_pointer_v<T>) return 'p';
  if (std::is_same_v<T, bool>) return 'b';
  if (std::is_integral_v<T>) return std::is_signed_v<T> ? 'i' : 'u';
  return std::is_floating_point_v<T> ? 'f' : 'o';
}

template <class... Parameters>
std::string describe_parameters(void (*)(Parameters...)) {
  return (std::string() + ... + (kind_of<Parameters>() + std::to_string(sizeof(Parameters)) + ' '));
}

template <auto kernel>
ExportedKernel export_kernel(const char* name) {
  static const std::string parameters = describe_parameters(kernel);
  return {name, parameters.c_str(), [](const unsigned* sizes, void** arguments) -> const char* {
            static thread_local std::string failure;
            try {
              Configuration configuration({sizes[0], sizes[1], sizes[2]}, {sizes[3], sizes[4], sizes[5]}, sizes[6]);
              call_unpacked(kernel, arguments);
              return configuration.is_valid() ? nullptr : cudaGetErrorString(cudaGetLastError());
            } catch (const std::exception& error) {
              return (failure = error.what()).c_str();
            }
          }};
}

}  // namespace torchport_cuda

// A body has one caller. The compilers want the attribute in different places.
#ifdef __clang__
#define TORCHPORT_CUDA_BODY __attribute__((always_inline)) mutable -> void
#else
#define TORCHPORT_CUDA_BODY mutable __attribute__((always_inline)) -> void
#endif

// As parameters, the indices stay in registers. A body that has lambdas or classes of its own must use the variables.
// The closure has a name so that the compiler clears its padding, in which the check of thread orders looks for pointers.
#define TORCHPORT_CUDA_KERNEL_CAPTURING(...)                             \
  {                                                                      \
    constexpr ::torchport_cuda::Site torchport_site{__FILE__, __LINE__}; \
    const auto torchport_body = [__VA_ARGS__]
#define TORCHPORT_CUDA_KERNEL(...)             \
  TORCHPORT_CUDA_KERNEL_CAPTURING(__VA_ARGS__) \
  (const uint3 threadIdx, const uint3 blockIdx, const dim3 blockDim, const dim3 gridDim) TORCHPORT_CUDA_BODY
#define TORCHPORT_CUDA_KERNEL_WITH_SCOPES(...) \
  TORCHPORT_CUDA_KERNEL_CAPTURING(__VA_ARGS__)(uint3, uint3, dim3, dim3) TORCHPORT_CUDA_BODY
#define TORCHPORT_CUDA_KERNEL_END                                     \
  ;                                                                   \
  ::torchport_cuda::launch(__func__, torchport_site, torchport_body); \
  }
