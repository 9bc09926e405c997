// CUDA's qualifiers and vector types.
#pragma once

#ifndef __device__
#define __device__
#endif
#ifndef __host__
#define __host__
#endif
#if !defined(__forceinline__) && defined(__clang__)  // g++ would fail where it cannot inline
#define __forceinline__ inline __attribute__((always_inline))
#elif !defined(__forceinline__)
#define __forceinline__ inline
#endif
#define __global__
#define __constant__
#define __managed__
#define __grid_constant__
#define __device_builtin__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __shared__ thread_local  // a host thread runs one block at a time

#define TORCHPORT_CUDA_VECTORS(name, T)                                         \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  constexpr name##1 make_##name##1(T x) { return {x}; }                         \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }         \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

TORCHPORT_CUDA_VECTORS(char, signed char)
TORCHPORT_CUDA_VECTORS(uchar, unsigned char)
TORCHPORT_CUDA_VECTORS(short, short)
TORCHPORT_CUDA_VECTORS(ushort, unsigned short)
TORCHPORT_CUDA_VECTORS(int, int)
TORCHPORT_CUDA_VECTORS(uint, unsigned)
TORCHPORT_CUDA_VECTORS(long, long)
TORCHPORT_CUDA_VECTORS(ulong, unsigned long)
TORCHPORT_CUDA_VECTORS(longlong, long long)
TORCHPORT_CUDA_VECTORS(ulonglong, unsigned long long)
TORCHPORT_CUDA_VECTORS(float, float)
TORCHPORT_CUDA_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// Code that was written on Linux gets these from glibc.
typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned long ulong;
