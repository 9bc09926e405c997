// cub's collectives of a block. The choice of algorithm matters only where it decides which thread gets which item.
#pragma once
#include <torchport_cuda/cub/basics.h>

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
enum BlockLoadAlgorithm {
  BLOCK_LOAD_DIRECT,
  BLOCK_LOAD_STRIPED,
  BLOCK_LOAD_VECTORIZE,
  BLOCK_LOAD_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED
};
enum BlockStoreAlgorithm {
  BLOCK_STORE_DIRECT,
  BLOCK_STORE_STRIPED,
  BLOCK_STORE_VECTORIZE,
  BLOCK_STORE_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED
};

template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1, int = 0>
struct BlockReduce : torchport_cuda::CubCollective {
  using CubCollective::CubCollective;

  // As in cub, only the first thread gets the result.
  template <class Combine>
  T Reduce(T value, Combine combine, int valid = X * Y * Z) {
    torchport_cuda::block_collective(value, [&](torchport_cuda::BlockValues<T> values) {
      int count = 0;
      while (count < std::min(valid, X * Y * Z) && values.has(count)) count++;
      if (count) values[0] = torchport_cuda::reduce_range<T>(values, 0, count, combine);
    });
    return value;
  }

  template <int N, class Combine>
  T Reduce(T (&items)[N], Combine combine) {
    return Reduce(torchport_cuda::reduce_range<T>(items, 0, N, combine), combine);
  }

  T Sum(T value, int valid = X * Y * Z) { return Reduce(value, cub::Sum(), valid); }
  template <int N>
  T Sum(T (&items)[N]) {
    return Reduce(items, cub::Sum());
  }
};

// Each scan takes one item or an array. Its optional last argument receives the total, or is called for a prefix.
template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1, int = 0>
struct BlockScan : torchport_cuda::CubCollective {
  using CubCollective::CubCollective;

  template <class In, class Out, class Combine, class... Last>
  void InclusiveScan(const In& in, Out& out, Combine combine, Last&... last) {
    scan(in, out, false, {}, combine, last...);
  }

  template <class In, class Out, class Combine, class... Last>
    requires std::is_invocable_v<Combine, T, T>
  void ExclusiveScan(const In& in, Out& out, T initial, Combine combine, Last&... last) {
    scan(in, out, true, initial, combine, last...);
  }

  template <class In, class Out, class Combine, class Callback>
    requires std::is_invocable_v<Combine, T, T>
  void ExclusiveScan(const In& in, Out& out, Combine combine, Callback& prefix) {
    scan(in, out, true, {}, combine, prefix);
  }

  template <class In, class Out, class... Last>
  void InclusiveSum(const In& in, Out& out, Last&... last) {
    scan(in, out, false, {}, Sum(), last...);
  }
  template <class In, class Out, class... Last>
  void ExclusiveSum(const In& in, Out& out, Last&... last) {
    scan(in, out, true, T{}, Sum(), last...);
  }

 private:
  struct Share {
    T total;                 // of the thread, and then of the block
    std::optional<T> below;  // of the threads before it
  };

  template <class In, class Out, class Combine, class... Last>
  static void scan(const In& in, Out& out, bool is_exclusive, std::optional<T> prefix, Combine combine, Last&... last) {
    if constexpr (!std::is_array_v<Out>) {
      T item[1] = {T(in)};
      scan(item, item, is_exclusive, prefix, combine, last...);
      out = item[0];
    } else {
      const auto join = [&](const std::optional<T>& left, const T& right) {
        return left ? T(combine(*left, right)) : right;
      };
      Share share{torchport_cuda::reduce_range<T>(in, 0, std::extent_v<Out>, combine), {}};
      torchport_cuda::block_collective(share, [&](torchport_cuda::BlockValues<Share> shares) {
        std::optional<T> total;
        for (unsigned rank = 0; shares.has(rank); rank++)
          shares[rank].below = total, total = join(total, shares[rank].total);
        for (unsigned rank = 0; shares.has(rank); rank++) shares[rank].total = *total;
      });
      (use_total(last, share.total, prefix), ...);
      if (share.below) prefix = join(prefix, *share.below);
      for (size_t i = 0; i < std::extent_v<Out>; i++) {
        const T through = join(prefix, in[i]);
        out[i] = is_exclusive ? prefix.value_or(through) : through;
        prefix = through;
      }
    }
  }

