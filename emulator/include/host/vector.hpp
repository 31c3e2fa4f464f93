// aie::vector, its lanes, and the calls that make one.
#pragma once

#include "modes.hpp"
#include "parts.hpp"

namespace aie {

inline constexpr unsigned vector_decl_align = iron::access_alignment(128);

template <class T>
inline constexpr unsigned native_vector_length_v = 512 / iron::bits<T>;

template <class T, unsigned N = native_vector_length_v<T>>
class vector;

// One lane of a vector, which `v[i]` returns so that it can be assigned.
template <class Vector>
class vector_elem_ref {
 public:
  using value_type = typename Vector::value_type;

  vector_elem_ref(Vector &parent, unsigned index) : parent_(parent), index_(index) {}
  value_type get() const { return parent_.get(index_); }
  operator value_type() const { return get(); }

  vector_elem_ref &operator=(const value_type &value) {
    parent_.set(value, index_);
    return *this;
  }
  vector_elem_ref &operator=(const vector_elem_ref &other) { return *this = other.get(); }

 private:
  Vector &parent_;
  unsigned index_;
};

template <class T, unsigned N>
class vector : public iron::parts<vector, T, N> {
  static_assert(iron::element<T>, "a vector holds bfloat16, float or integers of 4 to 32 bits");
  static_assert(N * iron::bits<T> >= 128 && (N & (N - 1)) == 0,
                "a vector holds a power of two of lanes, and at least 128 bits");

 public:
  using value_type = T;
  using native_type = iron::native<T, N>;

  static constexpr unsigned bytes() { return vector::bits() / 8; }

  vector() = default;

  // Lanes past the last value are undefined.
  template <class... Rest>
  explicit vector(T first, Rest... rest) {
    static_assert(sizeof...(rest) < N, "there are more values than the vector has lanes");
    unsigned index = 0;
    set(first, index);
    (set(rest, ++index), ...);
  }

  vector(const native_type &value) { this->raw = value.raw; }
  operator native_type() const { return to_native(); }
  native_type to_native() const { return iron::wrap<native_type>(this->raw); }

  template <class To>
  auto cast_to() const {
    using result = vector<To, N * iron::bits<T> / iron::bits<To>>;
    return iron::wrap<result>(iron::reinterpret<iron::stored<To>>(this->raw));
  }

  T get(unsigned index) const {
    check_lane(index);
    const iron::stored<T> lane = this->raw[index];
    return __builtin_bit_cast(T, iron::costs<iron::unit::lane, 1>(lane));
  }

  void set(T value, unsigned index) {
    check_lane(index);
    iron::storage_lanes<T, N> changed = this->raw;
    changed[index] = __builtin_bit_cast(iron::stored<T>, value);
    this->raw = iron::costs<iron::unit::lane, 1>(changed);
  }

  vector_elem_ref<const vector> operator[](unsigned index) const { return {*this, index}; }
  vector_elem_ref<vector> operator[](unsigned index) { return {*this, index}; }

  auto unpack() const;
  auto pack() const;

 private:
  static void check_lane(unsigned index) {
    static_assert(!iron::nibble<T>, "unpack 4-bit vectors before using their lanes");
    IRON_REQUIRE(index < N, "uses a lane past the end of a vector");
  }
};

template <class T, unsigned N>
vector(iron::native<T, N>) -> vector<T, N>;

template <class To, class T, unsigned N>
auto vector_cast(const vector<T, N> &v) {
  return v.template cast_to<To>();
}

}  // namespace aie

namespace iron {

template <class T>
inline constexpr bool is_vector = false;
template <class T, unsigned N>
inline constexpr bool is_vector<aie::vector<T, N>> = true;

// The type of a scalar operand, which may be a lane of a vector.
template <class T>
struct scalar_of {
  using type = T;
};
template <class Vector>
struct scalar_of<aie::vector_elem_ref<Vector>> {
  using type = typename Vector::value_type;
};
template <class T>
using scalar_type = typename scalar_of<T>::type;

// The lanes as numbers that the host can compute with: float for bfloat16.
template <class T, unsigned N>
auto numbers(const aie::vector<T, N> &v) {
  static_assert(!nibble<T>, "unpack 4-bit vectors before computing with them");
  if constexpr (one_of<T, bfloat16>) {
    return widen_bf16(v.raw);
  } else {
    return lanes<T, N>(v.raw);
  }
}

}  // namespace iron

namespace aie {

template <class T, unsigned N = native_vector_length_v<T>>
  requires(iron::floating<T> || iron::integer<T>)
vector<T, N> broadcast(T value) {
  const auto lanes = iron::splat<N>(__builtin_bit_cast(iron::stored<T>, value));
  return iron::wrap<vector<T, N>>(iron::costs<iron::unit::move, 1>(lanes));
}

template <iron::element T, unsigned N = native_vector_length_v<T>>
vector<T, N> zeros() {
  return iron::wrap<vector<T, N>>(iron::storage_lanes<T, N>(0));
}

}  // namespace aie
