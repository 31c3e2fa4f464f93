// One core's columns of x @ w + bias. x and the sums are in panels. With -DQUANTIZED, w is packed.
#include "grouped/product.h"

extern "C" void multiply(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
                         float *__restrict sums, const bfloat16 *__restrict x,
                         const bfloat16 *__restrict w, int32_t step) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<grouped::Settings>(settings);
  const mm::Panels<float> totals{sums, s.height};
  if (step == 0) mm::start_sums(totals, s.head ? w : nullptr, s.width);
  w += s.head;
#ifdef QUANTIZED
  const quantized::Tile tile(s.encoding, w, s.depth, s.width, scratch);
  MM_ROLLED for (unsigned column = 0; column < s.width; column += mm::COLUMNS) {
    mm::multiply({x, s.height}, tile.strip(column), totals.from(0, column), s.height, s.depth,
                 mm::COLUMNS);
  }
#else
  mm::with_height(s.height, [&](unsigned height) {
    mm::multiply({x, height}, {w, s.depth}, {sums, height}, height, s.depth, s.width);
  });
#endif
}
