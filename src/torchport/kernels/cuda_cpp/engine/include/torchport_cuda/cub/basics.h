// cub's small types and functors.
#pragma once
#include <torchport_cuda/algorithms.h>
#include <torchport_cuda/half.h>

#define CUB_VERSION 200700
#define CUB_MAJOR_VERSION 2
#define CUB_MINOR_VERSION 7
#define CUB_PTX_WARP_THREADS 32
#define CUB_WARP_THREADS(architecture) 32
#define CUB_MAX(a, b) ((b) > (a) ? (b) : (a))
#define CUB_MIN(a, b) ((b) < (a) ? (b) : (a))
#define CubDebug(error) (error)

namespace cub {

struct NullType {};
using Sum = std::plus<>;
using Equality = std::equal_to<>;
using Max = torchport_cuda::maximum<>;
using Min = torchport_cuda::minimum<>;

template <class T, class = ptrdiff_t> using CountingInputIterator = torchport_cuda::counting_iterator<T>;
template <class T, class = ptrdiff_t> using ConstantInputIterator = torchport_cuda::constant_iterator<T>;
template <class = ptrdiff_t> using DiscardOutputIterator = torchport_cuda::discard_iterator<>;
template <class T, class Function, class In, class = ptrdiff_t>
using TransformInputIterator = torchport_cuda::transform_iterator<Function, In, T>;

template <class K, class V>
struct KeyValuePair {
  using Key = K;
  using Value = V;
  K key;
  V value;
  KeyValuePair() = default;
  KeyValuePair(K key, V value) : key(key), value(value) {}
};

struct ArgMax {
  template <class Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};

struct ArgMin {
  template <class Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};

template <class T>
struct DoubleBuffer {
  T* d_buffers[2] = {};
  int selector = 0;
  DoubleBuffer() = default;
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
  T* Current() { return d_buffers[selector]; }
  T* Alternate() { return d_buffers[selector ^ 1]; }
};

inline unsigned LaneId() { return torchport_cuda::lane(); }
inline void CTA_SYNC() { __syncthreads(); }

}  // namespace cub

namespace torchport_cuda {

// The collectives here need no shared memory.
struct CubCollective {
  struct TempStorage {};
  CubCollective() = default;
  CubCollective(TempStorage&) {}
};

}  // namespace torchport_cuda
