// cuda_fp16.h and cuda_bf16.h: the functions on half types.
#pragma once
#include <torchport_cuda/casts.h>
#include <torchport_cuda/half_types.h>

namespace torchport_cuda {

template <class H>
H round_half_toward(float exact, float direction) {
  H nearest = exact;
  const bool overshot = direction < exact ? nearest > exact : nearest < exact;
  if (overshot) nearest.__x += std::fabs(float(nearest)) > std::fabs(exact) ? -1 : 1;
  return nearest;
}

// torch's c10::Half and c10::BFloat16 convert to float, and so to either type. This accepts only the matching one.
template <class H, class T>
constexpr bool is_like = [] {
  if constexpr (requires { T::from_bits(); })
    return (std::numeric_limits<T>::digits == 8) == std::is_same_v<H, __nv_bfloat16>;
  else return std::is_same_v<T, H> || (std::is_arithmetic_v<T> && std::is_same_v<H, __half>);
}();

template <class H>
struct HalfArgument : H {
  template <class T>
    requires is_like<H, T>
  HalfArgument(const T& value) : H(value) {}
};

}  // namespace torchport_cuda

#define TORCHPORT_CUDA_HALF_ROUNDINGS(H, name, from, From)                                   \
  inline H __##from##2##name##_rn(From x) { return x; }                                      \
  inline H __##from##2##name##_rz(From x) {                                                  \
    return torchport_cuda::round_half_toward<H>(torchport_cuda::round_to_odd(x), 0);         \
  }                                                                                          \
  inline H __##from##2##name##_rd(From x) {                                                  \
    return torchport_cuda::round_half_toward<H>(torchport_cuda::round_to_odd(x), -INFINITY); \
  }                                                                                          \
  inline H __##from##2##name##_ru(From x) {                                                  \
    return torchport_cuda::round_half_toward<H>(torchport_cuda::round_to_odd(x), INFINITY);  \
  }

#define TORCHPORT_CUDA_HALF_TO_INTEGER(H, name, to, To)                                                  \
  inline To __##name##2##to##_rn(H x) { return torchport_cuda::saturate<To>(std::nearbyint(float(x))); } \
  inline To __##name##2##to##_rz(H x) { return torchport_cuda::saturate<To>(float(x)); }                 \
  inline To __##name##2##to##_rd(H x) { return torchport_cuda::saturate<To>(std::floor(float(x))); }     \
  inline To __##name##2##to##_ru(H x) { return torchport_cuda::saturate<To>(std::ceil(float(x))); }

// `name` and `names` are how CUDA's function names spell the type: half and halves, or bfloat16 twice.
#define TORCHPORT_CUDA_HALF_CONVERSIONS(H, H2, name, names)                          \
  TORCHPORT_CUDA_HALF_ROUNDINGS(H, name, float, float)                               \
  TORCHPORT_CUDA_HALF_ROUNDINGS(H, name, int, int)                                   \
  TORCHPORT_CUDA_HALF_ROUNDINGS(H, name, uint, unsigned)                             \
  TORCHPORT_CUDA_HALF_ROUNDINGS(H, name, short, short)                               \
  TORCHPORT_CUDA_HALF_ROUNDINGS(H, name, ushort, unsigned short)                     \
  TORCHPORT_CUDA_HALF_TO_INTEGER(H, name, int, int)                                  \
  TORCHPORT_CUDA_HALF_TO_INTEGER(H, name, uint, unsigned)                            \
  inline H __float2##name(float x) { return x; }                                     \
  inline H __double2##name(double x) { return x; }                                   \
  inline float __##name##2float(H x) { return x; }                                   \
  inline short __##name##_as_short(H x) { return x.__x; }                            \
  inline unsigned short __##name##_as_ushort(H x) { return x.__x; }                  \
  inline H __short_as_##name(short x) { return __builtin_bit_cast(H, x); }           \
  inline H __ushort_as_##name(unsigned short x) { return __builtin_bit_cast(H, x); } \
  inline H2 make_##name##2(H x, H y) { return {x, y}; }                              \
  inline H2 __##names##2##name##2(H x, H y) { return {x, y}; }                       \
  inline H2 __##name##2##name##2(H x) { return {x, x}; }                             \
  inline H2 __float2##name##2_rn(float x) { return {x, x}; }                         \
  inline H2 __floats2##name##2_rn(float x, float y) { return {x, y}; }               \
  inline H2 __float22##name##2_rn(float2 v) { return {v.x, v.y}; }                   \
  inline float2 __##name##22float2(H2 v) { return {v.x, v.y}; }                      \
  inline float __low2float(H2 v) { return v.x; }                                     \
  inline float __high2float(H2 v) { return v.y; }                                    \
  inline H __low2##name(H2 v) { return v.x; }                                        \
  inline H __high2##name(H2 v) { return v.y; }                                       \
  inline H2 __low2##name##2(H2 v) { return {v.x, v.x}; }                             \
  inline H2 __high2##name##2(H2 v) { return {v.y, v.y}; }                            \
  inline H2 __lows2##name##2(H2 a, H2 b) { return {a.x, b.x}; }                      \
  inline H2 __highs2##name##2(H2 a, H2 b) { return {a.y, b.y}; }                     \
  inline H2 __lowhigh2highlow(H2 v) { return {v.y, v.x}; }

