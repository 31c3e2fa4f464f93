// What product.cc shares with the kernels that define `finish`, which makes a result of its sums.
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
    MM_UNROLL for (unsigned at = 0; at < 2 * mm::LANES; at += mm::LANES)
        aie::store_v(to + at, mm::rounded(from + at));
  });
}

}  // namespace grouped
