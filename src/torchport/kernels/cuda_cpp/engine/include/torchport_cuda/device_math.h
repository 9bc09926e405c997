// The mathematical functions that CUDA adds to C's.
#pragma once
#include <math.h>  // before float.h, or some macOS headers leave INFINITY undefined

#include <float.h>
#include <stdlib.h>

#include <cmath>

#if defined(__x86_64__) && !defined(__clang__)  // g++ would call the C library for each
#define TORCHPORT_CUDA_BUILTIN extern "C" inline __attribute__((gnu_inline, always_inline))
TORCHPORT_CUDA_BUILTIN float fminf(float a, float b) noexcept { return a != a ? b : b < a ? b : a; }
TORCHPORT_CUDA_BUILTIN float fmaxf(float a, float b) noexcept { return a != a ? b : b > a ? b : a; }
#endif

#define TORCHPORT_CUDA_MIN_MAX(Result, A, B)                                               \
  constexpr Result min(A a, B b) { return (Result)b < (Result)a ? (Result)b : (Result)a; } \
  constexpr Result max(A a, B b) { return (Result)b > (Result)a ? (Result)b : (Result)a; }
#define TORCHPORT_CUDA_INTEGER_MIN_MAX(T)                    \
  TORCHPORT_CUDA_MIN_MAX(T, T, T)                            \
  TORCHPORT_CUDA_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  TORCHPORT_CUDA_MIN_MAX(unsigned T, T, unsigned T)          \
  TORCHPORT_CUDA_MIN_MAX(unsigned T, unsigned T, T)
TORCHPORT_CUDA_INTEGER_MIN_MAX(int)
TORCHPORT_CUDA_INTEGER_MIN_MAX(long)
TORCHPORT_CUDA_INTEGER_MIN_MAX(long long)
// int64_t is long on Linux and long long on a Mac, so code that mixes it with size_t or 1L needs these there.
TORCHPORT_CUDA_MIN_MAX(long long, long long, long)
TORCHPORT_CUDA_MIN_MAX(long long, long, long long)
TORCHPORT_CUDA_MIN_MAX(unsigned long long, long long, unsigned long)
TORCHPORT_CUDA_MIN_MAX(unsigned long long, unsigned long, long long)
TORCHPORT_CUDA_MIN_MAX(unsigned long long, unsigned long long, unsigned long)
TORCHPORT_CUDA_MIN_MAX(unsigned long long, unsigned long, unsigned long long)

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return a != a ? b : b < a ? b : a; }
inline double max(double a, double b) { return a != a ? b : b > a ? b : a; }
inline double min(float a, double b) { return min(double(a), b); }
inline double max(float a, double b) { return max(double(a), b); }
inline double min(double a, float b) { return min(a, double(b)); }
inline double max(double a, float b) { return max(a, double(b)); }
constexpr unsigned umin(unsigned a, unsigned b) { return min(a, b); }
constexpr unsigned umax(unsigned a, unsigned b) { return max(a, b); }
constexpr long long llmin(long long a, long long b) { return min(a, b); }
constexpr long long llmax(long long a, long long b) { return max(a, b); }

namespace torchport_cuda {

// Exact at every whole and half turn, which sin(M_PI * x) is not.
inline double sin_pi(double x) {
  const double whole = nearbyint(x);
  return sin(M_PI * (x - whole)) * (fmod(whole, 2) ? -1 : 1);
}

inline double cos_pi(double x) { return sin_pi(0.5 - fabs(fmod(x, 2))); }

// The x >= 0 with erfc(x) == tail. The logarithm of erfc is concave, so Newton's method converges from above.
inline double inverse_erfc(double tail) {
  if (tail == 0) return INFINITY;
  double x = sqrt(-log(tail));
  for (int step = 0; step < 8; step++) x += log(erfc(x) / tail) * erfc(x) / (M_2_SQRTPI * exp(-x * x));
  return x;
}

inline double inverse_erf(double y) {
  if (fabs(y) > 0.5) return copysign(inverse_erfc(1 - fabs(y)), y);
  double x = y / M_2_SQRTPI;
  for (int step = 0; step < 4; step++) x -= (erf(x) - y) / (M_2_SQRTPI * exp(-x * x));
  return x;
}

}  // namespace torchport_cuda

