// Block floating point: eight values share one exponent and keep 8-bit signed mantissas.
#pragma once

#include "rounding.hpp"

namespace iron {

template <unsigned Stride, unsigned Step = 4, class Words>
Words block_maximum(const Words &x) {
  if constexpr (Step == 0) {
    return x;
  } else {
    const Words partner =
        permute<lane_count<Words>>(x, x, [](unsigned i) { return i ^ (Step * Stride); });
    return block_maximum<Stride, Step / 2>(__builtin_elementwise_max(x, partner));
  }
}

// Rounds to what bfp16 can hold, for blocks of eight lanes that lie Stride apart.
template <unsigned Stride, class Floats>
Floats through_bfp16(const Floats &x) {
  using words = lanes<uint32_t, lane_count<Floats>>;
  const words bits = reinterpret<uint32_t>(x);
  const words exponent =
      __builtin_elementwise_max(block_maximum<Stride>(bits >> 23 & 0xFF), words(7));
  // The largest value keeps 7 bits of magnitude; 16 more below them decide the rounding.
  const words distance = __builtin_elementwise_min(exponent - (bits >> 23 & 0xFF) + 1, words(23));
  const words mantissa = (bits & 0x7F800000) == 0 ? words(0) : (bits & 0x7FFFFF) | 0x800000;
  const words rounded = round_high_half(mantissa >> distance, x < 0.0f, *iron_modes());
  const Floats signed_step = reinterpret<float>((exponent - 6) << 23 | (bits & 0x80000000));
  return exponent == 0xFF ? Floats(__builtin_nanf(""))
                          : convert<float>(reinterpret<int32_t>(rounded)) * signed_step;
}

}  // namespace iron
