// thrust's algorithms. They run on the calling thread.
#pragma once
#include <torchport_cuda/thrust/types.h>

// These take no execution policy. The names in `thrust`, at the end, drop it.
namespace torchport_cuda::sequential {

using std::adjacent_difference, std::all_of, std::any_of, std::copy, std::copy_n, std::count, std::count_if;
using std::equal, std::fill, std::fill_n, std::find, std::find_if, std::for_each, std::for_each_n, std::generate;
using std::is_sorted, std::max_element, std::min_element, std::none_of, std::remove, std::replace, std::replace_if;
using std::reverse, std::transform;
using Equal = std::equal_to<>;

template <class Out, class Function>
void tabulate(Out first, Out last, Function function) {
  for (ptrdiff_t i = 0; i < last - first; i++) first[i] = function(i);
}

template <class Out, class T = ValueOf<Out>>
void sequence(Out first, Out last, T start = 0, std::type_identity_t<T> step = 1) {
  sequential::tabulate(first, last, [&](ptrdiff_t i) { return start + step * i; });
}

template <class Indices, class In, class Out>
Out gather(Indices first, Indices last, In in, Out out) {
  return std::copy_n(thrust::make_permutation_iterator(in, first), last - first, out);
}

template <class In, class Indices, class Out>
void scatter(In first, In last, Indices indices, Out out) {
  std::copy(first, last, thrust::make_permutation_iterator(out, indices));
}

template <class In, class Stencil, class Out, class Keep>
Out copy_if(In first, In last, Stencil stencil, Out out, Keep keep) {
  for (; first != last; ++first, ++stencil)
    if (keep(*stencil)) *out = *first, ++out;
  return out;
}

template <class In, class Out, class Keep>
Out copy_if(In first, In last, Out out, Keep keep) {
  return sequential::copy_if(first, last, first, out, keep);
}

template <class In, class Stencil, class Drop>
In remove_if(In first, In last, Stencil stencil, Drop drop) {
  return sequential::copy_if(first, last, stencil, first, std::not_fn(drop));
}

template <class In, class Drop>
In remove_if(In first, In last, Drop drop) {
  return sequential::remove_if(first, last, first, drop);
}

// Reductions and scans

template <class In, class T = ValueOf<In>, class Combine = std::plus<>>
T reduce(In first, In last, T initial = {}, Combine combine = {}) {
  return reduce_range<T>(first, 0, last - first, combine, initial);
}

template <class In, class Function, class T, class Combine>
T transform_reduce(In first, In last, Function function, T initial, Combine combine) {
  return reduce_range<T>(thrust::make_transform_iterator(first, function), 0, last - first, combine, initial);
}

template <class In, class Other, class T, class Combine = std::plus<T>, class Multiply = std::multiplies<>>
T inner_product(In first, In last, Other other, T initial, Combine combine = {}, Multiply multiply = {}) {
  const auto product = [&](ptrdiff_t i) -> T { return multiply(first[i], other[i]); };
  return reduce_range<T>(thrust::make_transform_iterator(counting_iterator<ptrdiff_t>(), product), 0, last - first,
                         combine, initial);
}

// The standard one finds the last of the largest.
template <class In, class Less = std::less<>>
std::pair<In, In> minmax_element(In first, In last, Less less = {}) {
  return {std::min_element(first, last, less), std::max_element(first, last, less)};
}

template <class In, class Out, class Combine = std::plus<>>
Out inclusive_scan(In first, In last, Out out, Combine combine = {}) {
  scan_range<ValueOf<In>>(first, out, 0, last - first, combine);
  return out + (last - first);
}

template <class In, class Out, class T = ValueOf<In>, class Combine = std::plus<>>
Out exclusive_scan(In first, In last, Out out, T initial = {}, Combine combine = {}) {
  scan_range<T>(first, out, 0, last - first, combine, initial);
  return out + (last - first);
}

template <class Keys, class In, class Out, class Same = Equal, class Combine = std::plus<>>
Out inclusive_scan_by_key(Keys first, Keys last, In in, Out out, Same same = {}, Combine combine = {}) {
  for_each_run(first, last - first, same, [&](ptrdiff_t, ptrdiff_t start, ptrdiff_t end) {
    scan_range<ValueOf<In>>(in, out, start, end, combine);
  });
  return out + (last - first);
}

template <class Keys, class In, class Out, class T = ValueOf<In>, class Same = Equal, class Combine = std::plus<>>
Out exclusive_scan_by_key(Keys first, Keys last, In in, Out out, T initial = {}, Same same = {}, Combine combine = {}) {
  for_each_run(first, last - first, same, [&](ptrdiff_t, ptrdiff_t start, ptrdiff_t end) {
    scan_range<T>(in, out, start, end, combine, initial);
  });
  return out + (last - first);
}

template <class Keys, class In, class Unique, class Out, class Same = Equal, class Combine = std::plus<>>
std::pair<Unique, Out> reduce_by_key(Keys first, Keys last, In in, Unique unique, Out out, Same same = {},
                                     Combine combine = {}) {
  const ptrdiff_t runs = for_each_run(first, last - first, same, [&](ptrdiff_t run, ptrdiff_t start, ptrdiff_t end) {
    out[run] = reduce_range<ValueOf<In>>(in, start, end, combine);
    unique[run] = first[start];
  });
  return {unique + runs, out + runs};
}

template <class Keys, class In, class Same = Equal>
std::pair<Keys, In> unique_by_key(Keys first, Keys last, In values, Same same = {}) {
  return sequential::reduce_by_key(first, last, values, first, values, same,
                                   [](const auto& kept, const auto&) { return kept; });
}

// These compare neighbours. The standard ones compare with the last that was kept, which differs for a tolerance.
template <class In, class Out, class Same = Equal>
Out unique_copy(In first, In last, Out out, Same same = {}) {
  for_each_run(first, last - first, same, [&](ptrdiff_t, ptrdiff_t start, ptrdiff_t) { *out = first[start], ++out; });
  return out;
}

template <class In, class Same = Equal>
In unique(In first, In last, Same same = {}) {
  return sequential::unique_copy(first, last, first, same);
}

// Sorting and searching

template <template <class> class Order, class Less, class Key>
constexpr bool is_order = std::is_same_v<Less, Order<Key>> || std::is_same_v<Less, Order<void>>;

template <class Keys, class Less>
std::vector<size_t> order_of(Keys first, Keys last, Less less) {
  using Key = ValueOf<Keys>;
  // thrust sorts plain numbers by their bits. So a NaN goes to one end, and does not upset the order of the others.
  if constexpr (std::is_arithmetic_v<Key> && (is_order<std::less, Less, Key> || is_order<std::greater, Less, Key>))
    if (std::is_floating_point_v<Key> || last - first > 256)
      return radix_order(first, last - first, 0, 8 * sizeof(Key), is_order<std::greater, Less, Key>);
  const std::vector<Key> keys(first, last);
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return less(keys[a], keys[b]); });
  return order;
}

