// cub's algorithms over whole arrays. They run on the calling thread, and ignore their last arguments: the stream.
#pragma once
#include <torchport_cuda/cub/basics.h>

namespace torchport_cuda {

// A call without scratch memory only asks how much it needs.
template <class Work>
cudaError_t unless_sizing(void* scratch, size_t& bytes, Work work) {
  if (scratch) work();
  else bytes = 1;
  return cudaSuccess;
}

// cub sums in the output's type, unless the output has none.
template <class In, class Out>
using TotalOf = std::conditional_t<std::is_void_v<ValueOf<Out>> || std::is_same_v<ValueOf<Out>, Discarded>, ValueOf<In>,
                                   ValueOf<Out>>;

template <class Combine, class A, class B>
using Combined = std::decay_t<std::invoke_result_t<Combine&, A, B>>;

template <class Key, class Value>
void sort_range(const Key* keys, Key* sorted_keys, const Value* values, Value* sorted_values, size_t first, size_t end,
                int first_bit, int end_bit, bool descending) {
  if (first >= end) return;
  const auto order = radix_order(keys + first, end - first, first_bit, end_bit, descending);
  permute(keys + first, sorted_keys + first, order);
  if (values) permute(values + first, sorted_values + first, order);
}

}  // namespace torchport_cuda

#define TORCHPORT_CUDA_CUB(name, ...) \
  static cudaError_t name(void* scratch, size_t& bytes, __VA_ARGS__, cudaStream_t = nullptr, bool = false)
#define TORCHPORT_CUDA_WORK(...) return torchport_cuda::unless_sizing(scratch, bytes, [&] { __VA_ARGS__; })

namespace cub {

using torchport_cuda::Combined;
using torchport_cuda::TotalOf;
using torchport_cuda::ValueOf;

struct DeviceScan {
  template <class In, class Out, class Combine>
  TORCHPORT_CUDA_CUB(InclusiveScan, In in, Out out, Combine combine, ptrdiff_t count) {
    TORCHPORT_CUDA_WORK(
        torchport_cuda::scan_range<Combined<Combine, ValueOf<In>, ValueOf<In>>>(in, out, 0, count, combine));
  }
  template <class In, class Out, class Combine, class T>
  TORCHPORT_CUDA_CUB(ExclusiveScan, In in, Out out, Combine combine, T initial, ptrdiff_t count) {
    TORCHPORT_CUDA_WORK(
        torchport_cuda::scan_range<Combined<Combine, T, ValueOf<In>>>(in, out, 0, count, combine, initial));
  }
  template <class In, class Out>
  TORCHPORT_CUDA_CUB(InclusiveSum, In in, Out out, ptrdiff_t count) {
    return InclusiveScan(scratch, bytes, in, out, Sum(), count);
  }
  template <class In, class Out>
  TORCHPORT_CUDA_CUB(ExclusiveSum, In in, Out out, ptrdiff_t count) {
    return ExclusiveScan(scratch, bytes, in, out, Sum(), ValueOf<In>{}, count);
  }

