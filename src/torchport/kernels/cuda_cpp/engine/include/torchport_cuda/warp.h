// Barriers and warp operations.
#pragma once
#include <torchport_cuda/atomics.h>

TORCHPORT_CUDA_INLINE void __syncthreads() { torchport_cuda::barrier(); }
inline int __syncthreads_count(int vote) { return torchport_cuda::barrier(vote); }
inline int __syncthreads_or(int vote) { return torchport_cuda::barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return torchport_cuda::barrier(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { torchport_cuda::exchange(torchport_cuda::this_block(), mask, 0); }
inline unsigned __activemask(int line = __builtin_LINE()) { return torchport_cuda::converge(line); }
inline void __nanosleep(unsigned, torchport_cuda::Site site = torchport_cuda::Site::here()) {
  torchport_cuda::spin(site);
}

namespace torchport_cuda {

constexpr unsigned lane_up(unsigned lane, unsigned gap, unsigned width) {
  return (lane & (width - 1)) >= gap % kLanes ? lane - gap % kLanes : lane;
}

constexpr unsigned lane_down(unsigned lane, unsigned gap, unsigned width) {
  return (lane & (width - 1)) + gap % kLanes < width ? lane + gap % kLanes : lane;
}

constexpr unsigned lane_xor(unsigned lane, unsigned flipped, unsigned width) {
  return (lane ^ flipped % kLanes) <= (lane | (width - 1)) ? lane ^ flipped % kLanes : lane;
}

// The value of lane `source(own lane)`. CUDA leaves that of an absent lane undefined; GPUs give zero.
template <class T, class Source>
TORCHPORT_CUDA_INLINE T shuffle(unsigned mask, T value, Source source) {
  if constexpr (sizeof(T) <= 8) {
    Block& block = this_block();
    return from_bits<T>(block.received[source(exchange(block, mask, to_bits(value))) % kLanes]);
  } else {
    uint64_t words[(sizeof(T) + 7) / 8] = {};
    memcpy(words, (const void*)&value, sizeof value);
    for (uint64_t& word : words) word = shuffle(mask, word, source);
    memcpy((void*)&value, words, sizeof value);
    return value;
  }
}

// What the first lane does for all is kept out of line, so that the rest is small enough to be inlined.
template <class Work>
__attribute__((noinline)) void out_of_line(Work work) {
  work();
}

template <bool by_xor, class T, class Combine>
TORCHPORT_CUDA_INLINE void combine_by_halves(Block& block, Combine combine, unsigned first_gap, unsigned width) {
  T values[kLanes], others[kLanes];
  for (unsigned lane = 0; lane < kLanes; lane++) values[lane] = from_bits<T>(block.received[lane]);
#pragma GCC unroll 5
  for (unsigned gap = first_gap; gap; gap /= 2) {
#pragma GCC unroll 32
    for (unsigned lane = 0; lane < kLanes; lane++)
      others[lane] = values[by_xor ? lane_xor(lane, gap, width) : lane_down(lane, gap, width)];
    for (unsigned lane = 0; lane < kLanes; lane++) combine(values[lane], others[lane]);
    for (unsigned absent = ~block.present; absent; absent &= absent - 1)
      values[__builtin_ctz(absent)] = from_bits<T>(0);
  }
  for (unsigned lane = 0; lane < kLanes; lane++) block.received[lane] = to_bits(values[lane]);
}

// A whole loop `for (gap = first_gap; gap; gap /= 2) combine(value, shuffle(mask, value, gap, width))`, with one wait.
template <bool by_xor, class T, class Combine>
TORCHPORT_CUDA_INLINE void shuffle_by_halves(T& value, Combine combine, unsigned mask, unsigned first_gap,
                                             unsigned width = kLanes) {
  using Value = std::remove_cv_t<T>;
  Block& block = this_block();
  const unsigned lane = exchange(block, mask, to_bits<Value>(Value(value)));
  if (block.first_of_warp) [[unlikely]] {
    block.first_of_warp = false;
    if (first_gap == kLanes / 2 && width == kLanes)  // with these known, the compiler uses its own shuffles
      out_of_line([&block, combine] { combine_by_halves<by_xor, Value>(block, combine, kLanes / 2, kLanes); });
    else out_of_line([=, &block] { combine_by_halves<by_xor, Value>(block, combine, first_gap, width); });
  }
  value = from_bits<Value>(block.received[lane]);
}

// Each lane has sent its value, and above that its position. That of an absent lane is zero, so its value stays zero.
template <class T, class Position, class Combine>
TORCHPORT_CUDA_INLINE void combine_by_doubles(Block& block, Combine combine, unsigned end_gap, unsigned width) {
  T values[kLanes], others[kLanes];
  Position positions[kLanes];
  for (unsigned lane = 0; lane < kLanes; lane++)
    values[lane] = from_bits<T>(block.received[lane]), positions[lane] = block.received[lane] >> 32;
#pragma GCC unroll 5
  for (unsigned gap = 1; gap < end_gap; gap *= 2) {
#pragma GCC unroll 32
    for (unsigned lane = 0; lane < kLanes; lane++) others[lane] = values[lane_up(lane, gap, width)];
    for (unsigned lane = 0; lane < kLanes; lane++) {
      T combined = values[lane];
      combine(combined, others[lane]);
      values[lane] = positions[lane] >= Position(gap) ? combined : values[lane];
    }
  }
  for (unsigned lane = 0; lane < kLanes; lane++) block.received[lane] = to_bits(values[lane]);
}

// A whole loop `for (gap = 1; gap < end_gap; gap *= 2)`, in which the lanes with `position >= gap` combine their value
// with `shuffle_up(mask, value, gap, width)`. Returns false, having done nothing, for types that do not fit.
template <class T, class Position, class Gap, class Combine>
TORCHPORT_CUDA_INLINE bool shuffle_by_doubles(T& value, Position position, Gap, unsigned end_gap, Combine combine,
                                              unsigned mask, unsigned width = kLanes) {
  using Compared = decltype(position + Gap());
  using Value = std::remove_cv_t<T>;
  if constexpr (std::is_arithmetic_v<T> && sizeof(T) == 4 && std::is_integral_v<Compared> && sizeof(Compared) == 4) {
    Block& block = this_block();
    const unsigned lane = exchange(block, mask, uint64_t(Compared(position)) << 32 | to_bits<Value>(Value(value)));
    if (block.first_of_warp) [[unlikely]] {
      block.first_of_warp = false;
      if (end_gap == kLanes && width == kLanes)
        out_of_line([&block, combine] { combine_by_doubles<Value, Compared>(block, combine, kLanes, kLanes); });
      else out_of_line([=, &block] { combine_by_doubles<Value, Compared>(block, combine, end_gap, width); });
    }
    value = from_bits<Value>(block.received[lane]);
    return true;
  }
  return false;
}

// Every lane gets the reduction of all, combined as a tree of neighbours.
template <class T, class Combine>
TORCHPORT_CUDA_INLINE T reduce_lanes(unsigned mask, T value, Combine combine) {
  warp_collective(mask, value, [&](WarpValues<T> values) {
    T* lanes[kLanes];
    unsigned count = 0;
    for (unsigned lane = 0; lane < kLanes; lane++)
      if (values.has(lane)) lanes[count++] = &values[lane];
    for (unsigned gap = 1; gap < count; gap *= 2)
      for (unsigned i = 0; i + gap < count; i += 2 * gap) *lanes[i] = combine(*lanes[i], *lanes[i + gap]);
    for (unsigned i = 1; i < count; i++) *lanes[i] = *lanes[0];
  });
  return value;
}

// Every lane gets the combination of its value with those of the lanes below it.
template <class T, class Combine>
T scan_lanes(unsigned mask, T value, Combine combine) {
  warp_collective(mask, value, [&](WarpValues<T> values) {
    const T* below = nullptr;
    for (unsigned lane = 0; lane < kLanes; lane++) {
      if (!values.has(lane)) continue;
      if (below) values[lane] = combine(*below, values[lane]);
      below = &values[lane];
    }
  });
  return value;
}

// The mask of the caller's part of a warp that is split into parts of `width` lanes.
inline unsigned mask_of_part(unsigned width) {
  return width >= kLanes ? kAllLanes : ((1u << width) - 1) << lane() / width * width;
}

}  // namespace torchport_cuda

template <class T>
TORCHPORT_CUDA_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return torchport_cuda::shuffle(mask, value, [=](unsigned lane) { return (lane & -width) | (source & (width - 1)); });
}

template <class T>
TORCHPORT_CUDA_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned gap, int width = 32) {
  return torchport_cuda::shuffle(mask, value, [=](unsigned lane) { return torchport_cuda::lane_up(lane, gap, width); });
}

