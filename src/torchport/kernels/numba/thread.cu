// What one thread of a numba.cuda kernel asks of the engine. The Python side appends the kernel, which calls `run_thread`.
#include <cuda_runtime.h>

#include <cstdint>
#include <map>
#include <vector>

namespace torchport_numba {

using Bits = uint64_t;
using Answer = Bits (*)(Bits request, Bits a, Bits b, Bits c);

// Both in the order of requests.py.
enum Request : Bits { kIndex, kBarrier, kShuffle, kBallot, kSyncWarp, kFence, kSleep, kShared, kDynamic, kAtomic };
enum Update : Bits { kAdd, kSub, kMax, kMin, kNanMax, kNanMin, kExchange, kAnd, kOr, kXor, kInc, kDec, kSwap };

template <class T>
__device__ Bits update(Bits kind, Bits address, Bits operand, Bits expected) {
  using namespace torchport_cuda;
  const auto combine = [=](T old, T value) -> T {
    switch (kind) {
      case kAdd: return old + value;
      case kSub: return old - value;
      case kMax: return old < value ? value : old;
      case kMin: return old > value ? value : old;
      case kNanMax: return old < value || old != old ? value : old;
      case kNanMin: return old > value || old != old ? value : old;
      case kInc: return old >= value ? 0 : old + 1;
      case kDec: return old == 0 || old > value ? value : old - 1;
      case kAnd: return from_bits<T>(to_bits(old) & operand);
      case kOr: return from_bits<T>(to_bits(old) | operand);
      case kXor: return from_bits<T>(to_bits(old) ^ operand);
      case kSwap: return to_bits(old) == expected ? value : old;
      default: return value;
    }
  };
  const bool is_contest = kind != kAdd && kind != kSub && kind != kInc && kind != kDec && kind != kXor;
  return to_bits(atomic_update(reinterpret_cast<T*>(address), from_bits<T>(operand), combine, is_contest));
}

// A request's lowest byte is its kind, the next its variant, and the third an element type.
__device__ Bits answer(Bits request, Bits a, Bits b, Bits c) {
  const Bits variant = request >> 8 & 255;
  switch (request & 255) {
    case kIndex: {
      const dim3 sizes[] = {threadIdx, blockIdx, blockDim, gridDim};
      return a == 0 ? sizes[variant].x : a == 1 ? sizes[variant].y : sizes[variant].z;
    }
    case kBarrier: return variant ? __syncthreads_count(a != 0) : (__syncthreads(), 0);
    case kShuffle:
      if (variant == 0) return __shfl_sync(a, b, c);
      if (variant == 1) return __shfl_up_sync(a, b, c);
      return variant == 2 ? __shfl_down_sync(a, b, c) : __shfl_xor_sync(a, b, c);
    case kBallot: return __ballot_sync(a, b != 0);
    case kSyncWarp: return __syncwarp(a), 0;
    case kFence: return __threadfence(), 0;
    case kSleep: return __nanosleep(0), 0;
    case kShared: {
      // A block stays on one of the system's threads.
      static thread_local std::map<std::pair<Bits, Bits>, std::vector<double2>> arrays;
      return Bits(arrays.try_emplace({a, b}, b / sizeof(double2) + 1).first->second.data());
    }
    case kDynamic: {
      extern __shared__ unsigned char dynamic[];
      return Bits(&dynamic[0]);
    }
    default: {
      constexpr Answer updates[] = {update<int32_t>, update<int64_t>, update<uint32_t>, update<uint64_t>, update<float>, update<double>};
      return updates[request >> 16](variant, a, b, c);
    }
  }
}

// Compiled device functions are shared by kernels, each of which has a library of its own. All ask through the first.
thread_local Answer current;
thread_local Bits dynamic_bytes;

// Addresses of code come inverted, so that the check of thread orders does not take them for unknown memory.
__device__ bool run_thread(Bits enter, Bits thread, const Bits* arguments, Bits shared_bytes) {
  reinterpret_cast<void (*)(Answer, Bits)>(~enter)(answer, shared_bytes);
  return reinterpret_cast<int (*)(const Bits*)>(~thread)(arguments) == 0;
}

}  // namespace torchport_numba

extern "C" __attribute__((visibility("default"))) void torchport_numba_enter(torchport_numba::Answer answer, uint64_t bytes) {
  torchport_numba::current = answer, torchport_numba::dynamic_bytes = bytes;
}

extern "C" __attribute__((visibility("default"))) uint64_t torchport_numba_ask(uint64_t request, uint64_t a, uint64_t b, uint64_t c) {
  const bool wants_size = request == (torchport_numba::kDynamic | 1 << 8);
  return wants_size ? torchport_numba::dynamic_bytes : torchport_numba::current(request, a, b, c);
}
