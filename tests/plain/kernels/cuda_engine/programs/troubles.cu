// Kernels for the tests of failures and of the check of thread orders. The tests find a line by its last comment.
#include <cooperative_groups.h>
#include <mma.h>

// Races

__global__ void no_barrier(int* out) {
  __shared__ int row[64];
  row[threadIdx.x] = out[threadIdx.x];
  out[threadIdx.x] = row[63 - threadIdx.x];
}

__global__ void no_warp_barrier(int* out) {
  __shared__ int row[64];
  row[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  for (int gap = 32; gap && threadIdx.x < 32; gap /= 2) row[threadIdx.x] += row[threadIdx.x + gap];
  if (threadIdx.x == 0) out[0] = row[0];
}

__global__ void race_before_an_atomic(int* out) {
  __shared__ int last;
  if (threadIdx.x == 0) last = 0;
  __syncthreads();
  if (threadIdx.x == 63) last = 7;
  if (threadIdx.x == 0) atomicAdd(out, last);
}

__global__ void race_beside_a_counter(int* out) {
  out[2 + atomicAdd(out, 1)] = threadIdx.x;
  out[1] = threadIdx.x;
}

__global__ void race_in_the_last_block(int* out) {
  if (blockIdx.x == gridDim.x - 1) out[0] = threadIdx.x;
}

__global__ void any_writer_will_do(int* out) { out[0] = 100 + threadIdx.x; }

// No races

__global__ void hand_out_slots(int* out) {
  const int slot = atomicAdd(out, 1);
  if (slot < 50) out[1 + slot] = threadIdx.x;
}

__global__ void sum_with_cancellation(float* out) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, threadIdx.x == 0 ? 1e8f : threadIdx.x == 9 ? -1e8f : 1);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(out, total);
}

__global__ void claim_by_compare_and_swap(int* out) {
  for (int slot = 0;; slot++)
    if (out[slot] == 0 && atomicCAS(out + slot, 0, threadIdx.x + 1) == 0) return;
}

__global__ void round_without_a_last_barrier(int* out) {
  __shared__ int chosen;
  for (int round = 0; round < 4; round++) {
    if (threadIdx.x == 0) chosen = round;
    __syncthreads();
    out[threadIdx.x] += chosen;
  }
}

__device__ int calls;
__global__ void count_everywhere(int** table, int* out) {
  if (threadIdx.x == 0) out[0] = ++calls, ++*table[0], printf("call %d\n", calls);
}

__global__ void increment(int* out) { out[blockIdx.x * blockDim.x + threadIdx.x]++; }
__global__ void increment_unknown(int* out) { out[threadIdx.x]++; }

__global__ void meet(int* arrived) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x);
}

// Failures

__device__ int recurse(volatile int* above) {
  volatile int frame[1000];
  frame[0] = *above;
  return *above < 0 ? 0 : recurse(frame) + frame[0];
}

__global__ void fail(int* out, int how) {
  __syncthreads();
  if (blockIdx.x != 5 || threadIdx.x != 40) return;
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;
  switch (how) {
    case 0: *(int*)(size_t)out[0] = 1; break;
    case 1: out[1] = recurse(out); break;
    case 2: assert(out[0] > 0); break;                                       // assertion
    case 3: __trap();                                                        // trap
    case 4: asm volatile("mov.u32 %0, %%laneid;" : "=r"(out[0])); break;     // PTX
    case 5: cooperative_groups::this_grid().sync(); break;                   // grid
    case 6: increment<<<1, 1>>>(out); break;                                 // launch
    case 7: nvcuda::wmma::fill_fragment(tile, 0.f); break;                   // tensor cores
    case 8: out[0] = tex2D<float>(out[0], 0, 0); break;                      // texture
    case 9: surf2Dwrite(1.f, out[0], 0, 0); break;                           // surface
    case 10: out[1] = 1 << (32 + out[0]); break;                             // shift
    case 11: while (atomicAdd(out, 0) == 0); break;                          // spin
    case 12: for (volatile int* flag = out; *flag == 0;) out[1]++; break;
    case 13: out[1] = 7 / out[0]; break;
    case 14: out[1] = 3e9f + out[0]; break;                                  // conversion
  }
}

__global__ void barriers_until_told(volatile int* stop) {
  while (!__syncthreads_or(*stop)) continue;
}

__global__ void crossed_masks(int* out) { __syncwarp(threadIdx.x ? 7 : 3); }
