// One core's columns of x @ w + bias, for weights that are plain or quantised. x and the result
// are in panels. A kernel that includes this defines `finish`.
#pragma once

#include "quantized/unpack.h"

namespace grouped {

struct Settings {
  // A tile of x is height x depth. One of w is depth x width, after `head` values of bias.
  unsigned height, depth, width, head;
  unsigned activates;
  quantized::Encoding encoding;
};

MM_INLINE void round_sums(const Settings &s, const float *sums, bfloat16 *y) {
  const mm::Walk all{s.height * s.width / (2 * mm::LANES), 2 * mm::LANES, 2 * mm::LANES};
  mm::for_each(sums, y, mm::ONCE, all, [](const float *from, bfloat16 *to) {
    MM_UNROLL for (unsigned at = 0; at < 2 * mm::LANES; at += mm::LANES) aie::store_v(to + at, mm::rounded(from + at));
  });
}

}  // namespace grouped

extern "C" void multiply(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *__restrict sums,
                         const bfloat16 *__restrict x, const bfloat16 *__restrict w, int32_t step) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<grouped::Settings>(settings);
  const mm::Panels<float> totals{sums, s.height};
  if (step == 0) mm::start_sums(totals, s.head ? w : nullptr, s.width);
  w += s.head;
#ifdef QUANTIZED
  const quantized::Tile tile(s.encoding, w, s.depth, s.width, scratch);
  MM_ROLLED for (unsigned column = 0; column < s.width; column += mm::COLUMNS) {
    mm::multiply({x, s.height}, tile.strip(column), totals.from(0, column), s.height, s.depth, mm::COLUMNS);
  }
#else
  mm::multiply({x, s.height}, {w, s.depth}, totals, s.height, s.depth, s.width);
#endif
}
