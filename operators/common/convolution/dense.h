// A convolution on the matrix microkernel: rows are positions, and columns output channels.
// dense.py lays out the settings and the scratch memory.
#pragma once

#include "patches.h"

namespace conv {

struct Dense : Patches {
  unsigned chunk, width;
  // Of a tile of outputs.
  unsigned channels, results, phases;
};

// A unit of a patch lies in the window at the offset of its position plus its own.
struct Tables {
  const int32_t *units;
  // Unless the window is used in place at a stride of one. `panels` are the offsets of a chunk's
  // units in the band.
  const int32_t *masks, *positions, *panels;
  // Only if they are scattered.
  const int32_t *results;

  MM_INLINE Tables(const int32_t *settings, const Dense &s)
      : units(settings + sizeof(Dense) / sizeof(int32_t)),
        masks(units + s.units),
        positions(masks + s.units),
        panels(positions + mm::round_up(s.height, BAND)),
        results(s.in_place == 1 ? masks : panels + s.chunk) {}
};

// Adds to the sums what one chunk of the weights contributes.
MM_INLINE void multiply(const Dense &s, const Tables &tables, bfloat16 *scratch, float *sums,
                        const bfloat16 *weights, unsigned step, unsigned chunk) {
  const unsigned height = s.height, width = s.width, first = chunk * s.chunk;
  const unsigned units = s.units - first < s.chunk ? s.units - first : s.chunk;
  const mm::Panels<float> totals{sums, height};
  if (step == 0 && chunk == 0) mm::start_sums(totals, weights, width);
  const mm::Panels<const bfloat16> right{mm::after_bias(weights, width), s.chunk * PANEL};
  if (s.in_place == 2) {
    const mm::StridedPanels left{{scratch, tables.units + first}, tables.positions};
    return mm::multiply(left, right, totals, height, units * PANEL, width);
  }
  const mm::ScatteredPanels left = s.in_place
                                       ? mm::ScatteredPanels{scratch, tables.units + first}
                                       : mm::ScatteredPanels{scratch + s.band, tables.panels};
  const unsigned band = s.in_place ? height : BAND;
  MM_ROLLED for (unsigned top = 0; top < height; top += band) {
    const unsigned rows = height - top < band ? height - top : band;
    MM_ROLLED for (unsigned row = 0; row < rows && !s.in_place; row += PANEL) {
      const int32_t *positions = tables.positions + top + row;
      bfloat16 *patches = scratch + s.band + row * PANEL;
      if (s.aligned) {
        gather<true>(scratch, positions, tables.units + first, tables.masks + first, units,
                     patches);
      } else {
        gather<false>(scratch, positions, tables.units + first, tables.masks + first, units,
                      patches);
      }
    }
    mm::multiply(left, right, totals.from(top, 0), rows, units * PANEL, width);
  }
}

// Turns 32 rows of a panel into as many positions of eight planes. rows(i) gives four from i on.
template <class Rows>
MM_INLINE void separate_block(Rows rows, bfloat16 *to, unsigned plane) {
  Vector parts[2][4];
  MM_UNROLL for (unsigned i = 0; i < 4; i++) {
    const auto turned =
        aie::transpose(aie::concat(rows(i * PANEL), rows(i * PANEL + mm::ROWS)), PANEL, PANEL);
    MM_UNROLL for (unsigned half = 0; half < 2; half++) parts[half][i] =
        turned.template extract<LANES>(half);
  }
  MM_UNROLL for (unsigned half = 0; half < 2; half++) {
    const auto early = aie::interleave_zip(parts[half][0], parts[half][1], PANEL);
    const auto late = aie::interleave_zip(parts[half][2], parts[half][3], PANEL);
    const auto first = aie::interleave_zip(early.first, late.first, HALF);
    const auto second = aie::interleave_zip(early.second, late.second, HALF);
    const Vector planes[] = {first.first, first.second, second.first, second.second};
    MM_UNROLL for (unsigned i = 0; i < 4; i++)
        aie::store_unaligned_v(to + (4 * half + i) * plane, planes[i]);
  }
}

// Rounds the sums, and writes them channel by channel.
MM_INLINE void finish(const Dense &s, const Tables &tables, bfloat16 *scratch, const float *sums,
                      bfloat16 *output) {
  const unsigned whole = s.results / LANES * LANES,
                 panels = mm::round_up(s.channels, PANEL) / PANEL;
  // A last, partial block runs over into the next plane, so it goes first.
  MM_ROLLED for (unsigned pass = whole == s.results; pass < 2; pass++) {
    const unsigned first = pass ? 0 : whole, blocks = pass ? whole / LANES : 1;
    if (!s.scattered) {
      const mm::Walk down{blocks, LANES * PANEL, LANES},
          across{panels, PANEL * s.height, PANEL * s.results};
      mm::for_each(sums + first * PANEL, scratch + first, down, across,
                   [&](const float *from, bfloat16 *to) {
                     separate_block([&](unsigned row) { return mm::rounded(from + row * PANEL); },
                                    to, s.results);
                   });
      continue;
    }
    MM_ROLLED for (unsigned panel = 0; panel < panels; panel++) {
      const float *phases = sums + panel * s.phases * PANEL * s.height;
      bfloat16 *planes = scratch + panel * PANEL * s.results + first;
      mm::for_each(
          tables.results + first, planes, mm::ONCE, {blocks, LANES, LANES},
          [&](const int32_t *offsets, bfloat16 *to) {
            const auto one = [&](unsigned row) {
              return aie::load_v<PANEL>(phases + offsets[row]);
            };
            const auto four = [&](unsigned row) {
              return mm::Accum(aie::concat(one(row), one(row + 1), one(row + 2), one(row + 3)))
                  .to_vector<bfloat16>();
            };
            separate_block(four, to, s.results);
          });
    }
  }
  copy(scratch, output, s.channels * s.results);
}

}  // namespace conv
