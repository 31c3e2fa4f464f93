// Moves a window of a convolution's input, or a tile of its output, within a core's memory.
#pragma once

#include "matmul.h"

namespace conv {

using mm::LANES;
using mm::PANEL;
using mm::Vector;

// Tiles from DMA are aligned to 32 bytes, so they are read and written in half vectors.
constexpr unsigned HALF = LANES / 2;

// The rectangle of a padded plane that holds real inputs.
struct Inside {
  unsigned row, column, rows, columns;
};

// One channel's input for a tile of outputs, as `Window.settings` describes it.
struct Window {
  unsigned size, pitch;
  // Of the whole input.
  int depth, height, width;
  // Of the window once it is padded.
  int rows, columns;

  // For the padded window whose first value is input (z, y, x).
  MM_INLINE Inside inside(int z, int y, int x) const {
    const auto clamp = [](int value, int most) {
      return value < 0 ? 0 : value > most ? most : value;
    };
    const int top = clamp(-y, rows), bottom = clamp(height - y, rows);
    const int left = clamp(-x, columns), right = clamp(width - x, columns);
    if (z < 0 || z >= depth || left == right || top == bottom) return {};
    return {unsigned(top), unsigned(left), unsigned(bottom - top), unsigned(right - left)};
  }
};

// `count` is less than LANES.
MM_INLINE aie::mask<LANES> first_lanes(unsigned count) {
  return aie::mask<LANES>::from_uint32((1u << count) - 1);
}

// Copies an even `count` of values, and touches no others: DMA may be using the next buffer.
MM_INLINE void copy(const bfloat16 *__restrict from, bfloat16 *__restrict to, unsigned count) {
  using Pair __attribute__((may_alias)) = uint32_t;
  unsigned done = 0;
  MM_ROLLED for (; done + HALF <= count; done += HALF)
      aie::store_v(to + done, aie::load_v<HALF>(from + done));
  MM_ROLLED for (; done < count; done += 2) * reinterpret_cast<Pair *>(to + done) =
      *reinterpret_cast<const Pair *>(from + done);
}

}  // namespace conv
