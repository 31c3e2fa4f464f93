// The rules for what an operation may be given, each with the message for breaking it.
// Inner functions that can refuse are constexpr or return auto. Clang then instantiates them at
// once, and so can still tell which line of the kernel asked for them.
#pragma once

#include "accum.hpp"

namespace iron {

// Leaves calls on plain scalars, such as max(1, 2), to other overloads.
template <class... Operands>
concept any_lanes = ((is_vector<Operands> || is_accum<Operands>) || ...);

template <class Operand>
constexpr void refuse_accumulator() {
  static_assert(
      !is_accum<Operand>,
      "an accumulator was passed where a vector is needed: convert it with .to_vector<T>()");
}

// The vector type of an operation on two vectors, or on a vector and a scalar.
template <class A, class B>
using vector_among = std::conditional_t<is_vector<A>, A, B>;

// The operand as N lanes of its own type.
template <unsigned N, class Operand>
auto spread(const Operand &operand) {
  refuse_accumulator<Operand>();
  if constexpr (is_vector<Operand> || is_accum<Operand>) {
    static_assert(Operand::size() == N, "the operands have different numbers of lanes");
    return operand;
  } else {
    using T = scalar_type<Operand>;
    static_assert(
        floating<T> || integer<T>,
        "a scalar operand must have the vector's element type: 2.0 is a double and 2.0f a float");
    return aie::broadcast<T, N>(operand);
  }
}

// The operand as a Vector, whose element type it must already have.
template <class Vector, class Operand>
constexpr Vector matching(const Operand &operand) {
  const auto spread_out = spread<Vector::size()>(operand);
  static_assert(one_of<decltype(spread_out), const Vector>,
                "the operands have different element types: cast a scalar to the vector's type, "
                "as in bfloat16(1.0f)");
  return spread_out;
}

template <class A, class B>
struct operand_pair {
  static_assert((refuse_accumulator<A>(), refuse_accumulator<B>(), true));
  using vector = vector_among<A, B>;
  using element = typename vector::value_type;

  constexpr operand_pair(const A &a, const B &b)
      : left(matching<vector>(a)), right(matching<vector>(b)) {}
  vector left, right;
};

}  // namespace iron
