// Sums, differences, signs, bit operations and shifts.
#pragma once

#include "operands.hpp"

namespace iron {

template <bool Subtract, class Tag, unsigned N>
aie::accum<Tag, N> sum_accumulators(const aie::accum<Tag, N> &a, const aie::accum<Tag, N> &b) {
  constexpr unsigned width = one_of<Tag, accfloat> ? float_lanes : float_lanes * 64 / bits<Tag>;
  return wrap<aie::accum<Tag, N>>(
      costs<unit::multiply, steps(N, width)>(Subtract ? a.raw - b.raw : a.raw + b.raw));
}

template <bool Subtract, class A, class B>
auto sum(const A &a, const B &b) {
  if constexpr (is_accum<A> && is_accum<B>) {
    static_assert(one_of<A, B>, "the accumulators have different types");
    return sum_accumulators<Subtract>(a, b);
  } else if constexpr (is_accum<A>) {
    const auto addend = spread<A::size()>(b);
    static_assert(
        floating<typename decltype(addend)::value_type> == one_of<typename A::value_type, accfloat>,
        "floating-point values add to accfloat, and integers to the other accumulators");
    return sum_accumulators<Subtract>(a, A(addend));
  } else {
    static_assert(!is_accum<B>, "the accumulator must be the first operand");
    using pair = operand_pair<A, B>;
    const auto [left, right] = pair(a, b);
    if constexpr (floating<typename pair::element>) {
      using accum = aie::accum<accfloat, pair::vector::size()>;
      return sum_accumulators<Subtract>(accum(left), accum(right))
          .template to_vector<typename pair::element>();
    } else {
      return wrap<typename pair::vector>(
          moved(Subtract ? numbers(left) - numbers(right) : numbers(left) + numbers(right)));
    }
  }
}

template <class T>
constexpr void require_integers() {
  static_assert(integer<T>,
                "bit operations and shifts take integer vectors: use .cast_to<T>() first");
}

template <class A, class B, class Operation>
auto bitwise(const A &a, const B &b, Operation operation) {
  using pair = operand_pair<A, B>;
  require_integers<typename pair::element>();
  const auto [left, right] = pair(a, b);
  return wrap<typename pair::vector>(moved(operation(left.raw, right.raw)));
}

// A shift passes through an accumulator, so the core's modes apply to it.
template <class T, unsigned N>
aie::vector<T, N> shifted(const aie::vector<T, N> &v, unsigned up, unsigned down) {
  require_integers<T>();
  IRON_REQUIRE(up < 32 && down < 64, "shifts a vector by more bits than it can");
  const auto wide = convert<int64_t>(v.raw) << convert<int64_t>(splat<N>(up));
  return wrap<aie::vector<T, N>>(
      costs<unit::convert, 2 * steps(sizeof(v), 64)>(saturate_to<T>(shift_and_round(wide, down))));
}

template <class T>
constexpr void refuse_float_sign() {
  static_assert(integer<T>,
                "abs and neg of floating-point vectors are not known to build: change the "
                "sign bit of .cast_to<int16>() or .cast_to<int32>(), or subtract from zero");
}

}  // namespace iron

namespace aie {

template <class A, class B>
  requires iron::any_lanes<A, B>
auto add(const A &a, const B &b) {
  return iron::sum<false>(a, b);
}

template <class A, class B>
  requires iron::any_lanes<A, B>
auto sub(const A &a, const B &b) {
  return iron::sum<true>(a, b);
}

template <class T, unsigned N>
vector<T, N> neg(const vector<T, N> &v) {
  iron::refuse_float_sign<T>();
  return iron::wrap<vector<T, N>>(iron::moved(-v.raw));
}

template <class T, unsigned N>
vector<T, N> abs(const vector<T, N> &v) {
  iron::refuse_float_sign<T>();
  return iron::wrap<vector<T, N>>(iron::moved(v.raw < 0 ? -v.raw : v.raw));
}

// The real bit operations take a scalar only as their first operand.
template <class A, class T, unsigned N>
auto bit_and(const A &a, const vector<T, N> &b) {
  return iron::bitwise(a, b, [](const auto &x, const auto &y) { return x & y; });
}

template <class A, class T, unsigned N>
auto bit_or(const A &a, const vector<T, N> &b) {
  return iron::bitwise(a, b, [](const auto &x, const auto &y) { return x | y; });
}

template <class A, class T, unsigned N>
auto bit_xor(const A &a, const vector<T, N> &b) {
  return iron::bitwise(a, b, [](const auto &x, const auto &y) { return x ^ y; });
}

template <class T, unsigned N>
auto bit_not(const vector<T, N> &v) {
  return iron::bitwise(v, v, [](const auto &x, const auto &) { return ~x; });
}

template <class T, unsigned N>
vector<T, N> upshift(const vector<T, N> &v, unsigned shift) {
  return iron::shifted(v, shift, 0);
}

template <class T, unsigned N>
vector<T, N> downshift(const vector<T, N> &v, unsigned shift) {
  return iron::shifted(v, 0, shift);
}

}  // namespace aie