template <class T>
TORCHPORT_CUDA_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned gap, int width = 32) {
  return torchport_cuda::shuffle(mask, value,
                                 [=](unsigned lane) { return torchport_cuda::lane_down(lane, gap, width); });
}

template <class T>
TORCHPORT_CUDA_INLINE T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
  return torchport_cuda::shuffle(mask, value,
                                 [=](unsigned lane) { return torchport_cuda::lane_xor(lane, flipped, width); });
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  torchport_cuda::Block& block = torchport_cuda::this_block();
  torchport_cuda::exchange(block, mask, vote ? block.running->lane_bit : 0);
  if (std::exchange(block.first_of_warp, false))
    for (unsigned lane = 1; lane < 32; lane++) block.received[0] |= block.received[lane];
  return block.received[0];
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  torchport_cuda::Block& block = torchport_cuda::this_block();
  const uint64_t bits = torchport_cuda::to_bits(value);
  torchport_cuda::exchange(block, mask, bits);
  unsigned same = 0;
  for (unsigned lane = 0; lane < 32; lane++) same |= unsigned(block.received[lane] == bits) << lane;
  return same & block.present;
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* all_match) {
  const unsigned same = __match_any_sync(mask, value);
  *all_match = same == torchport_cuda::this_block().present;
  return *all_match ? mask : 0;
}

