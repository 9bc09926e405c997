// thrust's pointers, vectors, iterators, functors and execution policies.
#pragma once
#include <torchport_cuda/algorithms.h>

#include <complex>
#include <tuple>

#define THRUST_VERSION 200700

namespace thrust {

using std::abs, std::arg, std::conj, std::exp, std::log, std::max, std::min, std::norm, std::polar, std::sqrt,
    std::swap;
using std::advance, std::distance, std::iterator_traits, std::make_reverse_iterator, std::next, std::reverse_iterator;
using std::bit_and, std::bit_or, std::bit_xor, std::divides, std::minus, std::modulus, std::multiplies, std::negate,
    std::plus;
using std::complex, std::get, std::make_pair, std::make_tuple, std::pair, std::tie, std::tuple, std::tuple_element;
using std::equal_to, std::greater, std::greater_equal, std::less, std::less_equal, std::not_equal_to;
using std::logical_and, std::logical_not, std::logical_or;
using torchport_cuda::constant_iterator, torchport_cuda::counting_iterator, torchport_cuda::discard_iterator;
using torchport_cuda::maximum, torchport_cuda::minimum, torchport_cuda::transform_iterator;

template <class T = void>
struct identity {
  template <class Value>
  std::conditional_t<std::is_void_v<T>, Value, T> operator()(const Value& value) const {
    return value;
  }
};

template <class Argument, class Result>
struct unary_function {
  using argument_type = Argument;
  using result_type = Result;
};

template <class First, class Second, class Result>
struct binary_function {
  using result_type = Result;
};

// Every policy runs on the calling thread.
struct Policy {
  Policy on(cudaStream_t) const { return {}; }
  template <class Allocator>
  Policy operator()(Allocator&&) const {
    return {};
  }
};
inline constexpr Policy device, host, seq;
namespace cuda {
inline constexpr Policy par, par_nosync;
}

template <class T>
struct device_ptr : torchport_cuda::Positioned<device_ptr<T>, std::remove_cv_t<T>, T&> {
  T* start;
  explicit device_ptr(T* start = nullptr) : start(start) {}
  template <class Other>
  device_ptr(const device_ptr<Other>& other) : start(other.get()) {}
  T* get() const { return start + this->position; }
  T& element(ptrdiff_t i) const { return start[i]; }
  ptrdiff_t starts_after(const device_ptr& other) const { return start - other.start; }
};

template <class T> device_ptr<T> device_pointer_cast(T* pointer) { return device_ptr<T>(pointer); }
template <class T> T* raw_pointer_cast(device_ptr<T> pointer) { return pointer.get(); }
template <class T> T* raw_pointer_cast(T* pointer) { return pointer; }

template <class T>
struct device_allocator {
  using value_type = T;
  device_allocator() = default;
  template <class Other>
  device_allocator(device_allocator<Other>) {}
  bool operator==(const device_allocator&) const = default;

  T* allocate(size_t count) {
    T* memory;
    if (cudaMalloc(&memory, count * sizeof(T)) != cudaSuccess) throw std::bad_alloc();
    return memory;
  }
  void deallocate(T* memory, size_t) { cudaFree(memory); }
};

template <class T>
struct device_vector;

template <class T>
struct host_vector : std::vector<T> {
  using std::vector<T>::vector;
  template <class Allocator>
  host_vector(const std::vector<T, Allocator>& other) : std::vector<T>(other.begin(), other.end()) {}
};

template <class T>
struct device_vector : std::vector<T, device_allocator<T>> {
  using Base = std::vector<T, device_allocator<T>>;
  using Base::Base;
  device_vector(const std::vector<T>& other) : Base(other.begin(), other.end()) {}
  device_ptr<T> data() { return device_ptr<T>(Base::data()); }
  device_ptr<const T> data() const { return device_ptr<const T>(Base::data()); }
};

template <class Iterators>
struct zip_iterator;

template <class... In>
struct zip_iterator<tuple<In...>>
    : torchport_cuda::Positioned<zip_iterator<tuple<In...>>, tuple<torchport_cuda::ValueOf<In>...>,
                                 tuple<std::iter_reference_t<In>...>> {
  tuple<In...> parts;
  zip_iterator(tuple<In...> parts) : parts(parts) {}
  auto element(ptrdiff_t i) const {
    return std::apply([i](const In&... part) { return tuple<std::iter_reference_t<In>...>(part[i]...); }, parts);
  }
  tuple<In...> get_iterator_tuple() const {
    return std::apply([this](const In&... part) { return tuple<In...>(part + this->position...); }, parts);
  }
  ptrdiff_t starts_after(const zip_iterator& other) const { return get<0>(parts) - get<0>(other.parts); }
};

template <class In, class Indices>
struct permutation_iterator : torchport_cuda::Positioned<permutation_iterator<In, Indices>, torchport_cuda::ValueOf<In>,
                                                         std::iter_reference_t<In>> {
  In in;
  Indices indices;
  permutation_iterator(In in, Indices indices) : in(in), indices(indices) {}
  std::iter_reference_t<In> element(ptrdiff_t i) const { return in[indices[i]]; }
  ptrdiff_t starts_after(const permutation_iterator& other) const { return indices - other.indices; }
};

template <class T> auto make_counting_iterator(T start) { return counting_iterator<T>(start); }
template <class T> auto make_constant_iterator(T value) { return constant_iterator<T>(value); }
inline auto make_discard_iterator() { return discard_iterator<>(); }
template <class... In> auto make_zip_iterator(tuple<In...> parts) { return zip_iterator<tuple<In...>>(parts); }
template <class... In> auto make_zip_iterator(In... parts) { return zip_iterator<tuple<In...>>({parts...}); }
template <class In, class Function>
auto make_transform_iterator(In in, Function function) {
  return transform_iterator<Function, In>(in, function);
}
template <class In, class Indices>
auto make_permutation_iterator(In in, Indices indices) {
  return permutation_iterator<In, Indices>(in, indices);
}

}  // namespace thrust
