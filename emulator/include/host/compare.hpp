// Comparisons, selection, maxima and minima.
#pragma once

#include "mask.hpp"
#include "operands.hpp"

namespace iron {

// There is no float comparator: the device subtracts and tests the sign.
template <class T>
inline constexpr unsigned comparison_passes = one_of<T, float> ? 4 : 1;

template <class A, class B, class Test>
auto compare(const A &a, const B &b, Test test) {
  using pair = operand_pair<A, B>;
  const auto [left, right] = pair(a, b);
  constexpr unsigned count = comparison_passes<typename pair::element> * steps(sizeof(left), 64);
  return wrap<aie::mask<pair::vector::size()>>(
      costs<unit::move, count>(convert<int8_t>(test(numbers(left), numbers(right)))));
}

// What the device does with NaN is unconfirmed. Keeping it lets undefined lanes show.
template <bool Largest, class A, class B>
auto extreme(const A &a, const B &b) {
  using pair = operand_pair<A, B>;
  const auto [left, right] = pair(a, b);
  const auto x = numbers(left), y = numbers(right);
  const auto chosen = choose((Largest ? x > y : x < y) | (x != x), left.raw, right.raw);
  return wrap<typename pair::vector>(moved<comparison_passes<typename pair::element>>(chosen));
}

}  // namespace iron

namespace aie {

#define IRON_COMPARISON(name, operation)                                                    \
  template <class A, class B>                                                               \
    requires iron::any_lanes<A, B>                                                          \
  auto name(const A &a, const B &b) {                                                       \
    return iron::compare(a, b, [](const auto &x, const auto &y) { return x operation y; }); \
  }
IRON_COMPARISON(lt, <)
IRON_COMPARISON(le, <=)
IRON_COMPARISON(gt, >)
IRON_COMPARISON(ge, >=)
IRON_COMPARISON(eq, ==)
IRON_COMPARISON(neq, !=)
#undef IRON_COMPARISON

// Each lane comes from b where the mask is set, and from a elsewhere.
template <class A, class B, unsigned N>
auto select(const A &a, const B &b, const mask<N> &where) {
  const auto left = iron::spread<N>(a);
  using Vector = std::remove_const_t<decltype(left)>;
  return iron::wrap<Vector>(
      iron::moved(iron::choose(where.raw, iron::matching<Vector>(b).raw, left.raw)));
}

template <class A, class B>
  requires iron::any_lanes<A, B>
auto max(const A &a, const B &b) {
  return iron::extreme<true>(a, b);
}

template <class A, class B>
  requires iron::any_lanes<A, B>
auto min(const A &a, const B &b) {
  return iron::extreme<false>(a, b);
}

template <iron::any_lanes Vector, class Bound>
Vector clamp(const Vector &v, const Bound &low, const Bound &high) {
  return min(max(v, low), high);
}

}  // namespace aie
