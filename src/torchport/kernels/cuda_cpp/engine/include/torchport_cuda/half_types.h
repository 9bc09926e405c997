// The 16-bit floating-point types. Arithmetic is done in float and rounded, which gives the same result.
#pragma once
#include <torchport_cuda/vectors.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace torchport_cuda {

struct HalfFormat {
  static constexpr int kFractionBits = 10;
#if defined(__aarch64__)
  static float widen(uint16_t bits) { return __builtin_bit_cast(__fp16, bits); }
  static uint16_t narrow(float value) {
    const __fp16 half = value;
    return __builtin_bit_cast(uint16_t, half);
  }
#elif defined(__F16C__)
  static float widen(uint16_t bits) {
    float value;
    asm("vcvtph2ps %1, %0" : "=x"(value) : "x"(__builtin_bit_cast(float, uint32_t(bits))));
    return value;
  }
  static uint16_t narrow(float value) {
    asm("vcvtps2ph $0, %0, %0" : "+x"(value));
    return __builtin_bit_cast(uint32_t, value);
  }
#else
  static float widen(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? std::ldexp(fraction + 1024.f, exponent - 25)
                                      : std::ldexp(float(fraction), -24);
    return bits >> 15 ? -size : size;
  }
  static uint16_t narrow(float value) {
    const int sign = std::signbit(value) << 15;
    if (!(std::fabs(value) < 65520)) return value != value ? 0x7fff : sign | 0x7c00;
    const int exponent = std::fabs(value) < 0x1p-14f ? -14 : std::ilogb(value);
    return sign | (((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(std::fabs(value), 10 - exponent))));
  }
#endif
};

struct BFloat16Format {
  static constexpr int kFractionBits = 7;
  static float widen(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
  static uint16_t narrow(float value) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// Rounds to a float whose last bit is set if any was lost, so that rounding it again is as good as rounding once.
inline float round_to_odd(double exact) {
  const float nearest = exact;
  if (nearest == exact || exact != exact) return nearest;
  return __builtin_bit_cast(float,
                            (__builtin_bit_cast(uint32_t, nearest) - (std::fabs(nearest) > std::fabs(exact))) | 1);
}

template <class Format>
struct RawFloat16 {
  unsigned short x;
};

template <class Format>
struct Float16 {
  unsigned short __x;

  Float16() = default;
  constexpr Float16(RawFloat16<Format> raw) : __x(raw.x) {}
  template <class T>
    requires(std::is_convertible_v<T, float> && !std::is_same_v<T, Float16>)
  Float16(T value) {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, float>) __x = Format::narrow(round_to_odd(value));
    else __x = Format::narrow(float(value));
  }
  operator float() const { return Format::widen(__x); }
  operator RawFloat16<Format>() const { return {__x}; }
};

template <class Format>
struct alignas(4) Float16Pair {
  Float16<Format> x, y;

  Float16Pair() = default;
  Float16Pair(Float16<Format> x, Float16<Format> y) : x(x), y(y) {}
};

// These are templates, so that a project's own operators are preferred.
#define TORCHPORT_CUDA_HALF_OPERATOR(op)                                                                 \
  template <class F> Float16<F> operator op(Float16<F> a, Float16<F> b) { return float(a) op float(b); } \
  template <class F> Float16Pair<F> operator op(Float16Pair<F> a, Float16Pair<F> b) {                    \
    return {a.x op b.x, a.y op b.y};                                                                     \
  }                                                                                                      \
  template <class F> Float16<F>& operator op## = (Float16<F> & a, std::type_identity_t<Float16<F>> b) {  \
    return a = a op b;                                                                                   \
  }                                                                                                      \
  template <class F> Float16Pair<F>& operator op## = (Float16Pair<F> & a, Float16Pair<F> b) { return a = a op b; }
TORCHPORT_CUDA_HALF_OPERATOR(+)
TORCHPORT_CUDA_HALF_OPERATOR(-)
TORCHPORT_CUDA_HALF_OPERATOR(*)
TORCHPORT_CUDA_HALF_OPERATOR(/)
template <class F> Float16<F> operator-(Float16<F> a) { return -float(a); }
template <class F> Float16Pair<F> operator-(Float16Pair<F> a) { return {-a.x, -a.y}; }
template <class F> bool operator==(Float16Pair<F> a, Float16Pair<F> b) { return a.x == b.x && a.y == b.y; }
// As in CUDA, it is not the opposite of ==.
template <class F> bool operator!=(Float16Pair<F> a, Float16Pair<F> b) { return a.x != b.x && a.y != b.y; }

}  // namespace torchport_cuda

typedef torchport_cuda::Float16<torchport_cuda::HalfFormat> __half, half, __nv_half;
typedef torchport_cuda::Float16Pair<torchport_cuda::HalfFormat> __half2, half2, __nv_half2;
typedef torchport_cuda::RawFloat16<torchport_cuda::HalfFormat> __half_raw;
typedef torchport_cuda::Float16<torchport_cuda::BFloat16Format> __nv_bfloat16, nv_bfloat16;
typedef torchport_cuda::Float16Pair<torchport_cuda::BFloat16Format> __nv_bfloat162, nv_bfloat162;
typedef torchport_cuda::RawFloat16<torchport_cuda::BFloat16Format> __nv_bfloat16_raw;
