// Quantised weights, either written out in bfloat16 or multiplied as they are unpacked.
#include "grouped/product.h"

extern "C" {

void finish(const int32_t *__restrict settings, const float *__restrict sums,
            bfloat16 *__restrict y) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  grouped::round_sums(mm::read<grouped::Settings>(settings), sums, y);
}

// The result has a row of `depth` for each of the tile's `width` outputs.
void unpack_rows(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
                 const bfloat16 *__restrict w, bfloat16 *__restrict rows) {
  using mm::PANEL;
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<grouped::Settings>(settings);
  const quantized::Tile tile(s.encoding, w, s.depth, s.width, scratch);
  const mm::Walk panels{2, PANEL * s.depth, PANEL * s.depth},
      squares{s.depth / PANEL, PANEL * PANEL, PANEL};
  MM_ROLLED for (unsigned output = 0; output < s.width; output += mm::COLUMNS) {
    mm::for_each(tile.strip(output).data, rows + output * s.depth, panels, squares,
                 [&](const bfloat16 *from, bfloat16 *to) {
                   const auto square =
                       aie::transpose(aie::load_v<PANEL * PANEL>(from), PANEL, PANEL);
                   MM_UNROLL for (unsigned i = 0; i < PANEL; i++)
                       aie::store_v(to + i * s.depth, square.extract<PANEL>(i));
                 });
  }
}
}