  template <class Keys, class In, class Out, class Combine, class Equal = Equality>
  TORCHPORT_CUDA_CUB(InclusiveScanByKey, Keys keys, In in, Out out, Combine combine, ptrdiff_t count,
                     Equal equal = {}) {
    TORCHPORT_CUDA_WORK(
        torchport_cuda::for_each_run(keys, count, equal, [&](ptrdiff_t, ptrdiff_t first, ptrdiff_t end) {
          torchport_cuda::scan_range<Combined<Combine, ValueOf<In>, ValueOf<In>>>(in, out, first, end, combine);
        }));
  }
  template <class Keys, class In, class Out, class Combine, class T, class Equal = Equality>
  TORCHPORT_CUDA_CUB(ExclusiveScanByKey, Keys keys, In in, Out out, Combine combine, T initial, ptrdiff_t count,
                     Equal equal = {}) {
    TORCHPORT_CUDA_WORK(
        torchport_cuda::for_each_run(keys, count, equal, [&](ptrdiff_t, ptrdiff_t first, ptrdiff_t end) {
          torchport_cuda::scan_range<Combined<Combine, T, ValueOf<In>>>(in, out, first, end, combine, initial);
        }));
  }
  template <class Keys, class In, class Out, class Equal = Equality>
  TORCHPORT_CUDA_CUB(InclusiveSumByKey, Keys keys, In in, Out out, ptrdiff_t count, Equal equal = {}) {
    return InclusiveScanByKey(scratch, bytes, keys, in, out, Sum(), count, equal);
  }
  template <class Keys, class In, class Out, class Equal = Equality>
  TORCHPORT_CUDA_CUB(ExclusiveSumByKey, Keys keys, In in, Out out, ptrdiff_t count, Equal equal = {}) {
    return ExclusiveScanByKey(scratch, bytes, keys, in, out, Sum(), ValueOf<In>{}, count, equal);
  }
};

struct DeviceSegmentedReduce {
  template <class In, class Out, class Starts, class Ends, class Combine, class T>
  TORCHPORT_CUDA_CUB(Reduce, In in, Out out, ptrdiff_t segments, Starts starts, Ends ends, Combine combine, T initial) {
    TORCHPORT_CUDA_WORK(
        for (ptrdiff_t i = 0; i < segments; i++) out[i] =
            torchport_cuda::reduce_range<Combined<Combine, T, ValueOf<In>>>(in, starts[i], ends[i], combine, initial));
  }

#define TORCHPORT_CUDA_SEGMENTED(name, initial)                                            \
  template <class In, class Out, class Starts, class Ends>                                 \
  TORCHPORT_CUDA_CUB(name, In in, Out out, ptrdiff_t segments, Starts starts, Ends ends) { \
    return Reduce(scratch, bytes, in, out, segments, starts, ends, cub::name(), initial);  \
  }
  TORCHPORT_CUDA_SEGMENTED(Sum, (TotalOf<In, Out>{}))
  TORCHPORT_CUDA_SEGMENTED(Min, torchport_cuda::numeric_limits<ValueOf<In>>::max())
  TORCHPORT_CUDA_SEGMENTED(Max, torchport_cuda::numeric_limits<ValueOf<In>>::lowest())
};

struct DeviceReduce {
  template <class In, class Out, class Combine, class T>
  TORCHPORT_CUDA_CUB(Reduce, In in, Out out, ptrdiff_t count, Combine combine, T initial) {
    return DeviceSegmentedReduce::Reduce(scratch, bytes, in, out, 1, ConstantInputIterator<int>(0), &count, combine,
                                         initial);
  }

#define TORCHPORT_CUDA_WHOLE(name)                                                                         \
  template <class In, class Out>                                                                           \
  TORCHPORT_CUDA_CUB(name, In in, Out out, ptrdiff_t count) {                                              \
    return DeviceSegmentedReduce::name(scratch, bytes, in, out, 1, ConstantInputIterator<int>(0), &count); \
  }
  TORCHPORT_CUDA_WHOLE(Sum)
  TORCHPORT_CUDA_WHOLE(Min)
  TORCHPORT_CUDA_WHOLE(Max)

