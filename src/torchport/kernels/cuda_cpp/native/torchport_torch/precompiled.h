// The part of <torch/extension.h> that extensions use. The C++ frontend (nn, optim, data, jit) would double the time.
#include <ATen/AccumulateType.h>
#include <ATen/DeviceGuard.h>
#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/autograd.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>
#include <torch/types.h>
#include <torch/version.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <set>

namespace at {
template <typename T>
struct RestrictPtrTraits {  // torch has it only for nvcc
  typedef T* __restrict__ PtrType;
};
}  // namespace at

// Removed from torch, but older extensions use them: AT_DISPATCH(x.type(), ...) until 2.5, and AT_CHECK until 1.4.
namespace detail {
template <class = void>
at::ScalarType scalar_type(const at::DeprecatedTypeProperties& type) {
  return type.scalarType();
}
}  // namespace detail
#ifndef AT_CHECK
#define AT_CHECK TORCH_CHECK
#endif
