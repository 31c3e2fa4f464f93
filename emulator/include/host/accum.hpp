// aie::accum, the wide result of a multiply, and its conversions to and from vectors.
#pragma once

#include "vector.hpp"

namespace aie {

template <class Tag, unsigned N>
class accum : public iron::parts<accum, Tag, N> {
  static_assert(iron::accumulator_tag<Tag>, "an accumulator holds accfloat, acc32, acc48 or acc64");
  static_assert(N * iron::bits<Tag> >= 256 && (N & (N - 1)) == 0,
                "an accumulator holds a power of two of lanes, and at least 256 bits");

  static constexpr bool is_float = iron::one_of<Tag, accfloat>;
  using lane = iron::stored<Tag>;

  template <class Lanes>
  static Lanes converted(const Lanes &value) {
    return iron::costs<iron::unit::convert, iron::steps(N, iron::float_lanes * (is_float ? 1 : 2))>(
        value);
  }

  // A float vector is the accumulator's own 32 bits, whatever its tag says.
  template <class T>
  static constexpr void check_conversion() {
    static_assert(iron::one_of<T, float> ? sizeof(lane) == 4
                  : is_float             ? iron::one_of<T, bfloat16>
                                         : iron::integer<T>,
                  "accfloat converts to and from bfloat16 and float, the other accumulators to and "
                  "from integers; use aie::to_fixed or aie::to_float to cross over");
    static_assert(sizeof(T) > 1 || sizeof(lane) == 4,
                  "8-bit vectors convert only to and from acc32");
  }

 public:
  using value_type = Tag;
  using native_type = iron::native<Tag, N>;

  accum() = default;
  accum(const native_type &value) { this->raw = value.raw; }
  operator native_type() const { return to_native(); }
  native_type to_native() const { return iron::wrap<native_type>(this->raw); }

  template <class Other>
    requires iron::one_of<iron::stored<Other>, lane>
  accum(const accum<Other, N> &other) {
    this->raw = other.raw;
  }

  template <class T>
  constexpr explicit accum(const vector<T, N> &v, int shift = 0) {
    from_vector(v, shift);
  }

  template <class T>
  accum &operator=(const vector<T, N> &v) {
    static_assert(
        !iron::is_aie2 || iron::never<T>,
        "on AIE2 (npu1) a vector cannot be assigned to an accumulator: use .from_vector(v)");
    from_vector(v);
    return *this;
  }

  template <class T>
  constexpr void from_vector(const vector<T, N> &v, int shift = 0) {
    check_conversion<T>();
    if constexpr (iron::one_of<T, float>) {
      this->raw = iron::reinterpret<lane>(v.raw);
    } else if constexpr (is_float) {
      this->raw = converted(iron::numbers(v));
    } else {
      this->raw = converted(iron::convert<lane>(v.raw) << lane(shift));
    }
  }

  template <class T>
  constexpr vector<T, N> to_vector(int shift = 0) const {
    check_conversion<T>();
    if constexpr (iron::one_of<T, float>) {
      return iron::wrap<vector<T, N>>(iron::reinterpret<float>(this->raw));
    } else if constexpr (is_float) {
      return iron::wrap<vector<T, N>>(converted(iron::narrow_to_bf16(this->raw)));
    } else {
      return iron::wrap<vector<T, N>>(
          converted(iron::saturate_to<T>(iron::shift_and_round(this->raw, shift))));
    }
  }

  vector<float, N> to_vector() const
    requires is_float
  {
    return to_vector<float>();
  }

  template <iron::floating T>
    requires(is_float && N <= 32)
  operator vector<T, N>() const {
    return to_vector<T>();
  }
};

template <iron::accumulator_tag Tag, unsigned N>
accum<Tag, N> zeros() {
  return iron::wrap<accum<Tag, N>>(iron::storage_lanes<Tag, N>(0));
}

}  // namespace aie

namespace iron {

template <class T>
inline constexpr bool is_accum = false;
template <class Tag, unsigned N>
inline constexpr bool is_accum<aie::accum<Tag, N>> = true;

}  // namespace iron