template <class Keys, class Less = std::less<>>
void stable_sort(Keys first, Keys last, Less less = {}) {
  permute(first, first, order_of(first, last, less));
}

template <class Keys, class In, class Less = std::less<>>
void stable_sort_by_key(Keys first, Keys last, In values, Less less = {}) {
  const auto order = order_of(first, last, less);
  permute(first, first, order);
  permute(values, values, order);
}

// Each search has a form for one value, which is the standard one, and a form for a range of them.
#define TORCHPORT_CUDA_SEARCH(name, result)                                                 \
  using std::name;                                                                          \
  template <class In, class Wanted, class Out, class Less = std::less<>>                    \
  Out name(In first, In last, Wanted wanted, Wanted last_wanted, Out out, Less less = {}) { \
    for (; wanted != last_wanted; ++wanted, ++out) {                                        \
      const auto found = std::name(first, last, *wanted, less);                             \
      *out = result;                                                                        \
    }                                                                                       \
    return out;                                                                             \
  }
TORCHPORT_CUDA_SEARCH(lower_bound, found - first)
TORCHPORT_CUDA_SEARCH(upper_bound, found - first)
TORCHPORT_CUDA_SEARCH(binary_search, found)

}  // namespace torchport_cuda::sequential

#define TORCHPORT_CUDA_THRUST_AS(name, implementation)                                                       \
  template <class First, class... Rest>                                                                      \
  auto name(First first, Rest... rest) {                                                                     \
    if constexpr (std::is_same_v<First, Policy>) return torchport_cuda::sequential::implementation(rest...); \
    else return torchport_cuda::sequential::implementation(first, rest...);                                  \
  }
