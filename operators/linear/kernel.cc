// One core's part of x @ w + bias: a tile of the result, summed in float32 over tiles of x and w.
#include "matmul.h"

namespace {

struct Settings {
  // A tile of x is height x depth, and one of w depth x width.
  unsigned height, depth, width;
  unsigned in_features;
  // A packed tile of w is its bias and then its panels; any other is row-major.
  unsigned packed;

  // How much of the tile that starts at `first` lies within x.
  unsigned depth_from(unsigned first) const {
    return in_features - first < depth ? in_features - first : depth;
  }
};

}  // namespace

extern "C" {

void stage(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *,
           const bfloat16 *__restrict x, int32_t first) {
  const auto s = mm::read<Settings>(settings);
  const mm::Panels<bfloat16> panels{scratch, s.height};
  mm::with_height(s.height, [&](unsigned height) {
    mm::to_panels(x, s.depth, {scratch, height}, height, s.depth);
  });
  if (const unsigned used = s.depth_from(first); used % mm::PANEL)
    mm::clear_columns(panels, used, used + 1);
}

void multiply(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
              float *__restrict sums, bfloat16 *__restrict w, int32_t first, int32_t) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<Settings>(settings);
  const unsigned used = s.depth_from(first), depth = mm::round_up(used, mm::PANEL);
  if (first == 0) mm::start_sums({sums, s.height}, s.packed ? w : nullptr, s.width);
  bfloat16 *panels = s.packed ? mm::after_bias(w, s.width) : scratch + s.height * s.depth;
  if (!s.packed) {
    MM_ROLLED for (unsigned at = used * s.width; at < depth * s.width; at += mm::COLUMNS) {
      aie::store_v(w + at, aie::zeros<bfloat16, mm::COLUMNS>());
    }
    mm::to_panels(w, s.width, {panels, s.depth}, depth, s.width);
  }
  mm::with_height(s.height, [&](unsigned height) {
    mm::multiply({scratch, height}, {panels, s.depth}, {sums, height}, height, depth, s.width);
  });
}

void finish(const int32_t *__restrict settings, bfloat16 *, const float *__restrict sums,
            bfloat16 *__restrict y) {
  aie::set_rounding(aie::rounding_mode::conv_even);
  const auto s = mm::read<Settings>(settings);
  mm::from_panels({sums, s.height}, y, s.width, s.height, s.width);
}
}