  template <class Keys, class Unique, class In, class Out, class Count, class Combine>
  TORCHPORT_CUDA_CUB(ReduceByKey, Keys keys, Unique unique, In in, Out out, Count runs, Combine combine,
                     ptrdiff_t count) {
    TORCHPORT_CUDA_WORK(*runs = torchport_cuda::for_each_run(
                            keys, count, Equality(), [&](ptrdiff_t run, ptrdiff_t first, ptrdiff_t end) {
                              out[run] = torchport_cuda::reduce_range<Combined<Combine, ValueOf<In>, ValueOf<In>>>(
                                  in, first, end, combine);
                              unique[run] = keys[first];
                            }));
  }
};

struct DeviceRunLengthEncode {
  template <class In, class Unique, class Lengths, class Count>
  TORCHPORT_CUDA_CUB(Encode, In in, Unique unique, Lengths lengths, Count runs, ptrdiff_t count) {
    return DeviceReduce::ReduceByKey(scratch, bytes, in, unique, ConstantInputIterator<int>(1), lengths, runs, Sum(),
                                     count);
  }
};

struct DeviceSelect {
  template <class In, class Flags, class Out, class Count>
  TORCHPORT_CUDA_CUB(Flagged, In in, Flags flags, Out out, Count selected, ptrdiff_t count) {
    TORCHPORT_CUDA_WORK(ptrdiff_t kept = 0; for (ptrdiff_t i = 0; i < count; i++) if (flags[i]) out[kept++] = in[i];
                        *selected = kept);
  }
  template <class In, class Out, class Count, class Keep>
  TORCHPORT_CUDA_CUB(If, In in, Out out, Count selected, ptrdiff_t count, Keep keep) {
    return Flagged(scratch, bytes, in, TransformInputIterator<bool, Keep, In>(in, keep), out, selected, count);
  }
  template <class In, class Out, class Count>
  TORCHPORT_CUDA_CUB(Unique, In in, Out out, Count selected, ptrdiff_t count) {
    return DeviceRunLengthEncode::Encode(scratch, bytes, in, out, DiscardOutputIterator<>(), selected, count);
  }
};

// The four forms of a sort: keys or pairs, from one array into another or within a DoubleBuffer. EXTENT stands for the
// parameters that say what to sort, and `extent` for their names.
#define TORCHPORT_CUDA_BITS int first_bit = 0, int end_bit = 8 * sizeof(Key)
#define TORCHPORT_CUDA_SORTS(suffix, descending, EXTENT, ...)                                                   \
  template <class Key, class Value, class Starts = int, class Ends = int>                                       \
  TORCHPORT_CUDA_CUB(SortPairs##suffix, const Key* keys, Key* keys_out, const Value* values, Value* values_out, \
                     EXTENT, TORCHPORT_CUDA_BITS) {                                                             \
    TORCHPORT_CUDA_WORK(sort(keys, keys_out, values, values_out, first_bit, end_bit, descending, __VA_ARGS__)); \
  }                                                                                                             \
  template <class Key, class Starts = int, class Ends = int>                                                    \
  TORCHPORT_CUDA_CUB(SortKeys##suffix, const Key* keys, Key* keys_out, EXTENT, TORCHPORT_CUDA_BITS) {           \
    TORCHPORT_CUDA_WORK(                                                                                        \
        sort<Key, int>(keys, keys_out, nullptr, nullptr, first_bit, end_bit, descending, __VA_ARGS__));         \
  }                                                                                                             \
  template <class Key, class Value, class Starts = int, class Ends = int>                                       \
  TORCHPORT_CUDA_CUB(SortPairs##suffix, DoubleBuffer<Key>& keys, DoubleBuffer<Value>& values, EXTENT,           \
                     TORCHPORT_CUDA_BITS) {                                                                     \
    TORCHPORT_CUDA_WORK(sort(keys.Current(), keys.Alternate(), values.Current(), values.Alternate(), first_bit, \
                             end_bit, descending, __VA_ARGS__);                                                 \
                        keys.selector ^= 1, values.selector ^= 1);                                              \
  }                                                                                                             \
  template <class Key, class Starts = int, class Ends = int>                                                    \
  TORCHPORT_CUDA_CUB(SortKeys##suffix, DoubleBuffer<Key>& keys, EXTENT, TORCHPORT_CUDA_BITS) {                  \
    TORCHPORT_CUDA_WORK(sort<Key, int>(keys.Current(), keys.Alternate(), nullptr, nullptr, first_bit, end_bit,  \
                                       descending, __VA_ARGS__);                                                \
                        keys.selector ^= 1);                                                                    \
  }

struct DeviceRadixSort {
  TORCHPORT_CUDA_SORTS(, false, size_t count, count)
  TORCHPORT_CUDA_SORTS(Descending, true, size_t count, count)

 private:
  template <class Key, class Value>
  static void sort(const Key* keys, Key* keys_out, const Value* values, Value* values_out, int first_bit, int end_bit,
                   bool descending, size_t count) {
    torchport_cuda::sort_range(keys, keys_out, values, values_out, 0, count, first_bit, end_bit, descending);
  }
};

struct DeviceSegmentedRadixSort {
#define TORCHPORT_CUDA_SEGMENTS size_t, int segments, Starts starts, Ends ends
  TORCHPORT_CUDA_SORTS(, false, TORCHPORT_CUDA_SEGMENTS, segments, starts, ends)
  TORCHPORT_CUDA_SORTS(Descending, true, TORCHPORT_CUDA_SEGMENTS, segments, starts, ends)

 private:
  template <class Key, class Value, class Starts, class Ends>
  static void sort(const Key* keys, Key* keys_out, const Value* values, Value* values_out, int first_bit, int end_bit,
                   bool descending, int segments, Starts starts, Ends ends) {
    for (int i = 0; i < segments; i++)
      torchport_cuda::sort_range(keys, keys_out, values, values_out, starts[i], ends[i], first_bit, end_bit,
                                 descending);
  }
};

}  // namespace cub
