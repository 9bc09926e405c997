#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <THC/THCAtomics.cuh>
#include <c10/cuda/CUDAGuard.h>

#include <ATen/native/cuda/block_reduce.cuh>

#include "declarations.h"

template <class T>
__global__ void add_kernel(T* x, int count, int stride, T amount) {
  CUDA_KERNEL_LOOP(i, count) gpuAtomicAdd(x + i * stride, amount * FACTOR);
}

void add_to(at::Tensor x, double amount) {
  TORCH_CHECK(x.type().is_cuda(), "x must be a CUDA tensor");
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  AT_DISPATCH_FLOATING_TYPES(x.type(), "add_to", [&] {
    add_kernel<scalar_t><<<2, 4, 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<scalar_t>(), x.size(0), x.stride(0), amount);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void add_at(float* data, int count) { add_kernel<float><<<1, 4>>>(data, count, 1, 1); }

__global__ void sum_kernel(at::PackedTensorAccessor32<float, 2, at::RestrictPtrTraits> x, float* sums) {
  __shared__ float partial[32];
  const float sum = at::native::cuda_utils::BlockReduceSum(x[blockIdx.x][threadIdx.x], partial);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

at::Tensor block_sums(const at::Tensor& x) {
  auto sums = torch::empty({x.size(0)}, torch::device(torch::kCUDA));
  sum_kernel<<<x.size(0), x.size(1)>>>(x.packed_accessor32<float, 2, at::RestrictPtrTraits>(), sums.data_ptr<float>());
  return sums;
}

__global__ void ptx_kernel() { asm volatile("membar.gl; prefetch.global.L2 [0];"); }
void use_ptx() { ptx_kernel<<<1, 1>>>(); }

struct Square : torch::autograd::Function<Square> {
  static at::Tensor forward(torch::autograd::AutogradContext* ctx, const at::Tensor& x) {
    ctx->save_for_backward({x});
    return x * x;
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx, torch::autograd::variable_list grads) {
    const auto x = ctx->get_saved_variables()[0];
    auto two = at::zeros({1}, x.options());
    add_to(two, 2);
    if (x.numel() == 5) add_to(x, 1);  // for the test of writes in a backward pass
    return {grads[0] * x * two};
  }
};
at::Tensor square(const at::Tensor& x) { return Square::apply(x); }

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <curand_kernel.h>

#include <ATen/cuda/CUDAGraphsUtils.cuh>

__global__ void noise_kernel(float* out, at::PhiloxCudaState philox) {
  const auto [seed, offset] = at::cuda::philox::unpack(philox);
  curandStatePhilox4_32_10_t state;
  curand_init(seed, threadIdx.x, offset, &state);
  out[threadIdx.x] = curand_uniform(&state);
}

at::Tensor noise() {
  auto out = at::empty({1000}, at::kCUDA);
  auto* generator = at::get_generator_or_default<at::CUDAGeneratorImpl>({}, at::cuda::detail::getDefaultCUDAGenerator());
  std::lock_guard<std::mutex> lock(generator->mutex_);
  noise_kernel<<<1, 1000>>>(out.data_ptr<float>(), generator->philox_cuda_state(4));
  return out;
}

template <int N>
static int late_static() { return N; }
template int late_static<7>();

#include <math.h>

constexpr float lerp(float a, float b, float t) { return a + b + t; }  // not C++20's
static_assert(lerp(1.f, 2.f, 4.f) == 7 && std::lerp(1.f, 2.f, 4.f) == 5);
const cudaError_t banks_set = cudaFuncSetSharedMemConfig(ptx_kernel, cudaSharedMemBankSizeFourByte);

struct Padded {
  float* x;
  alignas(64) float amount;
};

__global__ void padded_kernel(Padded p) { p.x[threadIdx.x] += p.amount; }

__attribute__((noinline)) void litter_the_stack() {
  void* volatile words[512];
  for (auto& word : words) word = (void*)words;
}

__attribute__((noinline)) void launch_padded(float* x) {
  Padded p;
  p.x = x, p.amount = 1;
  void* arguments[] = {&p};
  cudaLaunchKernel((void*)padded_kernel, 1, 2, arguments, 0, nullptr);
}

void padded(at::Tensor x) {
  float* data = x.data_ptr<float>();
  litter_the_stack();
  launch_padded(data);
}
