// Conversions between integer widths, and between integers and floating point.
#pragma once

#include "operands.hpp"

namespace iron {

template <unsigned Bits, bool Signed>
using integer_of =
    std::conditional_t<Bits == 8, std::conditional_t<Signed, int8, uint8>,
                       std::conditional_t<Bits == 16, std::conditional_t<Signed, int16, uint16>,
                                          std::conditional_t<Signed, int32, uint32>>>;

template <class T>
inline constexpr bool is_signed = one_of<T, int4, int8, int16, int32>;

template <unsigned N>
lanes<float, N> power_of_two(int exponent, int sign) {
  return reinterpret<float>((127 + sign * splat<N>(exponent)) << 23);
}

// x times 2^shift, to the nearest even integer that T can hold.
template <class T, class Floats>
auto fixed_point(const Floats &x, int shift) {
  using doubles = lanes<double, lane_count<Floats>>;
  constexpr double largest = (int64_t(1) << (bits<T> - is_signed<T>)) - 1;
  constexpr double smallest = is_signed<T> ? -largest - 1 : 0;
  constexpr double drops_fraction = 0x1.8p52;
  const doubles scaled = convert<double>(x * power_of_two<lane_count<Floats>>(shift, 1));
  const doubles clamped = scaled > largest    ? doubles(largest)
                          : scaled > smallest ? scaled
                                              : doubles(smallest);
  return convert<T>(reinterpret<int64_t>(clamped + drops_fraction));
}

// bfloat16 times 2^shift, rounded down: the instruction that turns values into table indices.
template <class Bits>
auto bf16_to_floor(const Bits &x, int shift) {
  const auto scaled = widen_bf16(x) * power_of_two<lane_count<Bits>>(shift, 1);
  using floats = std::remove_const_t<decltype(scaled)>;
  const floats clamped = scaled > 0x1p30f    ? floats(0x1p30f)
                         : scaled > -0x1p30f ? scaled
                                             : floats(-0x1p30f);
  const auto truncated = convert<int32_t>(clamped);
  return moved(truncated + (convert<float>(truncated) > clamped));
}

// Scalars go through the scalar unit on AIE2P, and through a vector routine on AIE2.
template <class Lanes>
Lanes scalar_converted(const Lanes &value) {
  return is_aie2 ? costs<unit::library, 1>(value) : costs<unit::scalar_special, 1>(value);
}

// A float is built from, or cut into, two 16-bit halves by a handful of sums and conversions.
template <class T, class Lanes>
Lanes vector_converted(const Lanes &value) {
  return costs<unit::emulated, (bits<T> == 32 ? 8 : 3) * steps(lane_count<Lanes>, float_lanes)>(
      value);
}

}  // namespace iron

namespace aie {

template <class T, unsigned N>
auto vector<T, N>::unpack() const {
  static_assert(!iron::floating<T> && iron::bits<T> < 32,
                "unpack widens integers of 4, 8 or 16 bits");
  static_assert(iron::bits<T> < 16 || N <= 64, "unpack widens at most 64 lanes of 16 bits");
  using Wide = iron::integer_of<2 * iron::bits<T>, iron::is_signed<T>>;
  iron::lanes<Wide, N> wide;
  if constexpr (iron::nibble<T>) {
    const auto pairs = iron::reinterpret<Wide>(this->raw);
    wide =
        iron::permute<N>(pairs << 4, pairs, [](unsigned i) { return i % 2 * (N / 2) + i / 2; }) >>
        4;
  } else {
    wide = iron::convert<Wide>(this->raw);
  }
  return iron::wrap<vector<Wide, N>>(
      iron::costs<iron::unit::convert, iron::steps(sizeof(wide), 64)>(wide));
}

template <class T, unsigned N>
auto vector<T, N>::pack() const {
  static_assert(iron::integer<T> && iron::bits<T> > 8, "pack narrows integers of 16 or 32 bits");
  using Narrow = iron::integer_of<iron::bits<T> / 2, iron::is_signed<T>>;
  const auto narrow = iron::saturate_to<Narrow>(iron::convert<int64_t>(this->raw));
  return iron::wrap<vector<Narrow, N>>(
      iron::costs<iron::unit::convert, iron::steps(sizeof(*this), 64)>(narrow));
}

template <class T, unsigned N>
auto unpack(const vector<T, N> &v) {
  return v.unpack();
}

template <class T, unsigned N>
auto pack(const vector<T, N> &v) {
  return v.pack();
}

template <iron::integer Result = int32, iron::floating T, unsigned N>
vector<Result, N> to_fixed(const vector<T, N> &v, int shift = 0) {
  static_assert(!iron::is_aie2 || sizeof(Result) < 4 || N <= 32,
                "on AIE2 (npu1), to_fixed makes at most 32 lanes of 32 bits");
  return iron::wrap<vector<Result, N>>(
      iron::vector_converted<T>(iron::fixed_point<Result>(iron::numbers(v), shift)));
}

template <iron::one_of<int8, int16, int32> Result = int32>
Result to_fixed(float value, int shift = 0) {
  return iron::scalar_converted(iron::fixed_point<Result>(iron::splat<4>(value), shift))[0];
}

template <iron::floating Result = float, iron::integer T, unsigned N>
vector<Result, N> to_float(const vector<T, N> &v, int shift = 0) {
  const auto scaled = iron::convert<float>(v.raw) * iron::power_of_two<N>(shift, -1);
  return iron::wrap<accum<accfloat, N>>(iron::vector_converted<T>(scaled))
      .template to_vector<Result>();
}

template <iron::floating Result = float>
Result to_float(int value, int shift = 0) {
  return iron::scalar_converted(iron::convert<float>(iron::splat<4>(value)) *
                                iron::power_of_two<4>(shift, -1))[0];
}

}  // namespace aie
