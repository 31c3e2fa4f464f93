// The core's rounding and saturation modes, and the narrowing that they govern.
#pragma once

#include "markers.hpp"

namespace iron {

// Rounding adds a bias to the magnitude's 16 dropped bits. All zeros is the power-on state: floor.
struct modes {
  uint32_t rounding;
  uint32_t saturation;
  uint32_t positive_bias;
  uint32_t inverted_negative_bias;
  uint32_t odd_bias;  // added when the lowest kept bit is set
};

// The toolchain replaces this call with the running core's modes.
extern "C" __attribute__((const)) modes *iron_modes() noexcept;

template <class Condition>
auto sign_bias(const Condition &negative, const modes &mode) {
  constexpr unsigned count = lane_count<Condition>;
  return choose(negative, splat<count>(mode.inverted_negative_bias) ^ 0xFFFF,
                splat<count>(mode.positive_bias));
}

// Rounds away the low 16 bits of a magnitude.
template <class Words, class Condition>
Words round_high_half(const Words &magnitude, const Condition &negative, const modes &mode) {
  const Words odd_bias = (magnitude & 0x10000) != 0 ? Words(mode.odd_bias) : Words(0);
  return (magnitude + sign_bias(negative, mode) + odd_bias) >> 16;
}

template <class Bits>
auto widen_bf16(const Bits &bits) {
  return reinterpret<float>(convert<uint32_t>(bits) << 16);
}

template <class Floats>
auto narrow_to_bf16(const Floats &x, const modes &mode = *iron_modes()) {
  using words = lanes<uint32_t, lane_count<Floats>>;
  const words bits = reinterpret<uint32_t>(x);
  const words flushed = (bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits;
  const words rounded = round_high_half(flushed, reinterpret<int32_t>(x) < 0, mode);
  return convert<uint16_t>(x != x ? words(0x7FC0) : rounded);
}

// Divides integers by 2^shift under the rounding mode.
template <class Integers>
Integers shift_and_round(const Integers &x, unsigned shift) {
  constexpr unsigned count = lane_count<Integers>;
  using wide = lanes<uint64_t, count>;
  const modes &mode = *iron_modes();
  const wide amount = convert<uint64_t>(splat<count>(shift)) & 63;
  const wide bits = convert<uint64_t>(x);
  const wide magnitude = choose(x < 0, -bits, bits);
  // A 16-bit bias is none, half or all of the dropped range, less its own lowest bit.
  const wide code = convert<uint64_t>(sign_bias(x < 0, mode));
  const wide bias = (((code + 1) >> 15) << amount >> 1) - (code & 1);
  const wide odd_bias = convert<uint64_t>(splat<count>(int32_t(mode.odd_bias)));
  const wide rounded =
      (magnitude + bias + (((magnitude >> amount) & 1) != 0 ? odd_bias : wide(0))) >> amount;
  return choose(amount == 0, x,
                __builtin_convertvector(choose(x < 0, -rounded, rounded), Integers));
}

// Narrows signed integers to T: wrapping, unless the kernel chose to saturate.
template <class T, class Integers>
auto saturate_to(const Integers &x) {
  constexpr unsigned count = lane_count<Integers>;
  constexpr bool is_signed = T(-1) < 0;
  constexpr int64_t largest = (int64_t(1) << (8 * sizeof(T) - is_signed)) - 1;
  if constexpr (is_signed && sizeof(T) * count >= sizeof(Integers)) {
    return convert<T>(x);
  } else {
    using wide = lanes<int64_t, count>;
    const wide value = convert<int64_t>(x);
    const wide mode = convert<int64_t>(splat<count>(iron_modes()->saturation));
    const wide smallest = is_signed ? (mode >> 1) - largest - 1 : wide(0);
    const wide clamped = value > largest ? wide(largest) : value < smallest ? smallest : value;
    return convert<T>(mode == 0 ? value : clamped);
  }
}

// The toolchain sends every run-time scalar conversion to bfloat16 through this.
extern "C" uint32_t iron_narrow(float x, const modes *mode) {
  return narrow_to_bf16(splat<4>(x), *mode)[0];
}

}  // namespace iron
