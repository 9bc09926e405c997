// cub and thrust.
#include <thrust/binary_search.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/gather.h>
#include <thrust/host_vector.h>
#include <thrust/inner_product.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/remove.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>
#include <thrust/unique.h>

#include <cub/cub.cuh>

#include "expect.h"

struct Later {  // not commutative
  __host__ __device__ int operator()(int a, int b) const { return b ? b : a; }
};

struct IsOdd {
  __host__ __device__ bool operator()(int x) const { return x % 2; }
};

struct IsNear {
  __host__ __device__ bool operator()(int a, int b) const { return abs(a - b) < 2; }
};

struct RunningTotal {
  int total;
  __device__ int operator()(int more) { return (total += more) - more; }
};

template <class Collective>
__device__ Collective collective() {
  __shared__ typename Collective::TempStorage storage;
  return Collective(storage);
}

__device__ int scan_two_tiles(int t) {
  RunningTotal prefix{1000};
  int items[2], total;
  for (int tile = 0; tile < 2; tile++) {
    items[0] = 1, items[1] = 2;
    collective<cub::BlockScan<int, 64>>().ExclusiveSum(items, items, prefix);
    __syncthreads();
  }
  collective<cub::BlockScan<int, 64>>().InclusiveSum(1, items[0], total);
  return items[1] + 10000 * items[0] + 1000000 * total;
}

__device__ int scan_warp(int t) {
  int below, total;
  collective<cub::WarpScan<int>>().ExclusiveSum(2, below, total);
  return below + total;
}

CASE(collectives) {
  EXPECT_IN_BLOCK(96, (t == 0) * (collective<cub::BlockReduce<int, 96>>().Sum(t)), t ? 0 : 4560);
  EXPECT_IN_BLOCK(96, (t == 0) * (collective<cub::BlockReduce<int, 96>>().Reduce(t, Later(), 50)), t ? 0 : 49);
  EXPECT_IN_BLOCK(32, (t == 0) * collective<cub::WarpReduce<int>>().Sum(t, 5), t ? 0 : 10);
  EXPECT_IN_BLOCK(64, scan_two_tiles(t), 1193 + 3 * t + 10000 * (t + 1) + 64000000);
  EXPECT_IN_BLOCK(32, scan_warp(t), 2 * t + 64);
}

__global__ void sort_tile(float* keys, int valid) {
  float items[2];
  collective<cub::BlockLoad<float, 32, 2, cub::BLOCK_LOAD_WARP_TRANSPOSE>>().Load(keys, items, valid, -1e9f);
  collective<cub::BlockRadixSort<float, 32, 2>>().SortDescendingBlockedToStriped(items);
  collective<cub::BlockStore<float, 32, 2, cub::BLOCK_STORE_STRIPED>>().Store(keys, items, valid);
}

CASE(loading_sorting_and_storing_a_tile) {
  Array<float> keys{-1, 3, -2.5, 0, 7, 99};
  sort_tile<<<1, 32>>>(keys.data, 5);
  EXPECT_ALL(keys, 7, 3, 0, -1, -2.5, 99);
}

#define WITH_SCRATCH(function, ...)             \
  do {                                          \
    size_t bytes = 0;                           \
    function(nullptr, bytes, __VA_ARGS__);      \
    Array<char> scratch(bytes);                 \
    function(scratch.data, bytes, __VA_ARGS__); \
    cudaDeviceSynchronize();                    \
  } while (0)

CASE(whole_arrays) {
  Array<int> in{3, 3, -1, 4, 4, 4}, out(6), more(6), count(1), bounds{0, 2, 6};
  WITH_SCRATCH(cub::DeviceScan::ExclusiveSum, in.data, out.data, 6);
  EXPECT_ALL(out, 0, 3, 6, 5, 9, 13);
  WITH_SCRATCH(cub::DeviceScan::InclusiveSumByKey, in.data, in.data, out.data, 6);
  EXPECT_ALL(out, 3, 6, -1, 4, 8, 12);
  WITH_SCRATCH(cub::DeviceReduce::Min, in.data, out.data, 6);
  EXPECT(out[0], -1);
  WITH_SCRATCH(cub::DeviceSegmentedReduce::Sum, in.data, out.data, 2, bounds.data, bounds.data + 1);
  EXPECT_ALL(out, 6, 11);
  WITH_SCRATCH(cub::DeviceRunLengthEncode::Encode, in.data, out.data, more.data, count.data, 6);
  EXPECT_ALL(out, 3, -1, 4);
  EXPECT_ALL(more, 2, 1, 3);
  WITH_SCRATCH(cub::DeviceSelect::If, in.data, out.data, count.data, 6, IsOdd());
  EXPECT(count[0] * 10 + out[2], 29);
  WITH_SCRATCH(cub::DeviceSegmentedRadixSort::SortKeysDescending, in.data, out.data, 6, 2, bounds.data, bounds.data + 1);
  EXPECT_ALL(out, 3, 3, 4, 4, 4, -1);
}