TORCHPORT_CUDA_HALF_CONVERSIONS(__half, __half2, half, halves)
TORCHPORT_CUDA_HALF_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16, halves)

// Each of these defines a function and its form for pairs, for both types. `result` is in terms of floats a, b and c.
#define TORCHPORT_CUDA_FOR_BOTH_HALVES(define, ...) \
  define(__half, __half2, __VA_ARGS__) define(__nv_bfloat16, __nv_bfloat162, __VA_ARGS__)

#define TORCHPORT_CUDA_HALF_UNARY(H, H2, name, name2, result) \
  inline H name(torchport_cuda::HalfArgument<H> x) {          \
    const float a = x;                                        \
    return result;                                            \
  }                                                           \
  inline H2 name2(H2 a) { return {name(a.x), name(a.y)}; }
#define TORCHPORT_CUDA_HALF_BINARY(H, H2, name, name2, result)                  \
  inline H name(torchport_cuda::HalfArgument<H> x, std::type_identity_t<H> y) { \
    const float a = x, b = y;                                                   \
    return result;                                                              \
  }                                                                             \
  inline H2 name2(H2 a, H2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define TORCHPORT_CUDA_HALF_TERNARY(H, H2, name, name2, result) \
  inline H name(torchport_cuda::HalfArgument<H> x, H y, H z) {  \
    const double a = x, b = y, c = z;                           \
    return result;                                              \
  }                                                             \
  inline H2 name2(H2 a, H2 b, H2 c) { return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)}; }
#define TORCHPORT_CUDA_HALF_COMPARISON(H, H2, name, op)                                          \
  inline bool __h##name(torchport_cuda::HalfArgument<H> a, H b) { return float(a) op float(b); } \
  inline H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }      \
  inline bool __hb##name##2(H2 a, H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }

#define TORCHPORT_CUDA_UNARY(...) TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_UNARY, __VA_ARGS__)
TORCHPORT_CUDA_UNARY(__hneg, __hneg2, -a)
TORCHPORT_CUDA_UNARY(__habs, __habs2, std::fabs(a))
TORCHPORT_CUDA_UNARY(hsqrt, h2sqrt, std::sqrt(a))
TORCHPORT_CUDA_UNARY(hrsqrt, h2rsqrt, 1 / std::sqrt(a))
TORCHPORT_CUDA_UNARY(hrcp, h2rcp, 1 / a)
TORCHPORT_CUDA_UNARY(hexp, h2exp, std::exp(a))
TORCHPORT_CUDA_UNARY(hexp2, h2exp2, std::exp2(a))
TORCHPORT_CUDA_UNARY(hexp10, h2exp10, std::pow(10.f, a))
TORCHPORT_CUDA_UNARY(hlog, h2log, std::log(a))
TORCHPORT_CUDA_UNARY(hlog2, h2log2, std::log2(a))
TORCHPORT_CUDA_UNARY(hlog10, h2log10, std::log10(a))
TORCHPORT_CUDA_UNARY(hsin, h2sin, std::sin(a))
TORCHPORT_CUDA_UNARY(hcos, h2cos, std::cos(a))
TORCHPORT_CUDA_UNARY(htanh, h2tanh, std::tanh(a))
TORCHPORT_CUDA_UNARY(hfloor, h2floor, std::floor(a))
TORCHPORT_CUDA_UNARY(hceil, h2ceil, std::ceil(a))
TORCHPORT_CUDA_UNARY(htrunc, h2trunc, std::trunc(a))
TORCHPORT_CUDA_UNARY(hrint, h2rint, std::nearbyint(a))

#define TORCHPORT_CUDA_BINARY(...) TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_BINARY, __VA_ARGS__)
TORCHPORT_CUDA_BINARY(__hadd, __hadd2, a + b)
TORCHPORT_CUDA_BINARY(__hsub, __hsub2, a - b)
TORCHPORT_CUDA_BINARY(__hmul, __hmul2, a* b)
TORCHPORT_CUDA_BINARY(__hdiv, __h2div, a / b)
TORCHPORT_CUDA_BINARY(__hadd_rn, __hadd2_rn, a + b)
TORCHPORT_CUDA_BINARY(__hsub_rn, __hsub2_rn, a - b)
TORCHPORT_CUDA_BINARY(__hmul_rn, __hmul2_rn, a* b)
TORCHPORT_CUDA_BINARY(__hmin, __hmin2, std::fmin(a, b))
TORCHPORT_CUDA_BINARY(__hmax, __hmax2, std::fmax(a, b))
TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_TERNARY, __hfma, __hfma2, a* b + c)

TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_COMPARISON, eq, ==)
TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_COMPARISON, lt, <)
TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_COMPARISON, le, <=)
TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_COMPARISON, gt, >)
TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_COMPARISON, ge, >=)
TORCHPORT_CUDA_FOR_BOTH_HALVES(TORCHPORT_CUDA_HALF_COMPARISON, neu, !=)

inline bool __hne(float a, float b) { return a < b || a > b; }
inline bool __hisnan(float x) { return x != x; }
inline int __hisinf(float x) { return (x == INFINITY) - (x == -INFINITY); }

// For integers, this name means the mean.
template <class T>
  requires std::is_same_v<T, int>
int __hadd(T a, T b) {
  return (int64_t(a) + b) >> 1;
}

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
