// Lane-by-lane products, which return accumulators.
#pragma once

#include "operands.hpp"

namespace iron {

// The accumulator for products of A and B; Tag is the caller's choice or accauto.
template <class Tag, class A, class B>
using product_tag = std::conditional_t<
    !one_of<Tag, accauto>, Tag,
    std::conditional_t<
        floating<A>, accfloat,
        std::conditional_t<(bits<A> + bits<B> <= 32), acc32,
                           std::conditional_t<(bits<A> + bits<B> <= 48), acc48, acc64>>>>;

template <class Tag, class A, class B>
constexpr void check_product() {
  static_assert(
      one_of<A, B> || (integer<A> && integer<B> && bits<A> + bits<B> != 40),
      "these element types cannot be multiplied together: bfloat16 goes with bfloat16 and "
      "float with float, so cast a scalar, as in bfloat16(0.5f)");
  static_assert(
      floating<A> == one_of<Tag, accfloat>,
      "floating-point products go to accfloat, and integer products to the other accumulators");
  static_assert(bits<Tag> >= bits<A> + bits<B> || floating<A>, "32-bit products need acc64");
  static_assert(bits<A> + bits<B> > 16 || bits<Tag> == 32, "8-bit products need acc32");
  static_assert(
      !(is_aie2 && one_of<A, float>),
      "a float vector multiply may not link on AIE2 (npu1): split each float into bfloat16 "
      "parts and use aie::mac on those");
}

// Cycles of the routine that stands in for a float multiplier, from hardware traces.
inline constexpr unsigned float_multiply_cycles = is_aie2 ? 110 : 50;

// Adds Sign times the product to the accumulator, or replaces it if Sign is 0.
template <int Sign, class Accum, class A, class B>
constexpr Accum multiply_into(const Accum &total, const A &a, const B &b) {
  static_assert(is_accum<Accum>,
                "the first operand of mac and msc must be an accumulator, not a vector");
  constexpr unsigned count = Accum::size();
  const auto left = spread<count>(a);
  const auto right = spread<count>(b);
  using Left = typename decltype(left)::value_type;
  using Right = typename decltype(right)::value_type;
  using Tag = typename Accum::value_type;
  check_product<Tag, Left, Right>();
  if constexpr (!is_aie2 && bits<Tag> == 64) {
    static_assert(Sign == 0 || bits<Left> == 32 || bits<Right> == 32,
                  "on AIE2P (npu2), mac and msc add 16-bit products only to acc32");
    static_assert(count <= 32 || bits<Left> + bits<Right> < 64,
                  "on AIE2P (npu2), 32-bit integers multiply at most 32 lanes at a time");
  }

  const auto product = convert<stored<Tag>>(numbers(left)) * convert<stored<Tag>>(numbers(right));
  const auto result = Sign == 0 ? product : Sign > 0 ? total.raw + product : total.raw - product;
  if constexpr (one_of<Left, float>) {
    return wrap<Accum>(
        costs<unit::emulated, float_multiply_cycles * steps(count, float_lanes), count>(result));
  } else {
    // Integers multiply 16 bits at a time, in twice as many lanes.
    constexpr unsigned passes = steps(bits<Left>, 16) * steps(bits<Right>, 16);
    constexpr unsigned width = floating<Left> ? float_lanes : float_lanes * 64 / bits<Tag>;
    return wrap<Accum>(costs<unit::multiply, passes * steps(count, width), count>(result));
  }
}

}  // namespace iron

namespace aie {

template <class Tag = accauto, class A, class B>
  requires iron::any_lanes<A, B>
auto mul(const A &a, const B &b) {
  constexpr unsigned count = std::conditional_t<iron::any_lanes<A>, A, B>::size();
  const auto left = iron::spread<count>(a);
  const auto right = iron::spread<count>(b);
  using Result = iron::product_tag<Tag, typename decltype(left)::value_type,
                                   typename decltype(right)::value_type>;
  return iron::multiply_into<0>(accum<Result, count>(), left, right);
}

template <class Accum, class A, class B>
  requires iron::any_lanes<A, B>
Accum mac(const Accum &total, const A &a, const B &b) {
  return iron::multiply_into<1>(total, a, b);
}

template <class Accum, class A, class B>
  requires iron::any_lanes<A, B>
Accum msc(const Accum &total, const A &a, const B &b) {
  return iron::multiply_into<-1>(total, a, b);
}

template <class Tag = accauto, iron::any_lanes Vector>
auto mul_square(const Vector &v) {
  return mul<Tag>(v, v);
}

template <class Accum, iron::any_lanes Vector>
Accum mac_square(const Accum &total, const Vector &v) {
  return mac(total, v, v);
}

template <class Accum, iron::any_lanes Vector>
Accum msc_square(const Accum &total, const Vector &v) {
  return msc(total, v, v);
}

// Adds each vector times its own lane of `weights`, counting from `first`.
template <unsigned N, class Tag, class T, unsigned Count, class... Vectors>
accum<Tag, N> accumulate(accum<Tag, N> total, const vector<T, Count> &weights, unsigned first,
                         const Vectors &...vectors) {
  static_assert(!iron::one_of<T, float, uint32>, "accumulate takes neither float nor uint32");
  IRON_REQUIRE(first + sizeof...(vectors) <= Count, "accumulates more vectors than it has weights");
  const auto weight = [&](unsigned lane) {
    return iron::wrap<vector<T, N>>(
        iron::moved(iron::splat<N>(iron::stored<T>(weights.raw[lane]))));
  };
  ((total = mac(total, weight(first++), vectors)), ...);
  return total;
}

template <unsigned N, class T, unsigned Count, class Data, class... Vectors>
auto accumulate(const vector<T, Count> &weights, unsigned first, const vector<Data, N> &v,
                const Vectors &...vectors) {
  return accumulate<N>(zeros<iron::product_tag<accauto, T, Data>, N>(), weights, first, v,
                       vectors...);
}

}  // namespace aie
