// The kernels of cuda_kernels.py, written as for a GPU.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

// No barrier

__global__ void bias_activation(const float* x, const float* bias, float* y, int count, int plane, int channels) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float v = x[i] + bias[i / plane % channels];
  y[i] = (v > 0 ? v : v * 0.2f) * 1.5f;
}

__global__ void bilinear_sampling(const float* image, const float* where, float* out, int count, int side, int points) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += blockDim.x * gridDim.x) {
    const float* plane = image + i / points * side * side;
    const float x = where[i % points * 2] * (side - 1), y = where[i % points * 2 + 1] * (side - 1);
    const int left = floorf(x), top = floorf(y);
    const float a = x - left, b = y - top, *corner = plane + top * side + left;
    out[i] = (1 - b) * ((1 - a) * corner[0] + a * corner[1]) + b * ((1 - a) * corner[side] + a * corner[side + 1]);
  }
}

__global__ void scatter_add(const float* x, const int64_t* rows, float* out, int count, int width) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(out + rows[i / width] * width + i % width, x[i]);
}

// Barriers

__device__ float distance2(float3 a, float3 b) {
  return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y) + (a.z - b.z) * (a.z - b.z);
}

__global__ void chamfer(const float3* a, const float3* b, float* nearest, int count) {
  __shared__ float3 chunk[256];
  const float3 own = a[blockIdx.x * 256 + threadIdx.x];
  float best = FLT_MAX;
  for (int start = 0; start < count; start += 256) {
    chunk[threadIdx.x] = b[start + threadIdx.x];
    __syncthreads();
    for (int k = 0; k < 256; k++) {
      const float distance = distance2(own, chunk[k]);
      if (distance < best) best = distance;
    }
    __syncthreads();
  }
  nearest[blockIdx.x * 256 + threadIdx.x] = best;
}

__global__ void fir_filter(const float* x, const float* taps, float* y, int side) {
  __shared__ float tile[19][19];
  const int wide = side + 3;
  x += (blockIdx.z * wide + blockIdx.y * 16) * wide + blockIdx.x * 16;
  for (int i = threadIdx.y * 16 + threadIdx.x; i < 19 * 19; i += 256) tile[i / 19][i % 19] = x[i / 19 * wide + i % 19];
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (int k = 0; k < 16; k++) sum += tile[threadIdx.y + k / 4][threadIdx.x + k % 4] * taps[k];
  y[(blockIdx.z * side + blockIdx.y * 16 + threadIdx.y) * side + blockIdx.x * 16 + threadIdx.x] = sum;
}

__global__ void furthest_points(const float3* cloud, float* nearest, int64_t* chosen, int count, int rounds) {
  __shared__ float far[512];
  __shared__ int which[512];
  cloud += blockIdx.x * count, nearest += blockIdx.x * count, chosen += blockIdx.x * rounds;
  const int me = threadIdx.x;
  for (int round = 0, last = 0; round < rounds; round++) {
    if (me == 0) chosen[round] = last;
    float best = -1;
    int best_index = 0;
    for (int i = me; i < count; i += 512) {
      const float distance = nearest[i] = min(round ? nearest[i] : 1e9f, distance2(cloud[i], cloud[last]));
      if (distance > best) best = distance, best_index = i;
    }
    far[me] = best, which[me] = best_index;
    __syncthreads();
    for (int half = 256; half > 0; half >>= 1) {
      if (me < half && far[me + half] > far[me]) far[me] = far[me + half], which[me] = which[me + half];
      __syncthreads();
    }
    last = which[0];
  }
}

__global__ void recurrence(const float* keys, const float* values, float* out, int steps) {
  __shared__ float key[64];
  float state[64] = {};
  for (int step = 0; step < steps; step++) {
    const int at = (blockIdx.x * steps + step) * 64 + threadIdx.x;
    __syncthreads();
    key[threadIdx.x] = keys[at];
    __syncthreads();
    const float value = values[at];
    float sum = 0;
#pragma unroll
    for (int j = 0; j < 64; j++) state[j] = state[j] * 0.5f + key[j] * value, sum += key[j] * state[j];
    out[at] = sum;
  }
}

// Warp operations

__device__ float warp_sum(float value) {
  for (int gap = 16; gap > 0; gap >>= 1) value += __shfl_xor_sync(0xffffffff, value, gap);
  return value;
}

__global__ void rms_norm(const float* x, float* y, int width) {
  __shared__ float parts[32];
  x += blockIdx.x * width, y += blockIdx.x * width;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += x[i] * x[i];
  squares = warp_sum(squares);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? parts[threadIdx.x % 32] : 0);
  const float scale = rsqrtf(squares / width + 1e-6f);
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[i] = x[i] * scale;
}

__global__ void softmax(const float* x, float* y, int width) {
  namespace cg = cooperative_groups;
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  x += row * width, y += row * width;
  float most = -INFINITY, sum = 0;
  for (int i = warp.thread_rank(); i < width; i += 32) most = fmaxf(most, x[i]);
  most = cg::reduce(warp, most, cg::greater<float>());
  for (int i = warp.thread_rank(); i < width; i += 32) sum += y[i] = __expf(x[i] - most);
  sum = cg::reduce(warp, sum, cg::plus<float>());
  for (int i = warp.thread_rank(); i < width; i += 32) y[i] /= sum;
}

__global__ void correlation(const float* a, const float* b, float* out, int channels, int shifts) {
  for (int shift = 0; shift < shifts; shift++) {
    float sum = 0;
    for (int c = threadIdx.x; c < channels; c += 32)
      sum += a[blockIdx.x * channels + c] * b[(blockIdx.x + shift) * channels + c];
    for (int gap = 16; gap > 0; gap /= 2) sum += __shfl_down_sync(0xffffffff, sum, gap);
    if (threadIdx.x == 0) out[blockIdx.x * shifts + shift] = sum;
  }
}

__global__ void prefix_sum(const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = x[i];
  for (int gap = 1; gap < 32; gap *= 2) {
    const float below = __shfl_up_sync(0xffffffff, sum, gap);
    if (threadIdx.x % 32 >= gap) sum += below;
  }
  y[i] = sum;
}
