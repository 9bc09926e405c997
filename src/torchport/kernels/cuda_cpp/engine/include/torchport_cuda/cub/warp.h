// cub's collectives of a warp.
#pragma once
#include <torchport_cuda/cub/basics.h>

namespace cub {

template <class T, int Lanes = 32, int = 0>
struct WarpReduce : torchport_cuda::CubCollective {
  static_assert((Lanes & (Lanes - 1)) == 0, "torchport has only warps whose size is a power of two");
  using CubCollective::CubCollective;

  template <class Combine>
  T Reduce(T value, Combine combine) {
    return torchport_cuda::reduce_lanes(torchport_cuda::mask_of_part(Lanes), value, combine);
  }

  template <class Combine>
  T Reduce(T value, Combine combine, int valid) {
    const unsigned mask = torchport_cuda::mask_of_part(Lanes);
    return __shfl_sync(mask, torchport_cuda::scan_lanes(mask, value, combine), std::min(valid, Lanes) - 1, Lanes);
  }

  T Sum(T value) { return Reduce(value, cub::Sum()); }
  T Sum(T value, int valid) { return Reduce(value, cub::Sum(), valid); }
};

template <class T, int Lanes = 32, int = 0>
struct WarpScan : torchport_cuda::CubCollective {
  static_assert((Lanes & (Lanes - 1)) == 0, "torchport has only warps whose size is a power of two");
  using CubCollective::CubCollective;

  T Broadcast(T value, unsigned lane) { return __shfl_sync(mask(), value, lane, Lanes); }

  template <class Combine, class... Total>
  void InclusiveScan(T value, T& result, Combine combine, Total&... total) {
    result = torchport_cuda::scan_lanes(mask(), value, combine);
    ((total = Broadcast(result, Lanes - 1)), ...);
  }

  template <class Combine, class... Total>
    requires std::is_invocable_v<Combine, T, T>
  void ExclusiveScan(T value, T& result, T initial, Combine combine, Total&... total) {
    InclusiveScan(value, value, combine, total...);
    value = __shfl_up_sync(mask(), value, 1, Lanes);
    result = LaneId() % Lanes ? T(combine(initial, value)) : initial;
  }

  template <class... Total>
  void InclusiveSum(T value, T& result, Total&... total) {
    InclusiveScan(value, result, Sum(), total...);
  }
  template <class... Total>
  void ExclusiveSum(T value, T& result, Total&... total) {
    ExclusiveScan(value, result, T{}, Sum(), total...);
  }

 private:
  static unsigned mask() { return torchport_cuda::mask_of_part(Lanes); }
};

template <int Lanes, class T>
T ShuffleIndex(T value, int lane, unsigned mask) {
  return __shfl_sync(mask, value, lane, Lanes);
}

template <int Lanes, class T>
T ShuffleUp(T value, int gap, int first_lane, unsigned mask) {
  const T other = __shfl_up_sync(mask, value, gap, Lanes);
  return int(LaneId() % Lanes) - gap >= first_lane ? other : value;
}

template <int Lanes, class T>
T ShuffleDown(T value, int gap, int last_lane, unsigned mask) {
  const T other = __shfl_down_sync(mask, value, gap, Lanes);
  return int(LaneId() % Lanes) + gap <= last_lane ? other : value;
}

}  // namespace cub
