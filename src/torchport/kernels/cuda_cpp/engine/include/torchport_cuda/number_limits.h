// numeric_limits as cub and libcu++ have it. The standard one gives zero for every limit of a half type.
#pragma once
#include <limits>

namespace torchport_cuda {

template <class Format> struct Float16;
template <class Format> struct RawFloat16;

template <class T>
struct numeric_limits : std::numeric_limits<T> {};

template <class Format>
struct numeric_limits<Float16<Format>> {
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false, has_infinity = true;
  static constexpr int digits = Format::kFractionBits + 1;

  static constexpr Float16<Format> min() { return from(kStep); }
  static constexpr Float16<Format> max() { return from(0x7fff - kStep); }
  static constexpr Float16<Format> lowest() { return from(0xffff - kStep); }
  static constexpr Float16<Format> epsilon() { return from(0x4000 - digits * kStep); }
  static constexpr Float16<Format> infinity() { return from(0x8000 - kStep); }
  static constexpr Float16<Format> quiet_NaN() { return from(0x8000 - kStep / 2); }

 private:
  static constexpr int kStep = 1 << Format::kFractionBits;  // of the exponent
  static constexpr Float16<Format> from(unsigned short bits) { return RawFloat16<Format>{bits}; }
};

}  // namespace torchport_cuda
