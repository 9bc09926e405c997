// Cooperative groups.
#pragma once
#include <torchport_cuda/cuda.h>

namespace cooperative_groups {

// Some lanes of the caller's warp.
class coalesced_group {
 public:
  explicit coalesced_group(unsigned mask, unsigned meta_rank = 0, unsigned meta_size = 1)
      : mask_(mask),
        rank_(__popc(mask & ((1u << torchport_cuda::lane()) - 1))),
        meta_rank_(meta_rank),
        meta_size_(meta_size) {}

  unsigned mask() const { return mask_; }
  unsigned size() const { return __popc(mask_); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const { return rank_; }
  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_size_; }
  void sync() const { __syncwarp(mask_); }

  template <class T> T shfl(T value, unsigned rank) const { return from_rank(value, rank % size()); }
  template <class T> T shfl_up(T value, unsigned gap) const { return from_rank(value, rank_ - gap); }
  template <class T> T shfl_down(T value, unsigned gap) const { return from_rank(value, rank_ + gap); }
  int any(int vote) const { return __any_sync(mask_, vote); }
  int all(int vote) const { return __all_sync(mask_, vote); }
  unsigned ballot(int vote) const { return by_rank(__ballot_sync(mask_, vote)); }
  template <class T> unsigned match_any(T value) const { return by_rank(__match_any_sync(mask_, value)); }
  template <class T> unsigned match_all(T value, int& same) const {
    return by_rank(__match_all_sync(mask_, value, &same));
  }

 private:
  template <class T>
  T from_rank(T value, unsigned rank) const {
    unsigned from_there = mask_;
    for (unsigned below = rank < size() ? rank : rank_; below; below--) from_there &= from_there - 1;
    return __shfl_sync(mask_, value, __ffs(from_there) - 1);
  }

  unsigned by_rank(unsigned lanes) const {
    if (mask_ == torchport_cuda::kAllLanes) return lanes;
    unsigned ranks = 0;
    for (unsigned rest = mask_, rank = 0; rest; rest &= rest - 1, rank++)
      ranks |= unsigned((lanes & rest & -rest) != 0) << rank;
    return ranks;
  }

  unsigned mask_, rank_, meta_rank_, meta_size_;
};

template <unsigned Size, class Parent = void>
class thread_block_tile : public coalesced_group {
  static_assert(Size <= 32, "torchport has no tiles of more than 32 threads");

 public:
  thread_block_tile(unsigned parent_rank, unsigned parent_size)
      : coalesced_group(torchport_cuda::mask_of_part(Size), parent_rank / Size, (parent_size + Size - 1) / Size) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& other) : coalesced_group(other) {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  template <class T> T shfl(T value, int rank) const { return __shfl_sync(mask(), value, rank, Size); }
  template <class T> T shfl_up(T value, unsigned gap) const { return __shfl_up_sync(mask(), value, gap, Size); }
  template <class T> T shfl_down(T value, unsigned gap) const { return __shfl_down_sync(mask(), value, gap, Size); }
  template <class T> T shfl_xor(T value, unsigned flipped) const {
    return __shfl_xor_sync(mask(), value, flipped, Size);
  }
};

class thread_block {
 public:
  static void sync() { __syncthreads(); }
  static unsigned size() { return torchport_cuda::this_block().size; }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() { return torchport_cuda::thread_rank(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

class grid_group {
 public:
  static void sync(torchport_cuda::Site site = torchport_cuda::Site::here()) {
    if (num_blocks() > 1) torchport_cuda::refuse("a barrier across blocks", site);
    __syncthreads();
  }
  static bool is_valid() { return num_blocks() == 1; }
  static unsigned long long num_blocks() { return uint64_t(gridDim.x) * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return (uint64_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static unsigned long long size() { return num_blocks() * thread_block::size(); }
  static unsigned long long num_threads() { return size(); }
  static unsigned long long thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_blocks() { return gridDim; }
};

// A block, or some lanes of a warp.
class thread_group {
 public:
  thread_group(thread_block) : mask_(0), rank_(thread_block::thread_rank()), size_(thread_block::size()) {}
  thread_group(const coalesced_group& lanes) : mask_(lanes.mask()), rank_(lanes.thread_rank()), size_(lanes.size()) {}

  void sync() const { mask_ ? __syncwarp(mask_) : __syncthreads(); }
  unsigned size() const { return size_; }
  unsigned num_threads() const { return size_; }
  unsigned thread_rank() const { return rank_; }

 private:
  unsigned mask_, rank_, size_;
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline thread_block_tile<1> this_thread() { return {0, 1}; }
inline coalesced_group coalesced_threads(int line = __builtin_LINE()) { return coalesced_group(__activemask(line)); }

inline void sync(const thread_group& group) { group.sync(); }
inline void sync(grid_group grid, torchport_cuda::Site site = torchport_cuda::Site::here()) { grid.sync(site); }

template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return {parent.thread_rank(), parent.size()};
}

inline thread_group tiled_partition(thread_block, unsigned size) {
  return coalesced_group(torchport_cuda::mask_of_part(size));
}

inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  const unsigned all = parent.mask(), chosen = __ballot_sync(all, side);
  if (chosen == all || !chosen) return coalesced_group(all);
  return coalesced_group(side ? chosen : all & ~chosen, side, 2);
}

// The parts are numbered by their first lanes.
template <class Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  if constexpr (std::is_same_v<Label, bool>) return binary_partition(parent, label);
  const unsigned part = __match_any_sync(parent.mask(), label), first = part & -part;
  const unsigned firsts = __ballot_sync(parent.mask(), first == 1u << torchport_cuda::lane());
  return coalesced_group(part, __popc(firsts & (first - 1)), __popc(firsts));
}

#define TORCHPORT_CUDA_GROUP_OPERATION(name, result) \
  template <class T>                                 \
  struct name {                                      \
    T operator()(T a, T b) const { return result; }  \
  };
TORCHPORT_CUDA_GROUP_OPERATION(plus, a + b)
TORCHPORT_CUDA_GROUP_OPERATION(less, b < a ? b : a)
TORCHPORT_CUDA_GROUP_OPERATION(greater, a < b ? b : a)
TORCHPORT_CUDA_GROUP_OPERATION(bit_and, a& b)
TORCHPORT_CUDA_GROUP_OPERATION(bit_or, a | b)
TORCHPORT_CUDA_GROUP_OPERATION(bit_xor, a ^ b)

template <class T, class Combine>
TORCHPORT_CUDA_INLINE auto reduce(const coalesced_group& group, T value, Combine combine) {
  return torchport_cuda::reduce_lanes<decltype(combine(value, value))>(group.mask(), value, combine);
}

template <class T, class Combine = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  return torchport_cuda::scan_lanes(group.mask(), value, combine);
}

template <class T, class Combine = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  const T below = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? below : T{};
}

}  // namespace cooperative_groups
