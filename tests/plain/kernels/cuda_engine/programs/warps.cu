// Warp operations and cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "expect.h"

namespace cg = cooperative_groups;
constexpr unsigned ALL = 0xffffffff;

CASE(shuffles) {
  EXPECT_IN_BLOCK(64, __shfl_sync(ALL, t, 37), t / 32 * 32 + 5);
  EXPECT_IN_BLOCK(64, __shfl_sync(ALL, t + 0.5, t - 1, 8), t / 8 * 8 + (t + 7) % 8 + 0.5);
  EXPECT_IN_BLOCK(64, __shfl_up_sync(ALL, t, 3, 16), t % 16 < 3 ? t : t - 3);
  EXPECT_IN_BLOCK(64, __shfl_down_sync(ALL, 1ll << 40 | t, 5), 1ll << 40 | (t % 32 > 26 ? t : t + 5));
  EXPECT_IN_BLOCK(64, __shfl_xor_sync(ALL, t, 8, 8), t & 8 ? t - 8 : t);
  EXPECT_IN_BLOCK(32, t % 2 ? __shfl_sync(0xaaaaaaaa, t, 3) : __shfl_xor_sync(0x55555555, t, 2), t % 2 ? 3 : t ^ 2);
  // CUDA leaves this undefined, and reductions in blocks that end within a warp count on it.
  EXPECT_IN_BLOCK(40, __shfl_down_sync(ALL, t + 1, 4), t >= 36 ? 0 : t % 32 > 27 ? t + 1 : t + 5);
}

CASE(votes) {
  EXPECT_IN_BLOCK(40, __ballot_sync(ALL, t % 4 == 0), t < 32 ? 0x11111111 : 0x11);
  EXPECT_IN_BLOCK(64, __any_sync(ALL, t == 40) + 2 * __all_sync(ALL, t != 40), t < 32 ? 2 : 1);
  EXPECT_IN_BLOCK(32, __match_any_sync(ALL, t / 4), 15u << t / 4 * 4);
  EXPECT_IN_BLOCK(32, __reduce_add_sync(ALL, t) + __reduce_max_sync(ALL, -t) + __reduce_or_sync(ALL, 1024u * t), 496 + 31 * 1024);
}

__device__ unsigned active_by_branch(int t) {
  if (t % 4 == 0) return __activemask();
  return ~__activemask();
}

__device__ __forceinline__ int take_slot(int* counter) {
  const auto active = cg::coalesced_threads();
  int first = 0;
  if (active.thread_rank() == 0) first = atomicAdd(counter, active.size());
  return active.shfl(first, 0) + active.thread_rank();
}

__device__ __forceinline__ int take_slot_and_rejoin(int* counter, bool wants_one) {
  if (wants_one) take_slot(counter);
  return __popc(__activemask());
}

__global__ void split_by_slots(int* counts) {
  if (threadIdx.x % 4) take_slot(counts);
  else counts[3] = take_slot(counts + 1) >= 0;
  __syncwarp();
  counts[4] = take_slot_and_rejoin(counts + 2, threadIdx.x < 5);
}

__device__ int counts_in_nested_loops(int t) {
  int counts = 0;
  for (int outer = 0; outer < 2; outer++)
    for (int inner = 0; inner <= t % 2; inner++)
      if (t < 8) counts = 10 * counts + __popc(__activemask());
  return counts;
}

#define ACTIVE() __activemask()
#define COUNT_ACTIVE() __popc(ACTIVE())
__device__ __forceinline__ int count_if(bool wanted) { return wanted ? COUNT_ACTIVE() : 0; }

// Half of the lanes have their turn in each round.
__device__ int counts_by_turns(int t) {
  int counts = 0, round = 0;
  for (int i = 0; i < 2; i++) counts += count_if(t % 2 == i);
  for (int i = 0; i < 2; i++) switch ((t + i) % 2) {
      case 0: counts += 10 * __popc(__activemask());
    }
  do {
    if (t % 2 == round) counts += 100 * __popc(__activemask());
  } while (++round < 2);
  if (t < 5) return counts + 1000 * count_if(true);
  return counts - 1000 * count_if(true);
}