// Some C libraries have some of these. As templates, they give way to the library's.
#define TORCHPORT_CUDA_MATH(name, result)                           \
  template <class = void> double name(double x) { return result; }  \
  template <class = void> float name##f(float x) { return result; } \
  template <class T>                                                \
    requires std::is_same_v<T, float>                               \
  float name(T x) {                                                 \
    return result;                                                  \
  }
TORCHPORT_CUDA_MATH(rsqrt, 1 / std::sqrt(x))
TORCHPORT_CUDA_MATH(rcbrt, 1 / std::cbrt(x))
TORCHPORT_CUDA_MATH(exp10, std::pow(10.0, double(x)))
TORCHPORT_CUDA_MATH(sinpi, torchport_cuda::sin_pi(x))
TORCHPORT_CUDA_MATH(cospi, torchport_cuda::cos_pi(x))
TORCHPORT_CUDA_MATH(erfinv, torchport_cuda::inverse_erf(x))
TORCHPORT_CUDA_MATH(erfcinv, x <= 1 ? torchport_cuda::inverse_erfc(x) : -torchport_cuda::inverse_erfc(2.0 - x))
TORCHPORT_CUDA_MATH(normcdf, std::erfc(-x* M_SQRT1_2) / 2)
TORCHPORT_CUDA_MATH(normcdfinv, -M_SQRT2* erfcinv(2.0 * x))

template <class T>
void sincos(std::type_identity_t<T> x, T* sine, T* cosine) {
  *sine = std::sin(x), *cosine = std::cos(x);
}
template <class T>
void sincospi(std::type_identity_t<T> x, T* sine, T* cosine) {
  *sine = sinpi(x), *cosine = cospi(x);
}
template <class = void>
void sincosf(float x, float* sine, float* cosine) {
  sincos(x, sine, cosine);
}
template <class = void>
void sincospif(float x, float* sine, float* cosine) {
  sincospi(x, sine, cosine);
}

inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline double norm4d(double x, double y, double z, double w) { return hypot(hypot(x, y), hypot(z, w)); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float norm3df(float x, float y, float z) { return sqrt(double(x) * x + double(y) * y + double(z) * z); }
inline float norm4df(float x, float y, float z, float w) { return norm4d(x, y, z, w); }
inline float rnorm3df(float x, float y, float z) { return 1 / norm3df(x, y, z); }
inline float rnorm4df(float x, float y, float z, float w) { return 1 / norm4d(x, y, z, w); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline float pow(float base, int exponent) { return powf(base, exponent); }  // C++ would return a double
inline float fdividef(float a, float b) { return a / b; }

// The fast forms are computed in full precision. They are macros because C libraries use these names internally.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
#define __fdividef fdividef

// math_constants.h
#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN_F __builtin_nanf("")
#define CUDART_MAX_NORMAL_F FLT_MAX
#define CUDART_ZERO_F 0.0f
#define CUDART_ONE_F 1.0f
#define CUDART_PI_F float(M_PI)
#define CUDART_PIO2_F float(M_PI_2)
#define CUDART_PIO4_F float(M_PI_4)
#define CUDART_SQRT_TWO_F float(M_SQRT2)
#define CUDART_SQRT_HALF_F float(M_SQRT1_2)
#define CUDART_L2E_F float(M_LOG2E)
#define CUDART_LN2_F float(M_LN2)
#define CUDART_INF __builtin_inf()
#define CUDART_NAN __builtin_nan("")
#define CUDART_PI M_PI