#define TORCHPORT_CUDA_THRUST(name) TORCHPORT_CUDA_THRUST_AS(name, name)

namespace thrust {

TORCHPORT_CUDA_THRUST_AS(sort, stable_sort)
TORCHPORT_CUDA_THRUST_AS(sort_by_key, stable_sort_by_key)
TORCHPORT_CUDA_THRUST(adjacent_difference)
TORCHPORT_CUDA_THRUST(all_of)
TORCHPORT_CUDA_THRUST(any_of)
TORCHPORT_CUDA_THRUST(binary_search)
TORCHPORT_CUDA_THRUST(copy)
TORCHPORT_CUDA_THRUST(copy_if)
TORCHPORT_CUDA_THRUST(copy_n)
TORCHPORT_CUDA_THRUST(count)
TORCHPORT_CUDA_THRUST(count_if)
TORCHPORT_CUDA_THRUST(equal)
TORCHPORT_CUDA_THRUST(exclusive_scan)
TORCHPORT_CUDA_THRUST(exclusive_scan_by_key)
TORCHPORT_CUDA_THRUST(fill)
TORCHPORT_CUDA_THRUST(fill_n)
TORCHPORT_CUDA_THRUST(find)
TORCHPORT_CUDA_THRUST(find_if)
TORCHPORT_CUDA_THRUST(for_each)
TORCHPORT_CUDA_THRUST(for_each_n)
TORCHPORT_CUDA_THRUST(gather)
TORCHPORT_CUDA_THRUST(generate)
TORCHPORT_CUDA_THRUST(inclusive_scan)
TORCHPORT_CUDA_THRUST(inclusive_scan_by_key)
TORCHPORT_CUDA_THRUST(inner_product)
TORCHPORT_CUDA_THRUST(is_sorted)
TORCHPORT_CUDA_THRUST(lower_bound)
TORCHPORT_CUDA_THRUST(max_element)
TORCHPORT_CUDA_THRUST(min_element)
TORCHPORT_CUDA_THRUST(minmax_element)
TORCHPORT_CUDA_THRUST(none_of)
TORCHPORT_CUDA_THRUST(reduce)
TORCHPORT_CUDA_THRUST(reduce_by_key)
TORCHPORT_CUDA_THRUST(remove)
TORCHPORT_CUDA_THRUST(remove_if)
TORCHPORT_CUDA_THRUST(replace)
TORCHPORT_CUDA_THRUST(replace_if)
TORCHPORT_CUDA_THRUST(reverse)
TORCHPORT_CUDA_THRUST(scatter)
TORCHPORT_CUDA_THRUST(sequence)
TORCHPORT_CUDA_THRUST(stable_sort)
TORCHPORT_CUDA_THRUST(stable_sort_by_key)
TORCHPORT_CUDA_THRUST(tabulate)
TORCHPORT_CUDA_THRUST(transform)
TORCHPORT_CUDA_THRUST(transform_reduce)
TORCHPORT_CUDA_THRUST(unique)
TORCHPORT_CUDA_THRUST(unique_by_key)
TORCHPORT_CUDA_THRUST(unique_copy)
TORCHPORT_CUDA_THRUST(upper_bound)

}  // namespace thrust
