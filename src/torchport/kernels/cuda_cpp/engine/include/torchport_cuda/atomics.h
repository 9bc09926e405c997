// Atomic operations and fences.
#pragma once
#include <torchport_cuda/kernel.h>

#include <cstring>

namespace torchport_cuda {

template <class T>
TORCHPORT_CUDA_INLINE uint64_t to_bits(const T& value) {
  static_assert(sizeof(T) <= 8);
  uint64_t bits = 0;
  __builtin_memcpy(&bits, (const void*)&value, sizeof(T));
  return bits;
}

template <class T>
TORCHPORT_CUDA_INLINE T from_bits(uint64_t bits) {
  struct Bytes {
    unsigned char bytes[sizeof(T)];
  } low;
  __builtin_memcpy(&low, &bits, sizeof low);
  return __builtin_bit_cast(T, low);
}

template <size_t bytes>
using Word =
    std::conditional_t<bytes == 8, uint64_t,
                       std::conditional_t<bytes == 4, uint32_t, std::conditional_t<bytes == 2, uint16_t, uint8_t>>>;

// Stores `combine(*address, operand)`, and returns the old value. See AtomicStep for `is_contest`.
template <class T, class Combine>
TORCHPORT_CUDA_INLINE T atomic_update(T* address, std::type_identity_t<T> operand, Combine combine,
                                      bool is_contest = true) {
  using Bits = Word<sizeof(T)>;
  static_assert(sizeof(Bits) == sizeof(T));
  Bits* word = reinterpret_cast<Bits*>(address);
  const auto updated = [&](Bits old) { return Bits(to_bits(T(combine(from_bits<T>(old), operand)))); };
  if (atomics == Atomics::plain) {
    const T old = *address;
    *address = T(combine(old, operand));
    return old;
  }
  Bits old = __atomic_load_n(word, __ATOMIC_RELAXED);
  if (atomics == Atomics::traced) [[unlikely]]
    return from_bits<T>(engine().trace_atomic({word, sizeof(T), to_bits(operand), updated(old), is_contest}));
  while (!__atomic_compare_exchange_n(word, &old, updated(old), true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {
  }
  return from_bits<T>(old);
}

}  // namespace torchport_cuda

// These are templates, so that a project's own overload, such as atomicMax for float, is preferred.
#define TORCHPORT_CUDA_ATOMIC(name, condition, is_contest, result)                                             \
  template <class T>                                                                                           \
    requires(condition)                                                                                        \
  inline T name(T* address, std::type_identity_t<T> operand) {                                                 \
    return torchport_cuda::atomic_update(address, operand, [](T old, T value) { return result; }, is_contest); \
  }
#define TORCHPORT_CUDA_ATOMICS(name, ...)          \
  TORCHPORT_CUDA_ATOMIC(name, __VA_ARGS__)         \
  TORCHPORT_CUDA_ATOMIC(name##_block, __VA_ARGS__) \
  TORCHPORT_CUDA_ATOMIC(name##_system, __VA_ARGS__)

TORCHPORT_CUDA_ATOMICS(atomicAdd, sizeof(T) <= 8, false, old + value)
TORCHPORT_CUDA_ATOMICS(atomicSub, std::is_integral_v<T>, false, old - value)
TORCHPORT_CUDA_ATOMICS(atomicInc, std::is_integral_v<T>, false, old >= value ? 0 : old + 1)
TORCHPORT_CUDA_ATOMICS(atomicDec, std::is_integral_v<T>, false, old == 0 || old > value ? value : old - 1)
TORCHPORT_CUDA_ATOMICS(atomicXor, std::is_integral_v<T>, false, old ^ value)
TORCHPORT_CUDA_ATOMICS(atomicAnd, std::is_integral_v<T>, true, old& value)
TORCHPORT_CUDA_ATOMICS(atomicOr, std::is_integral_v<T>, true, old | value)
TORCHPORT_CUDA_ATOMICS(atomicMin, std::is_integral_v<T>, true, value < old ? value : old)
TORCHPORT_CUDA_ATOMICS(atomicMax, std::is_integral_v<T>, true, value > old ? value : old)
TORCHPORT_CUDA_ATOMICS(atomicExch, std::is_arithmetic_v<T>, true, value)

template <class T>
  requires std::is_integral_v<T>
inline T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> desired) {
  return torchport_cuda::atomic_update(address, desired, [=](T old, T value) { return old == expected ? value : old; });
}
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }
inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
