// Launches, shared memory, barriers, atomics and the runtime API.
#include <cuda_runtime.h>

#include "expect.h"

namespace outer {
template <class T, int Scale = 1>
__global__ void __launch_bounds__(64) fill(T* out, T value, int offset = 0) {
  out[blockIdx.x * blockDim.x + threadIdx.x + offset] = value * Scale;
}
}  // namespace outer

#define KERNEL static __global__ void
KERNEL add_one(int* out) { out[threadIdx.x]++; }
#define DEFINE_ADD(name, amount) \
  __global__ void add_##name(int* out) { out[threadIdx.x] += amount; }
DEFINE_ADD(ten, 10)
#define START(name) add_##name<<<1, 2>>>

#ifdef NEVER
__global__ void two_heads(long* out) {
#else
__global__ void two_heads(int* out) {
#endif
  out[0] = '}';  // }
}

static int* after_a_launch(int* out) {
  add_one<<<1, 1>>>(out);
  return out;
}

CASE(forms_of_a_launch) {
  Array<int> out(4);
  ::outer::fill<int, (4 >> 1)><<<2, 2>>>(out.data, 3);
  if (out.size) outer::fill << <1, std::vector<std::vector<int>>(1).size() >> >(out.data, 9, 3);
  EXPECT_ALL(out, 6, 6, 6, 9);
  void (*table[])(int*) = {add_one, add_ten};
  for (int i = 0; i < 2; i++) table[i]<<<1, 1, 0, 0>>>(out.data);
  if (out.size) (*table[0])<<<dim3(1), 4>>>(out.data);
  START(ten)(after_a_launch(out.data));
  EXPECT_ALL(out, 29, 17, 7, 10);
  two_heads<<<1, 1>>>(out.data);
  EXPECT(out[0], '}');
}

CASE(launch_through_void_pointer) {
  Array<float> out(3);
  float value = 2;
  int offset = 1;
  void* arguments[] = {&out.data, &value, &offset};
  void* kernel = (void*)outer::fill<float, 3>;
  cudaLaunchKernel(kernel, 1, 2, arguments, 0, 0);
  offset = 0;
  cudaLaunchKernel(reinterpret_cast<const void*>(&outer::fill<float, 5>), 1, 1, arguments, 0, 0);
  EXPECT_ALL(out, 10, 6, 6);
}

CASE(bad_configurations_set_the_error) {
  Array<int> out(1);
  for (dim3 block : {dim3(1025), dim3(0), dim3(1, 1, 65)}) {
    add_one<<<1, block>>>(out.data);
    EXPECT(cudaGetLastError() != cudaSuccess, true);
  }
  add_one<<<0, 1>>>(out.data);
  EXPECT(cudaGetLastError() != cudaSuccess, true);
  EXPECT(out[0], 0);
}

__device__ int rank_in_grid() {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__global__ void number(int* out) {
  auto x = [] { return threadIdx.x; };
  const int rank = rank_in_grid();
  __syncthreads();
  out += rank_in_grid();  // each thread has its own arguments
  *out += rank + (x() != threadIdx.x);
}

CASE(three_dimensions) {
  dim3 gridDim(7, 3, 2), blockDim(5, 4, 3);
  Array<int> out(42 * 60);
  number<<<gridDim, blockDim>>>(out.data);
  for (int i = 0; i < 42 * 60; i++) EXPECT(out[i], i);
}

extern __shared__ int outside[];

template <class T>
__global__ void reverse(T* rows, int width) {
  extern __shared__ __align__(16) unsigned char bytes[];
  static __shared__ T first;
  if (threadIdx.x >= width) return;
  rows += blockIdx.x * width;
  ((T*)&bytes)[threadIdx.x] = rows[threadIdx.x];
  if (threadIdx.x == 0) first = rows[0];
  __syncthreads();
  rows[threadIdx.x] = outside[width - 1 - threadIdx.x] - first;
}

CASE(shared_memory_and_threads_that_leave) {
  Array<int> rows(50 * 1000);
  for (int i = 0; i < 50 * 1000; i++) rows.data[i] = i;
  reverse<<<50, 1024, 4000>>>(rows.data, 1000);
  for (int i = 0; i < 50 * 1000; i += 7) EXPECT(rows[i], 999 - i % 1000);
}

__device__ __noinline__ int raise_flag(int* __restrict__ flag, int t) {
  *flag = 0;
  __syncthreads();
  if (t == 5) *flag = 1;
  __syncthreads();
  return *flag;
}

__device__ int raise_flags(int t) {
  __shared__ int direct, through_pointer;
  direct = 0;
  __syncthreads();
  if (t == 5) direct = 2;
  __syncthreads();
  return direct + raise_flag(&through_pointer, t);
}

CASE(values_are_not_kept_across_barriers) { EXPECT_IN_BLOCK(40, raise_flags(t), 3); }

CASE(barriers_that_vote) {
  EXPECT_IN_BLOCK(70, __syncthreads_count(t % 3 == 0) + 100 * __syncthreads_count(t < 5), 524);
  EXPECT_IN_BLOCK(70, __syncthreads_or(t == 69) + 2 * __syncthreads_and(t != 3) + 4 * __syncthreads_and(7), 5);
}

__device__ unsigned tickets;
__constant__ int weights[2];

__global__ void use_atomics(int* whole, float* sum, unsigned* rings, unsigned long long* wide) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(whole, weights[i % 2]), atomicSub(whole + 1, 1), atomicMin(whole + 2, -i), atomicMax(whole + 3, i);
  atomicOr(whole + 4, 1 << i % 8), atomicXor(whole + 5, i == 77 ? 5 : 0), atomicAnd(whole + 6, ~(1 << i % 4));
  atomicAdd(sum, 0.5f), atomicInc(rings, 6), atomicDec(rings + 1, 6), atomicAdd(&tickets, 1);
  for (unsigned long long seen = *wide, expected = ~seen; seen != expected;)
    expected = seen, seen = atomicCAS(wide, expected, expected + (1ull << 32));
}

CASE(atomics_and_variables) {
  Array<int> whole{0, 0, 0, 0, 0, 0, 255};
  Array<float> sum(1);
  Array<unsigned> rings(2);
  Array<unsigned long long> wide(1);
  const int given[] = {1, 3};
  unsigned counted = 0;
  cudaMemcpyToSymbol(weights, given, sizeof given);
  cudaMemcpyToSymbol(tickets, &counted, sizeof counted);
  use_atomics<<<40, 100>>>(whole.data, sum.data, rings.data, wide.data);
  EXPECT_ALL(whole, 8000, -4000, -3999, 3999, 255, 5, 240);
  EXPECT(sum[0], 2000);
  EXPECT_ALL(rings, 4000 % 7, 7 - 4000 % 7);
  EXPECT(wide[0], 4000ull << 32);
  cudaMemcpyFromSymbol(&counted, tickets, sizeof counted);
  EXPECT(counted, 4000u);
}

static void clear(const void* symbol, unsigned zero = 0) { cudaMemcpyToSymbol(symbol, &zero, sizeof zero); }

__global__ void add_tickets(int& __restrict__ total, int (&each)[2]) { each[threadIdx.x] = 3, atomicAdd(&total, tickets + 1); }

CASE(symbols_by_address_and_parameters_by_reference) {
  const unsigned some = 7;
  cudaMemcpyToSymbol((const void*)&tickets, &some, sizeof some);
  Array<int> out(3);
  add_tickets<<<1, 2>>>(out.data[2], *(int(*)[2])out.data);
  clear(&tickets);
  add_tickets<<<1, 1>>>(out.data[2], *(int(*)[2])out.data);
  EXPECT_ALL(out, 3, 3, 17);
}

// Threads that have ended, wait or are new take turns differently in each block.
__global__ void leave_early(int* out) {
  __shared__ int first;
  out += blockIdx.x * blockDim.x;
  out[threadIdx.x]++;
  if (threadIdx.x < blockIdx.x * 7 % 80 || threadIdx.x % 5 == blockIdx.x % 5) return;
  first = blockIdx.x;
  __syncthreads();
  out[threadIdx.x] += first;
}

CASE(each_thread_of_each_block_runs_once) {
  Array<int> out(60 * 70);
  leave_early<<<60, 70>>>(out.data);
  for (int block = 0; block < 60; block++)
    for (int t = 0; t < 70; t++) EXPECT(out[block * 70 + t], t < block * 7 % 80 || t % 5 == block % 5 ? 1 : 1 + block);
}

__global__ void wait_for_the_last(volatile int* flags, int* out) {
  if (threadIdx.x == 63) flags[blockIdx.x] = 5;
  if (threadIdx.x == 0) {
    while (flags[blockIdx.x] == 0) {
    }
    out[blockIdx.x] = flags[blockIdx.x];
  }
}

__global__ void add_under_a_lock(int* lock, volatile float* total) {
  if (threadIdx.x % 32) return;
  while (atomicCAS(lock, 0, 1) != 0);
  *total = *total + 1;
  __threadfence();
  atomicExch(lock, 0);
}

CASE(waiting_for_another_thread) {
  Array<int> flags(2), out(2), lock(1);
  Array<float> total(1);
  wait_for_the_last<<<2, 64>>>(flags.data, out.data);
  EXPECT_ALL(out, 5, 5);
  add_under_a_lock<<<30, 128>>>(lock.data, total.data);
  EXPECT(total[0], 120);
}