#define UP_TO(i, n) for (int i = 0; i < (n); i++)
#define TWICE(i) UP_TO(i, 2)
struct Turn {
  __device__ int count(bool wanted) const;
};
__device__ int Turn::count(bool wanted) const { return wanted ? __popc(__activemask()) : 0; }

__device__ int counts_by_hidden_turns(int t) {
  int counts = 0;
  TWICE(i) {
    if (t % 2 == i) counts += __popc(__activemask());
  }
  const auto active = [&](bool wanted) { return wanted ? __popc(__activemask()) : 0; };
  for (int i = 0; i < 2; i++) counts += 10 * active(t % 2 == i);
  for (int i = 0; i < 2; i++) counts += 100 * Turn().count(t % 2 == i);
  return counts;
}

CASE(active_lanes) {
  EXPECT_IN_BLOCK(8, counts_by_hidden_turns(t), 444);
  EXPECT_IN_BLOCK(8, counts_in_nested_loops(t), t % 2 ? 8484 : 88);
  EXPECT_IN_BLOCK(8, counts_by_turns(t), t < 5 ? 5444 : -2556);
  EXPECT_IN_BLOCK(32, active_by_branch(t), 0x11111111);
  Array<int> counts(5);
  split_by_slots<<<1, 32>>>(counts.data);
  EXPECT_ALL(counts, 24, 8, 5, 1, 32);
}

template <int Width>
__device__ float sum_by_xor(float value) {
  for (int gap = Width / 2; gap > 0; gap >>= 1) value += __shfl_xor_sync(ALL, value, gap, Width);
  return value;
}

__device__ float max_by_down(float value) {
#pragma unroll
  for (int gap = warpSize / 2; gap > 0; gap /= 2) {
    value = fmaxf(value, __shfl_down_sync(ALL, value, gap));
  }
  return value;
}

__device__ int sum_by_down(int value, int first_gap) {
  for (int gap = first_gap; gap; gap >>= 1) value = value + __shfl_down_sync(ALL, value, gap);
  return value;
}

CASE(reductions_by_shuffling) {
  EXPECT_IN_BLOCK(64, sum_by_xor<32>(t), t < 32 ? 496 : 1520);
  EXPECT_IN_BLOCK(64, sum_by_xor<4>(t), t / 4 * 16 + 6);
  EXPECT_IN_BLOCK(64, max_by_down(-t), -t);
  EXPECT_IN_BLOCK(32, sum_by_down(t, 1), t < 31 ? 2 * t + 1 : 62);
  // nvcc leaves out a shuffle of a value that it knows all lanes to share.
  EXPECT_IN_BLOCK(40, sum_by_down(1 + opaque(t) / 64, 16), t < 32 ? 32 : 40 - t);
  EXPECT_IN_BLOCK(32, sum_by_down(t, 0), t);
}

template <class T, int Width>
__device__ T running_sum(T value, int lane) {
  for (int gap = 1; gap <= Width; gap <<= 1) {
    const T below = __shfl_up_sync(ALL, value, gap, Width);
    if (lane >= gap) value += below;
  }
  return value;
}

__device__ float running_max(float value) {
  for (unsigned gap = 1; gap < 8; gap *= 2) {
    auto below = __shfl_up_sync(ALL, value, gap);
    if ((threadIdx.x & 31) >= gap) {
      value = fmaxf(value, below);
    }
  }
  return value;
}

CASE(scans_by_shuffling) {
  EXPECT_IN_BLOCK(40, (running_sum<int, 32>(3, t % 32)), t % 32 * 3 + 3);
  EXPECT_IN_BLOCK(32, (running_sum<double, 8>(1, t % 8)), t % 8 + 1);
  EXPECT_IN_BLOCK(32, (running_sum<float, 4>(1, t % 8 - 4)), t % 8 < 4 ? 1 : t % 4 + 1);
  EXPECT_IN_BLOCK(64, running_max(-t), t % 32 < 7 ? t % 32 - t : 7 - t);
}

