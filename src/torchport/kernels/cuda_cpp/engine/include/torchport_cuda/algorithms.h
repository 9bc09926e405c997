// Sequential algorithms that cub and thrust share.
#pragma once
#include <torchport_cuda/cuda.h>
#include <torchport_cuda/number_limits.h>

#include <iterator>
#include <numeric>
#include <optional>
#include <vector>

namespace torchport_cuda {

template <class Iterator>
using ValueOf = std::remove_cv_t<typename std::iterator_traits<Iterator>::value_type>;

template <class T = void>
struct maximum {
  template <class A, class B>
  constexpr std::conditional_t<std::is_void_v<T>, std::common_type_t<A, B>, T> operator()(const A& a,
                                                                                          const B& b) const {
    return a < b ? b : a;
  }
};

template <class T = void>
struct minimum {
  template <class A, class B>
  constexpr std::conditional_t<std::is_void_v<T>, std::common_type_t<A, B>, T> operator()(const A& a,
                                                                                          const B& b) const {
    return b < a ? b : a;
  }
};

// As a tree, so that a long sum of floats is as accurate as a GPU's. The range must not be empty.
template <class T, class In, class Combine>
T reduce_range(In in, ptrdiff_t first, ptrdiff_t end, Combine& combine) {
  if (end - first > 32) {
    const ptrdiff_t middle = first + (end - first) / 2;
    return combine(reduce_range<T>(in, first, middle, combine), reduce_range<T>(in, middle, end, combine));
  }
  T total = in[first];
  while (++first < end) total = combine(total, T(in[first]));
  return total;
}

template <class T, class In, class Combine>
T reduce_range(In in, ptrdiff_t first, ptrdiff_t end, Combine combine, T initial) {
  return first < end ? T(combine(initial, reduce_range<T>(in, first, end, combine))) : initial;
}

// Exclusive if there is an initial value. It carries over pieces, for accuracy again. `out` may be `in`.
template <class T, class In, class Out, class Combine>
void scan_range(In in, Out out, ptrdiff_t first, ptrdiff_t end, Combine combine, std::optional<T> initial = {}) {
  constexpr ptrdiff_t kPiece = 1024;
  std::optional<T> total = initial;
  while (first < end) {
    const std::optional<T> carried = total;
    std::optional<T> piece;
    for (const ptrdiff_t stop = std::min(end, first + kPiece); first < stop; first++) {
      const T value = in[first];
      if (initial) out[first] = *total;
      piece = piece ? T(combine(*piece, value)) : value;
      total = carried ? T(combine(*carried, *piece)) : *piece;
      if (!initial) out[first] = *total;
    }
  }
}

// Calls `visit(number, first, end)` for each run of equal keys, and returns how many there are.
template <class Keys, class Equal, class Visit>
ptrdiff_t for_each_run(Keys keys, ptrdiff_t count, Equal equal, Visit visit) {
  ptrdiff_t runs = 0;
  for (ptrdiff_t first = 0, end; first < count; first = end) {
    for (end = first + 1; end < count && equal(keys[end - 1], keys[end]);) end++;
    visit(runs++, first, end);
  }
  return runs;
}

// `out` may be `in`.
template <class In, class Out>
void permute(In in, Out out, const std::vector<size_t>& order) {
  std::vector<ValueOf<In>> values;
  values.reserve(order.size());
  for (size_t index : order) values.push_back(in[index]);
  for (size_t i = 0; i < values.size(); i++) out[i] = ValueOf<In>(values[i]);
}

// An unsigned integer that sorts as the key does.
template <class Key>
uint64_t radix_of(Key key) {
  constexpr uint64_t kSign = uint64_t(1) << (8 * sizeof(Key) - 1);
  const uint64_t bits = to_bits(key);
  if constexpr (std::is_integral_v<Key>) return std::is_signed_v<Key> ? bits ^ kSign : bits;
  else return bits > kSign ? ~bits & (kSign - 1) : bits | kSign;
}

// The stable order of the keys by some of their bits.
template <class Keys>
std::vector<size_t> radix_order(Keys keys, size_t count, int first_bit, int end_bit, bool descending) {
  struct Item {
    uint64_t radix;
    size_t index;
  };
  const int width = std::min<int>(end_bit, 8 * sizeof(ValueOf<Keys>)) - first_bit;
  const uint64_t mask = width >= 64 ? ~uint64_t(0) : (uint64_t(1) << width) - 1;
  std::vector<Item> items(count), sorted(count);
  for (size_t i = 0; i < count; i++) {
    const uint64_t radix = radix_of<ValueOf<Keys>>(keys[i]);
    items[i] = {(descending ? ~radix : radix) >> first_bit & mask, i};
  }
  for (int shift = 0; shift < width; shift += 8, items.swap(sorted)) {
    size_t starts[257] = {};
    for (const Item& item : items) starts[(item.radix >> shift & 255) + 1]++;
    std::partial_sum(starts, starts + 256, starts);
    for (const Item& item : items) sorted[starts[item.radix >> shift & 255]++] = item;
  }
  std::vector<size_t> order(count);
  for (size_t i = 0; i < count; i++) order[i] = items[i].index;
  return order;
}

// A random-access iterator whose element at each position is `element(position)`.
template <class Derived, class Value, class Reference = Value>
struct Positioned {
  using value_type = Value;
  using reference = Reference;
  using pointer = void;
  using difference_type = ptrdiff_t;
  using iterator_category = std::random_access_iterator_tag;