CASE(extremes_of_halves) {
  Array<half> in{-3.f, -2.f, 5.f, 4.f}, out(2);
  WITH_SCRATCH(cub::DeviceReduce::Max, in.data, out.data, 2);
  WITH_SCRATCH(cub::DeviceReduce::Min, in.data + 2, out.data + 1, 2);
  EXPECT(float(out[0]) * 10 + float(out[1]), -16);
}

CASE(sorting_by_some_bits_is_stable) {
  Array<uint64_t> keys{0x521, 0x113, 0x922, 0x010}, spare_keys(4);
  Array<int> values{0, 1, 2, 3}, spare_values(4);
  cub::DoubleBuffer<uint64_t> key_buffers(keys.data, spare_keys.data);
  cub::DoubleBuffer<int> value_buffers(values.data, spare_values.data);
  WITH_SCRATCH(cub::DeviceRadixSort::SortPairs, key_buffers, value_buffers, 4, 4, 8);
  EXPECT_ALL(value_buffers.Current(), 1, 3, 0, 2);
}

CASE(long_sums_are_accurate) {
  thrust::device_vector<float> tenths(1 << 20, 0.1f);
  EXPECT(fabs(thrust::reduce(tenths.begin(), tenths.end()) - 104857.6) < 1, true);
  EXPECT(fabs(thrust::inner_product(tenths.begin(), tenths.end(), tenths.begin(), 0.f) - 10485.76) < 0.1, true);
  thrust::inclusive_scan(tenths.begin(), tenths.end(), tenths.begin());
  EXPECT(fabs(float(tenths.back()) - 104857.6) < 5, true);
}

CASE(thrust_algorithms) {
  thrust::device_vector<int> keys = std::vector<int>{5, 2, 5, 1, 2}, order(5), counts(5);
  thrust::sequence(order.begin(), order.end());
  thrust::stable_sort_by_key(thrust::cuda::par.on(0), keys.begin(), keys.end(), order.begin());
  thrust::host_vector<int> seen = order;
  EXPECT_ALL(seen, 3, 1, 4, 0, 2);
  const auto ends = thrust::reduce_by_key(keys.begin(), keys.end(), thrust::make_constant_iterator(1), thrust::make_discard_iterator(), counts.begin());
  EXPECT(ends.second - counts.begin(), 3);
  EXPECT_ALL((seen = counts), 1, 2, 2);
  thrust::lower_bound(keys.begin(), keys.end(), thrust::make_counting_iterator(1), thrust::make_counting_iterator(6), counts.begin());
  EXPECT_ALL((seen = counts), 0, 1, 3, 3, 3);
  EXPECT(thrust::transform_reduce(keys.begin(), keys.end(), IsOdd(), 10, thrust::plus<int>()), 13);
  EXPECT(thrust::unique_by_key(keys.begin(), keys.end(), order.begin()).first - keys.begin(), 3);
  EXPECT_ALL((seen = order), 3, 1, 0);
}

CASE(thrust_on_raw_memory) {
  Array<int> first{2, 1, 2, 1}, second{1, 9, 0, 3}, out(4);
  const auto pairs = thrust::make_zip_iterator(thrust::make_tuple(thrust::device_pointer_cast(first.data), thrust::device_ptr<int>(second.data)));
  thrust::sort(pairs, pairs + 4);
  EXPECT_ALL(second, 3, 9, 0, 1);
  thrust::gather(thrust::device, first.data, first.end(), second.data, out.data);
  EXPECT_ALL(out, 9, 9, 0, 0);
  EXPECT(thrust::remove_if(thrust::device, second.data, second.end(), IsOdd()) - second.data, 1);
  thrust::transform(thrust::device, first.data, first.end(), out.data, [] __device__(int x) { return (int)(x * 2e9f); });
  EXPECT_ALL(out, 2000000000, 2000000000, INT_MAX, INT_MAX);
}

CASE(where_thrust_differs_from_the_standard_library) {
  Array<int> chain{1, 2, 3, 4, 7};
  EXPECT(thrust::unique(thrust::device, chain.data, chain.end(), IsNear()) - chain.data, 2);
  EXPECT_ALL(chain, 1, 7);
  Array<float> keys{3, NAN, 1, -2, NAN, 2};
  thrust::sort(thrust::device, keys.data, keys.end());
  EXPECT_ALL(keys, -2, 1, 2, 3);
  thrust::sort(thrust::device, keys.data, keys.end(), thrust::greater<float>());
  EXPECT(keys[2] * 10 + keys[5], 28);
}
