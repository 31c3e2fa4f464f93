// The element types of vectors and accumulators, and how the host stores them.
#pragma once

#include <type_traits>

#include "markers.hpp"

namespace iron {

template <class T>
concept floating = one_of<T, bfloat16, float>;
template <class T>
concept integer = one_of<T, int8, uint8, int16, uint16, int32, uint32>;
template <class T>
concept nibble = one_of<T, int4, uint4>;
template <class T>
concept element = floating<T> || integer<T> || nibble<T>;
template <class T>
concept accumulator_tag = one_of<T, accfloat, acc32, acc48, acc64>;

template <class T>
struct storage {
  using type = T;
};
template <>
struct storage<bfloat16> {
  using type = uint16_t;
};
template <>
struct storage<int4> {
  using type = uint8_t;
};
template <>
struct storage<uint4> {
  using type = uint8_t;
};
template <>
struct storage<accfloat> {
  using type = float;
};
template <>
struct storage<acc32> {
  using type = int32_t;
};
template <>
struct storage<acc48> {
  using type = int64_t;
};
template <>
struct storage<acc64> {
  using type = int64_t;
};

template <class T>
using stored = typename storage<T>::type;

template <class T>
inline constexpr unsigned bits = nibble<T> ? 4 : 8 * sizeof(stored<T>);

template <class T, unsigned N>
inline constexpr unsigned stored_count = nibble<T> ? N / 2 : N;

template <class T, unsigned N>
using storage_lanes = lanes<stored<T>, stored_count<T, N>>;

// The alignment that an aligned load or store of this many bytes needs.
constexpr unsigned access_alignment(unsigned bytes) {
  const unsigned widest = is_aie2 ? 32 : 64;
  // The lowest set bit, so that an odd number of lanes gets the vector's message, not clang's.
  return bytes < widest ? bytes & -bytes : widest;
}

template <class T, unsigned N>
using aligned_lanes =
    typename simd<stored<T>, stored_count<T, N>, access_alignment(N *bits<T> / 8)>::type;

// The compiler's own vector types, such as v32bfloat16. A cast between them keeps the bits.
template <class T, unsigned N>
struct native {
  aligned_lanes<T, N> raw;

  native() : raw(poison<storage_lanes<T, N>>()) {}

  template <class Other, unsigned Count>
    requires(Count * bits<Other> == N * bits<T>)
  explicit native(const native<Other, Count> &other) : raw(reinterpret<stored<T>>(other.raw)) {}
};

// Builds a vector, accumulator or native value around its lanes.
template <class Result, class Lanes>
Result wrap(const Lanes &raw) {
  Result result;
  result.raw = raw;
  return result;
}

}  // namespace iron
