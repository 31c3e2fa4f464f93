// A depthwise convolution, lane by lane. depthwise.py lays out the settings and the scratch memory.
#pragma once

#include "window.h"

namespace conv {

struct Depthwise {
  Window window;
  // The padding at the start of the window that was not sent.
  unsigned missing_rows, missing_columns;
  unsigned planes, filters, taps, stride, pitch;
  // Of a tile of outputs, and of the one long row as which they are made.
  unsigned rows, columns, flat_pitch, flat_size;
  // Offsets in scratch memory, which starts with the windows.
  unsigned canvas, flat, results;
};

// Copies a rectangle. It reads up to a vector past each row, and writes as many zeros after it,
// wherever no row belongs.
MM_INLINE void copy_rows(const bfloat16 *from, unsigned from_pitch, bfloat16 *to, unsigned to_pitch,
                         unsigned rows, unsigned columns) {
  const unsigned whole = columns / LANES * LANES;
  const mm::Walk down{rows, from_pitch, to_pitch};
  if (whole != columns) {
    const auto wanted = first_lanes(columns - whole);
    mm::for_each(from + whole, to + whole, mm::ONCE, down, [&](const bfloat16 *from, bfloat16 *to) {
      const Vector values = aie::load_unaligned_v<LANES>(from);
      aie::store_unaligned_v(to, aie::select(aie::zeros<bfloat16, LANES>(), values, wanted));
    });
  }
  mm::for_each(from, to, {whole / LANES, LANES, LANES}, down,
               [](const bfloat16 *from, bfloat16 *to) {
                 aie::store_unaligned_v(to, aie::load_unaligned_v<LANES>(from));
               });
}

// Independent sums, which hide the multiplier's latency and share each weight.
constexpr unsigned CHAINS = 4;

// `weights` is the bias and then the taps, which lie at `offsets` on the canvas.
template <unsigned Stride>
MM_INLINE void filter(const bfloat16 *__restrict canvas, const int32_t *__restrict offsets,
                      const bfloat16 *__restrict weights, unsigned taps, bfloat16 *__restrict flat,
                      unsigned size) {
  const mm::Accum bias(aie::broadcast<bfloat16, LANES>(weights[0]));
  MM_ROLLED for (const bfloat16 *end = flat + size; flat != end;
                 flat += CHAINS * LANES, canvas += CHAINS * LANES * Stride) {
    mm::Accum sums[CHAINS] = {bias, bias, bias, bias};
    unsigned tap = 0;
    MM_ROLLED do {
      const Vector weight = aie::broadcast<bfloat16, LANES>(weights[1 + tap]);
      const bfloat16 *inputs = canvas + offsets[tap];
      MM_UNROLL for (unsigned i = 0; i < CHAINS; i++, inputs += LANES * Stride) {
        Vector values = aie::load_unaligned_v<LANES>(inputs);
        if constexpr (Stride == 2)
          values =
              aie::filter_even(aie::concat(values, aie::load_unaligned_v<LANES>(inputs + LANES)));
        sums[i] = aie::mac(sums[i], values, weight);
      }
    }
    while (++tap != taps);
    MM_UNROLL for (unsigned i = 0; i < CHAINS; i++)
        aie::store_v(flat + i * LANES, sums[i].template to_vector<bfloat16>());
  }
}

MM_INLINE void convolve(const Depthwise &s, const int32_t *offsets, bfloat16 *scratch,
                        const bfloat16 *input, const bfloat16 *weights, bfloat16 *output, int y,
                        int x) {
  const Window &window = s.window;
  const Inside inside = window.inside(0, y, x);
  bfloat16 *canvas = scratch + s.canvas, *flat = scratch + s.flat, *result = scratch + s.results;
  copy(input, scratch, s.planes * window.size);
  MM_ROLLED for (bfloat16 *at = canvas; at != flat; at += LANES)
      aie::store_v(at, aie::zeros<bfloat16, LANES>());
  const bfloat16 *plane = scratch;
  if (inside.rows)
    plane += (inside.row - s.missing_rows) * window.pitch + inside.column - s.missing_columns;
  MM_ROLLED for (unsigned planes = s.planes; planes; planes--, plane += window.size) {
    copy_rows(plane, window.pitch, canvas + inside.row * s.pitch + inside.column, s.pitch,
              inside.rows, inside.columns);
    MM_ROLLED for (unsigned filters = s.filters; filters; filters--) {
      if (s.stride == 1) {
        filter<1>(canvas, offsets, weights, s.taps, flat, s.flat_size);
      } else {
        filter<2>(canvas, offsets, weights, s.taps, flat, s.flat_size);
      }
      copy_rows(flat, s.flat_pitch, result, s.columns, s.rows, s.columns);
      weights += 1 + s.taps, result += s.rows * s.columns;
    }
  }
  copy(scratch + s.results, output, s.planes * s.filters * s.rows * s.columns);
}

}  // namespace conv
