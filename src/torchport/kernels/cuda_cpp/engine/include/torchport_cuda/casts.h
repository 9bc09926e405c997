// Conversions from floating point to integers, which saturate on a GPU and are undefined in C++.
#pragma once
#include <torchport_cuda/block.h>

#include <limits>
#include <type_traits>

namespace torchport_cuda {

// As PTX's cvt.rzi. nvcc converts to a narrow type through the 32-bit one.
template <class To, class From>
constexpr To saturate(From value) {
  if constexpr (sizeof(To) < 4) {
    return To(saturate<std::conditional_t<std::is_signed_v<To>, int, unsigned>>(value));
  } else {
    using Limits = std::numeric_limits<To>;
    constexpr To from_nan = sizeof(To) == 4 && sizeof(From) == 4 ? 0 : To(To(1) << (sizeof(To) * 8 - 1));
#ifdef __clang__  // its own conversions saturate, and give zero for NaN
    if (!std::is_constant_evaluated()) return from_nan && value != value ? from_nan : To(value);
#endif
    constexpr From above = From(Limits::max() / 2 + 1) * 2;
    if (value >= From(Limits::min()) && value < above) [[likely]]
      return To(value);
    if (value != value) return from_nan;
    return value < 0 ? Limits::min() : Limits::max();
  }
}

// The rewriter turns `(int)x` into `(int)(Saturated<int>)x`, and `int i = x` into `int i = Saturated<int>() = x`.
// Neither needs to know where x ends, or its type.
template <class To>
struct Saturated {
  To value{};

  constexpr Saturated() = default;
  template <class From>
    requires std::is_scalar_v<From>
  TORCHPORT_CUDA_INLINE constexpr Saturated(From from) {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) value = saturate<To>(from);
    else value = (To)from;
  }
  template <class From, class Bare = std::decay_t<From>>
    requires(!std::is_scalar_v<Bare>)
  constexpr Saturated(From&& from) {
    constexpr bool is_half = sizeof(Bare) == 2 && std::is_convertible_v<From, float>;
    if constexpr (is_half) value = saturate<To>(float(from));
    else value = (To) static_cast<From&&>(from);
  }
  TORCHPORT_CUDA_INLINE constexpr To operator=(Saturated other) const&& { return other.value; }
  TORCHPORT_CUDA_INLINE constexpr operator To() const { return value; }
};

}  // namespace torchport_cuda

// The compiler calls these where C++ would give another result than a GPU. Each `check` starts with its Site.
#ifndef __clang__  // which saturates every conversion
extern "C" inline __attribute__((used)) void __ubsan_handle_float_cast_overflow(void* check, void*) {
  if (!torchport_cuda::current_block) return;
  torchport_cuda::fail(torchport_cuda::Fault::crash,
                       "converted a number that is out of an integer's range, which g++ cannot saturate here as a GPU "
                       "does. Install clang++, or write the conversion as a cast",
                       *static_cast<torchport_cuda::Site*>(check));
}
#endif

extern "C" inline __attribute__((used)) void __ubsan_handle_shift_out_of_bounds(void* check, void*, void*) {
  if (!torchport_cuda::current_block) return;
  torchport_cuda::fail(torchport_cuda::Fault::crash,
                       "shifted an integer by its width or more, which gives another result on a CPU than on a GPU. "
                       "Shift a wider type",
                       *static_cast<torchport_cuda::Site*>(check));
}
