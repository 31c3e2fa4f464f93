// The functions that product.py calls, for every convolution. The last three arguments of `stage`
// and `whole` are the input under the first tap of the tile's first output.
#pragma once

#ifdef WHOLE_TILES
#include "depthwise.h"

extern "C" void whole(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
                      const bfloat16 *__restrict input, const bfloat16 *__restrict weights,
                      bfloat16 *__restrict output, int32_t, int32_t channel, int32_t, int32_t y,
                      int32_t x) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<conv::Depthwise>(settings);
  const int32_t *offsets = settings + sizeof(s) / sizeof(int32_t);
  conv::convolve(s, offsets, scratch, input, weights + channel * s.filters * (1 + s.taps), output,
                 y, x);
}

#else
#include "dense.h"

extern "C" void stage(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *,
                      const bfloat16 *__restrict input, int32_t, int32_t channel, int32_t z,
                      int32_t y, int32_t x) {
  conv::stage(mm::read<conv::Patches>(settings), scratch, input, channel, z, y, x);
}

extern "C" void multiply(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
                         float *__restrict sums, const bfloat16 *__restrict weights, int32_t step,
                         int32_t chunk) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<conv::Dense>(settings);
  conv::multiply(s, {settings, s}, scratch, sums, weights, step, chunk);
}

extern "C" void finish(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
                       const float *__restrict sums, bfloat16 *__restrict output) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<conv::Dense>(settings);
  conv::finish(s, {settings, s}, scratch, sums, output);
}
#endif
