// The calls that read and set the core's rounding and saturation modes.
#pragma once

#include "rounding.hpp"

namespace aie {

enum class rounding_mode : unsigned {
  floor = 0,
  ceil = 1,
  symmetric_floor = 2,
  symmetric_ceil = 3,
  negative_inf = 8,
  positive_inf = 9,
  symmetric_zero = 10,
  symmetric_inf = 11,
  conv_even = 12,
  conv_odd = 13,
};

enum class saturation_mode : unsigned { none = 0, truncate = 1, saturate = 1, symmetric = 3 };

inline rounding_mode get_rounding() { return rounding_mode(iron::iron_modes()->rounding); }

inline void set_rounding(rounding_mode mode) {
  constexpr uint32_t down = 0, tie_down = 0x7FFF, tie_up = 0x8000, up = 0xFFFF;
  const auto bias_magnitudes = [mode](uint32_t positive, uint32_t negative, int odd = 0) {
    iron::modes &core = *iron::iron_modes();
    core.rounding = unsigned(mode);
    core.positive_bias = positive;
    core.inverted_negative_bias = negative ^ 0xFFFF;
    core.odd_bias = odd;
  };
  switch (mode) {
    case rounding_mode::floor:
      return bias_magnitudes(down, up);
    case rounding_mode::ceil:
      return bias_magnitudes(up, down);
    case rounding_mode::symmetric_floor:
      return bias_magnitudes(down, down);
    case rounding_mode::symmetric_ceil:
      return bias_magnitudes(up, up);
    case rounding_mode::negative_inf:
      return bias_magnitudes(tie_down, tie_up);
    case rounding_mode::positive_inf:
      return bias_magnitudes(tie_up, tie_down);
    case rounding_mode::symmetric_zero:
      return bias_magnitudes(tie_down, tie_down);
    case rounding_mode::symmetric_inf:
      return bias_magnitudes(tie_up, tie_up);
    case rounding_mode::conv_even:
      return bias_magnitudes(tie_down, tie_down, 1);
    case rounding_mode::conv_odd:
      return bias_magnitudes(tie_up, tie_up, -1);
  }
  IRON_REQUIRE(false, "sets a rounding mode that does not exist");
}

inline rounding_mode swap_rounding(rounding_mode mode) {
  const rounding_mode old = get_rounding();
  set_rounding(mode);
  return old;
}

inline saturation_mode get_saturation() { return saturation_mode(iron::iron_modes()->saturation); }

inline void set_saturation(saturation_mode mode) {
  iron::iron_modes()->saturation = unsigned(mode);
}

inline saturation_mode swap_saturation(saturation_mode mode) {
  const saturation_mode old = get_saturation();
  set_saturation(mode);
  return old;
}

// The older spelling of the same calls.
struct tile {
  static tile current() { return {}; }
  void set_rounding(rounding_mode mode) { aie::set_rounding(mode); }
  void set_saturation(saturation_mode mode) { aie::set_saturation(mode); }
};

}  // namespace aie
