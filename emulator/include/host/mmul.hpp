// aie::mmul, the product of two small row-major matrices.
#pragma once

#include <initializer_list>

#include "bfp16.hpp"
#include "multiply.hpp"

namespace iron {

struct shape {
  unsigned m, k, n;
  bool operator==(const shape &) const = default;

  constexpr bool in(std::initializer_list<shape> shapes) const {
    for (const shape &other : shapes)
      if (other == *this) return true;
    return false;
  }
};

template <class A, class B>
constexpr bool has_shape(shape size) {
  if (one_of<A, bfloat16> && one_of<B, bfloat16>)
    return size.in({{4, 8, 4}, {4, 8, 8}, {8, 8, 4}, {8, 8, 8}, {8, 1, 8}});
  if (!integer<A> || !integer<B>) return false;
  if (bits<A> == 8 && bits<B> == 8)
    return size.in({{2, 8, 8}, {4, 8, 8}, {8, 8, 8}, {4, 16, 8}}) ||
           (is_aie2 && size.in({{4, 8, 4}, {4, 16, 4}, {8, 8, 4}, {2, 16, 8}}));
  if (bits<A> == 16 && bits<B> == 16)
    return size.in({{2, 4, 8}, {4, 2, 8}, {4, 4, 8}, {8, 2, 8}}) ||
           (is_aie2 && size.in({{4, 4, 4}}));
  return false;
}

#if AIE_API_EMULATE_BFLOAT16_MMUL_WITH_BFP16
inline constexpr bool bfp16_requested = true;
#else
inline constexpr bool bfp16_requested = false;
#endif

template <unsigned K, unsigned N, unsigned Step = 0, class Total, class Left, class Right>
Total add_outer_products(const Total &total, const Left &a, const Right &b) {
  // Products of bfloat16 are exact in float, so fusing changes nothing but the speed.
#pragma clang fp contract(on)
  if constexpr (Step == K) {
    return total;
  } else {
    constexpr unsigned count = lane_count<Total>;
    const Total column = permute<count>(a, a, [](unsigned i) { return i / N * K + Step; });
    const Total row = permute<count>(b, b, [](unsigned i) { return Step * N + i % N; });
    return add_outer_products<K, N, Step + 1>(Total(total + column * row), a, b);
  }
}

}  // namespace iron

namespace aie {

template <unsigned M_, unsigned K_, unsigned N_, class TypeA, class TypeB = TypeA,
          class Tag = accauto>
class mmul {
  static_assert(iron::has_shape<TypeA, TypeB>({M_, K_, N_}),
                "this mmul shape and element type is not known to build for this architecture; "
                "bfloat16 has 4x8x4, 4x8x8, 8x8x4, 8x8x8 and 8x1x8 on both");
  // The instruction decides the accumulator. A tag can only ask for less than it gives.
  using Total =
      std::conditional_t<iron::floating<TypeA>, accfloat,
                         std::conditional_t<(sizeof(TypeA) == 2 && K_ == 4), acc64, acc32>>;
  static_assert(iron::one_of<Tag, accauto, Total> ||
                    (iron::one_of<Total, acc64> && iron::one_of<Tag, acc32, acc48>),
                "this mmul does not sum in that accumulator type: use accauto");

 public:
  static constexpr unsigned M = M_, K = K_, N = N_;
  static constexpr unsigned size_A = M * K, size_B = K * N, size_C = M * N;
  using accum_type = accum<Total, size_C>;

  static constexpr unsigned size() { return size_C; }

  mmul() : total_(zeros<Total, size_C>()) {}
  mmul(const accum_type &total) : total_(total) {}

  template <class T>
  mmul(const vector<T, size_C> &v, int shift = 0) : total_(v, shift) {}

  accum_type to_accum() const { return total_; }
  operator accum_type() const { return total_; }

  template <class T>
  vector<T, size_C> to_vector(int shift = 0) const {
    return total_.template to_vector<T>(shift);
  }

  template <class A, class B>
  mmul &mul(const A &a, const B &b) {
    return (*this = mmul()).mac(a, b);
  }

  template <class A, class B>
  mmul &mac(const A &a, const B &b) {
    static_assert(iron::one_of<A, vector<TypeA, size_A>> && iron::one_of<B, vector<TypeB, size_B>>,
                  "mmul takes vectors of M*K and K*N lanes of its own element types");
    const auto sum = iron::add_outer_products<K, N>(total_.raw, operand<1>(a), operand<N>(b));
    total_.raw =
        iron::costs<iron::unit::matrix, iron::steps(size_C * K, macs_per_cycle), size_C * K>(sum);
    return *this;
  }

 private:
  static constexpr bool is_float = iron::floating<TypeA>;
  static constexpr bool uses_bfp16 =
      is_float && !iron::is_aie2 && iron::bfp16_requested && K == 8 && N == 8;
  // Without bfp16, AIE2P builds a bfloat16 product from lane-by-lane multiplies.
  static constexpr unsigned macs_per_cycle =
      uses_bfp16 ? 512
      : is_float ? (K == 1          ? iron::float_lanes
                    : iron::is_aie2 ? 128
                    : size_C < 64   ? size_C
                                    : 64)
                 : (iron::is_aie2 ? 256 : 512) / (sizeof(TypeA) * sizeof(TypeB));

  // Stride is the distance between neighbours along K.
  template <unsigned Stride, class Vector>
  static auto operand(const Vector &v) {
    const auto values = iron::convert<iron::stored<Total>>(iron::numbers(v));
    if constexpr (uses_bfp16) {
      // Widening and packing each take a step, and the right operand is transposed first.
      return iron::costs<iron::unit::move, (Stride == 1 ? 2 : 4)>(
          iron::through_bfp16<Stride>(values));
    } else {
      return values;
    }
  }

  accum_type total_;
};

}  // namespace aie