  ptrdiff_t position = 0;

  Reference operator[](ptrdiff_t offset) const { return static_cast<const Derived&>(*this).element(position + offset); }
  Reference operator*() const { return (*this)[0]; }
  Derived& operator+=(ptrdiff_t offset) { return position += offset, static_cast<Derived&>(*this); }
  Derived& operator-=(ptrdiff_t offset) { return *this += -offset; }
  Derived& operator++() { return *this += 1; }
  Derived& operator--() { return *this -= 1; }
  Derived operator++(int) { return ++*this - 1; }
  Derived operator--(int) { return --*this + 1; }
  friend Derived operator+(Derived iterator, ptrdiff_t offset) { return iterator += offset; }
  friend Derived operator+(ptrdiff_t offset, Derived iterator) { return iterator += offset; }
  friend Derived operator-(Derived iterator, ptrdiff_t offset) { return iterator -= offset; }
  // Two iterators of one range may have been made from different starts.
  friend ptrdiff_t operator-(const Derived& a, const Derived& b) { return a.starts_after(b) + a.position - b.position; }
  friend bool operator==(const Derived& a, const Derived& b) { return a - b == 0; }
  friend auto operator<=>(const Derived& a, const Derived& b) { return a - b <=> 0; }
  ptrdiff_t starts_after(const Derived&) const { return 0; }
};

template <class T>
struct counting_iterator : Positioned<counting_iterator<T>, T> {
  T start;
  explicit counting_iterator(T start = T()) : start(start) {}
  T element(ptrdiff_t i) const { return start + i; }
  ptrdiff_t starts_after(const counting_iterator& other) const { return ptrdiff_t(start) - ptrdiff_t(other.start); }
};

template <class T>
struct constant_iterator : Positioned<constant_iterator<T>, T> {
  T value;
  explicit constant_iterator(T value = T()) : value(value) {}
  T element(ptrdiff_t) const { return value; }
};

template <class Function, class In, class Value = std::decay_t<std::invoke_result_t<Function&, ValueOf<In>>>>
struct transform_iterator : Positioned<transform_iterator<Function, In, Value>, Value> {
  In in;
  mutable Function function;
  transform_iterator(In in, Function function) : in(in), function(function) {}
  Value element(ptrdiff_t i) const { return function(in[i]); }
  ptrdiff_t starts_after(const transform_iterator& other) const { return in - other.in; }
};

struct Discarded {
  template <class T>
  void operator=(const T&) const {}
};

template <class = void>
struct discard_iterator : Positioned<discard_iterator<>, Discarded> {
  Discarded element(ptrdiff_t) const { return {}; }
};

}  // namespace torchport_cuda
