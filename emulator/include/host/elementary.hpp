// Inverses, roots, exp2 and tanh, each as coarse as the device's.
#pragma once

#include "multiply.hpp"

namespace iron {

// 2^floor(x) * (1 + frac(x)): the fixed-point form of x is the result's exponent and fraction.
// Cutting x to bfloat16 first gives the error measured on hardware: 6% above -1, 49% above -100.
template <class Floats>
auto coarse_exp2(const Floats &exact) {
  const Floats x = reinterpret<float>(reinterpret<uint32_t>(exact) & 0xFFFF0000);
  const Floats clamped = x > 128.0f ? Floats(128.0f) : x > -127.0f ? x : Floats(-127.0f);
  const auto fixed = (convert<int32_t>(clamped * 0x1p23f) >> 16) + (127 << 7);
  using words = std::remove_const_t<decltype(fixed)>;
  return convert<uint16_t>(exact != exact ? words(0x7FC0) : fixed < 0x80 ? words(0) : fixed);
}

// The instruction is not public. These straight segments have the errors measured on hardware.
struct knot {
  float x, y;
};
inline constexpr knot tanh_knots[] = {{0.0f, 0.0f},    {0.5f, 0.5f},     {0.8f, 0.664f},
                                      {1.0f, 0.7616f}, {1.125f, 0.796f}, {1.25f, 0.8483f},
                                      {1.5f, 0.9051f}, {2.0f, 0.964f},   {3.0f, 1.0f}};

template <unsigned Segment = 0, class Floats>
Floats tanh_of_magnitude(const Floats &x) {
  if constexpr (Segment + 1 == sizeof(tanh_knots) / sizeof(knot)) {
    return x != x ? x : Floats(1.0f);
  } else {
    constexpr knot from = tanh_knots[Segment], to = tanh_knots[Segment + 1];
    constexpr float slope = (to.y - from.y) / (to.x - from.x);
    return x < to.x ? from.y + slope * (x - from.x) : tanh_of_magnitude<Segment + 1>(x);
  }
}

template <class Floats>
auto coarse_tanh(const Floats &x) {
  const auto magnitude = reinterpret<uint32_t>(tanh_of_magnitude(__builtin_elementwise_abs(x)));
  return convert<uint16_t>(((magnitude + 0x8000) | (reinterpret<uint32_t>(x) & 0x80000000)) >> 16);
}

template <class Result, class Vector>
constexpr void check_special() {
  refuse_accumulator<Vector>();
  static_assert(!is_aie2 || never<Vector>,
                "AIE2 (npu1) has no exp2 or tanh: use a polynomial or a table");
  static_assert(one_of<typename Vector::value_type, float, accfloat> && one_of<Result, bfloat16>,
                "exp2 and tanh take a float vector and return a bfloat16 vector");
}

// A first guess from the bits and one refinement, within 6.5e-4.
template <class Floats>
Floats coarse_invsqrt(const Floats &x) {
  const Floats guess = reinterpret<float>(0x5F1FFFF9 - (reinterpret<int32_t>(x) >> 1));
  return guess * 0.703952253f * (2.38924456f - x * guess * guess);
}

// AIE2P has these only in its scalar unit, so a vector goes through it lane by lane.
template <class T, unsigned N>
aie::vector<T, N> lane_by_lane(const lanes<float, N> &results) {
  const auto gathered = costs<unit::lane, 2 * N>(costs<unit::scalar_special, N>(results));
  if constexpr (one_of<T, float>) {
    return wrap<aie::vector<T, N>>(gathered);
  } else {
    return wrap<aie::vector<T, N>>(narrow_to_bf16(gathered));
  }
}

}  // namespace iron

namespace aie {

template <class Result = bfloat16, iron::any_lanes Vector>
auto exp2(const Vector &v) {
  iron::check_special<Result, Vector>();
  constexpr unsigned count = Vector::size();
  return iron::wrap<vector<bfloat16, count>>(
      iron::costs<iron::unit::special, iron::steps(count, 16)>(iron::coarse_exp2(v.raw)));
}

template <class Result = bfloat16, iron::any_lanes Vector>
auto tanh(const Vector &v) {
  iron::check_special<Result, Vector>();
  constexpr unsigned count = Vector::size();
  return iron::wrap<vector<bfloat16, count>>(
      iron::costs<iron::unit::special, iron::steps(count, 16)>(iron::coarse_tanh(v.raw)));
}

template <class E>
  requires iron::floating<iron::scalar_type<E>>
iron::scalar_type<E> inv(E value) {
  constexpr iron::unit unit = iron::is_aie2 ? iron::unit::library : iron::unit::scalar_special;
  const auto input = iron::costs<iron::unit::none, 1>(iron::splat<4>(float(value)));
  return iron::costs<unit, (iron::is_aie2 ? 3 : 1)>(1.0f / input)[0];
}

template <class E>
  requires iron::floating<iron::scalar_type<E>>
iron::scalar_type<E> invsqrt(E value) {
  static_assert(
      !iron::is_aie2 || iron::never<E>,
      "scalar invsqrt calls sqrtf, which does not link on AIE2 (npu1): use it on a float vector");
  const auto input = iron::costs<iron::unit::none, 1>(iron::splat<4>(float(value)));
  return iron::costs<iron::unit::scalar_special, 1>(1.0f / __builtin_elementwise_sqrt(input))[0];
}

template <iron::floating T, unsigned N>
vector<T, N> inv(const vector<T, N> &v) {
  static_assert(!iron::is_aie2 || iron::never<T>,
                "vector inv is not known to build on AIE2 (npu1): use the scalar inv, or Newton "
                "steps in bfloat16");
  return iron::lane_by_lane<T, N>(1.0f / iron::numbers(v));
}

template <iron::floating T, unsigned N>
vector<T, N> invsqrt(const vector<T, N> &v) {
  if constexpr (iron::is_aie2) {
    static_assert(iron::one_of<T, float>,
                  "on AIE2 (npu1), invsqrt is known to build only for float vectors");
    constexpr unsigned cycles = 2 * iron::float_multiply_cycles * iron::steps(N, 16);
    return iron::wrap<vector<T, N>>(
        iron::costs<iron::unit::emulated, cycles>(iron::coarse_invsqrt(v.raw)));
  } else {
    return iron::lane_by_lane<T, N>(1.0f / __builtin_elementwise_sqrt(iron::numbers(v)));
  }
}

template <iron::any_lanes Vector>
void sqrt(const Vector &) =
    delete ("aie::sqrt is not known to build: multiply x by aie::invsqrt(x)");

template <iron::any_lanes Vector, class Divisor>
void div(const Vector &,
         const Divisor &) = delete ("aie::div is not known to build: multiply by aie::inv(b)");

}  // namespace aie
