// libcu++, as far as it mirrors the standard library.
#pragma once
#include <torchport_cuda/algorithms.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <functional>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cuda {

namespace std {
using namespace ::std;
using torchport_cuda::numeric_limits;
}  // namespace std

using torchport_cuda::maximum;
using torchport_cuda::minimum;

}  // namespace cuda
