// Intrinsics for bits, conversions, rounding and loads.
#pragma once
#include <torchport_cuda/device_math.h>
#include <torchport_cuda/kernel.h>

#include <bit>
#include <chrono>

// Bits

inline int __popc(unsigned x) { return std::popcount(x); }
inline int __popcll(unsigned long long x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(unsigned(x)); }
inline int __clzll(long long x) { return std::countl_zero(uint64_t(x)); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __brev(unsigned x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}

inline unsigned long long __brevll(unsigned long long x) { return uint64_t(__brev(x)) << 32 | __brev(x >> 32); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) << by % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) >> by % 32;
}

// Integer arithmetic

inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + (a > b ? a - b : b - a); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (a > b ? a - b : b - a); }

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * uint8_t(b >> shift);
  return sum;
}

// Conversions

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double(int64_t(high) << 32 | unsigned(low)); }

#define TORCHPORT_CUDA_TO_INTEGER(name, To, From)                                         \
  inline To name##_rn(From x) { return torchport_cuda::saturate<To>(std::nearbyint(x)); } \
  inline To name##_rz(From x) { return torchport_cuda::saturate<To>(x); }                 \
  inline To name##_rd(From x) { return torchport_cuda::saturate<To>(std::floor(x)); }     \
  inline To name##_ru(From x) { return torchport_cuda::saturate<To>(std::ceil(x)); }
TORCHPORT_CUDA_TO_INTEGER(__float2int, int, float)
TORCHPORT_CUDA_TO_INTEGER(__float2uint, unsigned, float)
TORCHPORT_CUDA_TO_INTEGER(__float2ll, long long, float)
TORCHPORT_CUDA_TO_INTEGER(__float2ull, unsigned long long, float)
TORCHPORT_CUDA_TO_INTEGER(__double2int, int, double)
TORCHPORT_CUDA_TO_INTEGER(__double2uint, unsigned, double)
TORCHPORT_CUDA_TO_INTEGER(__double2ll, long long, double)
TORCHPORT_CUDA_TO_INTEGER(__double2ull, unsigned long long, double)

namespace torchport_cuda {

// The float next to `exact` on the side of `direction`.
inline float round_toward(double exact, float direction) {
  const float nearest = exact;
  const bool overshot = direction < exact ? nearest > exact : nearest < exact;
  return overshot ? nextafterf(nearest, direction) : nearest;
}

// Keeps the compiler from fusing a product into a sum, which is what these intrinsics are used for.
template <class T>
TORCHPORT_CUDA_INLINE T rounded(T x) {
#ifdef __x86_64__
  asm("" : "+x"(x));
#else
  asm("" : "+w"(x));
#endif
  return x;
}

}  // namespace torchport_cuda

#define TORCHPORT_CUDA_TO_FLOAT(name, parameters, exact)                                       \
  inline float name##_rn parameters { return torchport_cuda::rounded(float(exact)); }          \
  inline float name##_rz parameters { return torchport_cuda::round_toward(exact, 0); }         \
  inline float name##_rd parameters { return torchport_cuda::round_toward(exact, -INFINITY); } \
  inline float name##_ru parameters { return torchport_cuda::round_toward(exact, INFINITY); }
TORCHPORT_CUDA_TO_FLOAT(__double2float, (double x), x)
TORCHPORT_CUDA_TO_FLOAT(__int2float, (int x), x)
TORCHPORT_CUDA_TO_FLOAT(__uint2float, (unsigned x), x)
TORCHPORT_CUDA_TO_FLOAT(__fmul, (float a, float b), double(a) * b)
TORCHPORT_CUDA_TO_FLOAT(__fdiv, (float a, float b), double(a) / b)
TORCHPORT_CUDA_TO_FLOAT(__frcp, (float x), 1.0 / x)
TORCHPORT_CUDA_TO_FLOAT(__fsqrt, (float x), sqrt(double(x)))

inline float __ll2float_rn(long long x) { return x; }
inline float __ull2float_rn(unsigned long long x) { return x; }
inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }
inline double __ll2double_rn(long long x) { return x; }
inline float __fadd_rn(float a, float b) { return torchport_cuda::rounded(a) + torchport_cuda::rounded(b); }
inline float __fsub_rn(float a, float b) { return __fadd_rn(a, -b); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frsqrt_rn(float x) { return 1 / sqrt(double(x)); }
inline double __dadd_rn(double a, double b) { return torchport_cuda::rounded(a) + torchport_cuda::rounded(b); }
inline double __dsub_rn(double a, double b) { return __dadd_rn(a, -b); }
inline double __dmul_rn(double a, double b) { return torchport_cuda::rounded(a * b); }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }

// Loads and stores with hints for a GPU's caches

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldlu(const T* address) { return *address; }
template <class T> void __stwb(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stcg(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stcs(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stwt(T* address, std::type_identity_t<T> value) { *address = value; }

// The rest

#ifndef __clang__
#define __builtin_assume(...) ((void)0)
#endif

[[noreturn]] inline void __trap(torchport_cuda::Site site = torchport_cuda::Site::here()) {
  torchport_cuda::fail(torchport_cuda::Fault::crash, "called __trap(). Check its arguments", site);
}

inline long long clock64() {
  if (torchport_cuda::current_block) torchport_cuda::current_block->read_the_clock = true;
  return std::chrono::steady_clock::now().time_since_epoch().count();
}