#define TORCHPORT_CUDA_REDUCE(name, T, result)                                         \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                            \
    return torchport_cuda::reduce_lanes(mask, value, [](T a, T b) { return result; }); \
  }
TORCHPORT_CUDA_REDUCE(add, int, a + b)
TORCHPORT_CUDA_REDUCE(add, unsigned, a + b)
TORCHPORT_CUDA_REDUCE(min, int, a < b ? a : b)
TORCHPORT_CUDA_REDUCE(min, unsigned, a < b ? a : b)
TORCHPORT_CUDA_REDUCE(max, int, a > b ? a : b)
TORCHPORT_CUDA_REDUCE(max, unsigned, a > b ? a : b)
TORCHPORT_CUDA_REDUCE(and, unsigned, a& b)
TORCHPORT_CUDA_REDUCE(or, unsigned, a | b)
TORCHPORT_CUDA_REDUCE(xor, unsigned, a ^ b)

// The forms from before CUDA 9 act on the lanes that are active.
#define __shfl(...) __shfl_sync(__activemask(), __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(__activemask(), __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(__activemask(), __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(__activemask(), __VA_ARGS__)
inline unsigned __ballot(int vote, int line = __builtin_LINE()) { return __ballot_sync(__activemask(line), vote); }
inline int __any(int vote, int line = __builtin_LINE()) { return __any_sync(__activemask(line), vote); }
inline int __all(int vote, int line = __builtin_LINE()) { return __all_sync(__activemask(line), vote); }