__device__ int sum_in_step(int t) {
  __shared__ int parts[64];
  parts[t] = t;
  __syncthreads();
  if (t < 32) {
    volatile int* part = parts;
    int sum = part[t];
    for (int gap = 32; gap; gap /= 2) {
      sum += part[t + gap];
      part[t] = sum;
    }
  }
  __syncthreads();
  return parts[0];
}

// Each lane has its first turn in another round.
__device__ int spread_in_step(int t) {
  __shared__ int parts[32];
  volatile int* part = parts;
  part[t] = t == 0;
  for (int half = 1; half < 16; half *= 2)
    if (t < half) part[t + half] = part[t] + 1;
  for (int half = 16; half < 32; half *= 2) {
    if (t >= half) continue;
    part[t + half] = part[t] + 1;
  }
  __syncwarp();
  return parts[t];
}

#define LEAVE_IF(condition) \
  if (condition) break
__device__ int rounds_before_a_hidden_break(int t) {
  int rounds = 0;
  for (int i = 0; i < 8; i++) {
    LEAVE_IF(i == 3);
    if (t < 16) rounds += __activemask() >> t & 1;
  }
  return rounds;
}

CASE(lanes_in_step_through_a_volatile_pointer) {
  EXPECT_IN_BLOCK(32, rounds_before_a_hidden_break(t), t < 16 ? 3 : 0);
  EXPECT_IN_BLOCK(64, sum_in_step(t), 2016);
  EXPECT_IN_BLOCK(32, spread_in_step(t), 1 + __builtin_popcount(t));
}

template <int Size>
__device__ cg::thread_block_tile<Size> tile() {
  return cg::tiled_partition<Size>(cg::this_thread_block());
}

__device__ int rank_among_odd(int t) {
  const auto odd = cg::binary_partition(tile<32>(), t % 2 == 1);
  return odd.thread_rank() + 100 * odd.shfl(t, 2) + 10000 * odd.size();
}

CASE(groups) {
  EXPECT_IN_BLOCK(64, tile<8>().thread_rank() + 10 * tile<8>().meta_group_rank() + 100 * tile<8>().meta_group_size(), t % 8 + t / 8 * 10 + 800);
  EXPECT_IN_BLOCK(64, cg::reduce(tile<16>(), t, cg::plus<int>()), t / 16 * 256 + 120);
  EXPECT_IN_BLOCK(64, cg::reduce(tile<32>(), float(t), cg::greater<float>()), t | 31);
  EXPECT_IN_BLOCK(64, cg::inclusive_scan(tile<4>(), 2) + 10 * cg::exclusive_scan(tile<4>(), 1), t % 4 * 12 + 2);
  EXPECT_IN_BLOCK(64, tile<8>().ballot(t % 8 == 1) + 10 * tile<8>().shfl_down(t, 1), 2 + 10 * (t % 8 == 7 ? t : t + 1));
  EXPECT_IN_BLOCK(32, tile<4>().shfl(make_float3(0, 0, t), 1).z, t / 4 * 4 + 1);
  EXPECT_IN_BLOCK(32, rank_among_odd(t), t / 2 + 100 * (4 + t % 2) + 160000);
  EXPECT_IN_BLOCK(32, cg::labeled_partition(tile<32>(), t % 3).size(), t % 3 == 2 ? 10 : 11);
  EXPECT_IN_BLOCK(32, cg::labeled_partition(tile<32>(), (t + 1) % 3).meta_group_rank(), t % 3);
  EXPECT_IN_BLOCK(32, cg::binary_partition(tile<16>(), t < 3).meta_group_rank(), t < 3);
  EXPECT_IN_BLOCK(32, cg::binary_partition(tile<16>(), t < 3).meta_group_size(), t < 16 ? 2 : 1);
  EXPECT_IN_BLOCK(40, cg::this_grid().thread_rank() + cg::this_thread_block().size(), t + 40);
}