  static void use_total(T& result, const T& total, std::optional<T>&) { result = total; }

  // The first warp calls it, and the first thread's answer counts.
  template <class Callback>
  static void use_total(Callback& callback, const T& total, std::optional<T>& prefix) {
    if (torchport_cuda::thread_rank() < 32) prefix = callback(total);
    torchport_cuda::block_collective(prefix, [](torchport_cuda::BlockValues<std::optional<T>> prefixes) {
      for (unsigned rank = 1; prefixes.has(rank); rank++) prefixes[rank] = prefixes[0];
    });
  }
};

template <class T, int X, int N, BlockLoadAlgorithm algorithm = BLOCK_LOAD_DIRECT, int Y = 1, int Z = 1, int = 0>
struct BlockLoad : torchport_cuda::CubCollective {
  using CubCollective::CubCollective;

  template <class In, class... Default>
  void Load(In in, T (&items)[N], int valid = INT_MAX, Default... otherwise) {
    const int rank = torchport_cuda::thread_rank();
    for (int i = 0; i < N; i++) {
      const int at = algorithm == BLOCK_LOAD_STRIPED ? i * X * Y * Z + rank : rank * N + i;
      if (at < valid) items[i] = in[at];
      else ((items[i] = otherwise), ...);
    }
    if (algorithm == BLOCK_LOAD_TRANSPOSE) __syncthreads();  // cub's has one, and callers may count on it
  }
};

template <class T, int X, int N, BlockStoreAlgorithm algorithm = BLOCK_STORE_DIRECT, int Y = 1, int Z = 1, int = 0>
struct BlockStore : torchport_cuda::CubCollective {
  using CubCollective::CubCollective;

  template <class Out>
  void Store(Out out, T (&items)[N], int valid = INT_MAX) {
    if (algorithm == BLOCK_STORE_TRANSPOSE) __syncthreads();
    const int rank = torchport_cuda::thread_rank();
    for (int i = 0; i < N; i++) {
      const int at = algorithm == BLOCK_STORE_STRIPED ? i * X * Y * Z + rank : rank * N + i;
      if (at < valid) out[at] = items[i];
    }
  }
};

template <class Key, int X, int N, class Value = NullType, int = 4, bool = true,
          BlockScanAlgorithm = BLOCK_SCAN_WARP_SCANS>
struct BlockRadixSort : torchport_cuda::CubCollective {
  using CubCollective::CubCollective;

#define TORCHPORT_CUDA_BLOCK_SORT(name, descending, striped)                                      \
  void name(Key(&keys)[N], int first_bit = 0, int end_bit = 8 * sizeof(Key)) {                    \
    sort({keys, nullptr}, first_bit, end_bit, descending, striped);                               \
  }                                                                                               \
  void name(Key(&keys)[N], Value(&values)[N], int first_bit = 0, int end_bit = 8 * sizeof(Key)) { \
    sort({keys, values}, first_bit, end_bit, descending, striped);                                \
  }
  TORCHPORT_CUDA_BLOCK_SORT(Sort, false, false)
  TORCHPORT_CUDA_BLOCK_SORT(SortDescending, true, false)
  TORCHPORT_CUDA_BLOCK_SORT(SortBlockedToStriped, false, true)
  TORCHPORT_CUDA_BLOCK_SORT(SortDescendingBlockedToStriped, true, true)

 private:
  struct Items {
    Key* keys;
    Value* values;
  };

  static void sort(Items own, int first_bit, int end_bit, bool descending, bool striped) {
    torchport_cuda::block_collective(own, [&](torchport_cuda::BlockValues<Items> all) {
      std::vector<Key> keys;
      std::vector<Value> values;
      for (int rank = 0; rank < X; rank++) {
        keys.insert(keys.end(), all[rank].keys, all[rank].keys + N);
        if (own.values) values.insert(values.end(), all[rank].values, all[rank].values + N);
      }
      const auto order = torchport_cuda::radix_order(keys.data(), X * N, first_bit, end_bit, descending);
      for (int i = 0; i < X * N; i++) {
        const int rank = striped ? i % X : i / N, item = striped ? i / X : i % N;
        all[rank].keys[item] = keys[order[i]];
        if (own.values) all[rank].values[item] = values[order[i]];
      }
    });
  }
};

}  // namespace cub
