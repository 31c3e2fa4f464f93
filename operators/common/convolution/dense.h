// A convolution on the matrix microkernel: rows are positions, and columns output channels.
// patches.py explains the terms, and with dense.py lays out the settings and the scratch memory.
#pragma once

#include "window.h"

namespace conv {

constexpr unsigned BAND = 16;

struct Patches {
  Window window;
  // Scratch memory starts with `planes` channels of the window. A gathered band comes after.
  unsigned in_channels, planes, plane, band;
  unsigned units, height;
  unsigned interleaved, in_place, aligned, scattered, skew, reads_padding;
};

struct Dense : Patches {
  unsigned chunk, width;
  // Of a tile of outputs.
  unsigned channels, results, phases;
};

// A unit of a patch lies in the window at the offset of its position plus its own.
struct Tables {
  const int32_t *units;
  // Only if patches are gathered; `panels` are the offsets of a chunk's units in the band.
  const int32_t *masks, *positions, *panels;
  // Only if they are scattered.
  const int32_t *results;

  MM_INLINE Tables(const int32_t *settings, const Dense &s)
      : units(settings + sizeof(Dense) / sizeof(int32_t)),
        masks(units + s.units),
        positions(masks + s.units),
        panels(positions + mm::round_up(s.height, BAND)),
        results(s.in_place ? masks : panels + s.chunk) {}
};

// Turns 16 positions of eight planes into 16 rows of a panel. Odd planes start `skew` values late.
template <bool AlignedLoads, bool AlignedStores>
MM_INLINE void interleave_block(const bfloat16 *from, unsigned plane, unsigned skew, bfloat16 *to) {
  const auto one = [&](unsigned i) {
    const bfloat16 *at = from + i * plane + i % 2 * skew;
    return AlignedLoads ? aie::load_v<HALF>(at) : aie::load_unaligned_v<HALF>(at);
  };
  const auto two = [&](unsigned i) { return aie::concat(one(i), one(i + 1)); };
  const auto low = aie::interleave_unzip(two(0), two(2), PANEL), high = aie::interleave_unzip(two(4), two(6), PANEL);
  const aie::vector<bfloat16, 2 * LANES> blocks[] = {aie::concat(low.first, high.first), aie::concat(low.second, high.second)};
  MM_UNROLL for (unsigned i = 0; i < 4; i++) {
    const Vector rows = aie::transpose(blocks[i / 2], PANEL, PANEL).template extract<LANES>(i % 2);
    if constexpr (AlignedStores) {
      aie::store_v(to + i * LANES, rows);
    } else {
      aie::store_unaligned_v(to + i * LANES, rows, PANEL);
    }
  }
}

MM_INLINE void interleave(const bfloat16 *planes, unsigned size, unsigned skew, unsigned count, mm::Panels<bfloat16> panels) {
  const mm::Walk across{count / PANEL, PANEL * size, PANEL * panels.height};
  const unsigned used = size - skew;
  const mm::Walk down{used / HALF, HALF, HALF * PANEL};
  if (used % HALF == 0) {
    return mm::for_each(planes, panels.data, across, down,
                        [&](const bfloat16 *from, bfloat16 *to) { interleave_block<true, true>(from, size, 0, to); });
  }
  mm::for_each(planes, panels.data, across, down,
               [&](const bfloat16 *from, bfloat16 *to) { interleave_block<false, true>(from, size, skew, to); });
  // The last block goes back over the one before, so as not to read past the tile.
  mm::for_each(planes + used - HALF, panels.at(used - HALF, 0), mm::ONCE, across,
               [&](const bfloat16 *from, bfloat16 *to) { interleave_block<false, false>(from, size, skew, to); });
}

// Zeroes `count` positions from `first` on, in each of `rows` rows of every plane.
MM_INLINE void clear(const Patches &s, bfloat16 *scratch, unsigned first, unsigned count, unsigned rows) {
  if (!count || !rows) return;
  const unsigned pitch = s.window.pitch;
  if (s.interleaved) {
    const mm::Walk along = count > rows ? mm::Walk{count, 0, PANEL} : mm::Walk{rows, 0, PANEL * pitch};
    const unsigned lines = count > rows ? rows : count, step = count > rows ? pitch : 1;
    MM_ROLLED for (unsigned line = 0; line < lines; line++) {
      mm::for_each(&s, scratch + PANEL * (first + line * step), {s.planes / PANEL, 0, PANEL * s.plane}, along,
                   [](const Patches *, bfloat16 *to) { aie::store_v(to, aie::zeros<bfloat16, PANEL>()); });
    }
    return;
  }
  MM_ROLLED for (unsigned done = 0; done < count; done += HALF) {
    const auto cleared = first_lanes(count - done < HALF ? count - done : HALF);
    mm::for_each(&s, scratch + first + done, {s.planes, 0, s.plane}, {rows, 0, pitch}, [&](const Patches *, bfloat16 *at) {
      aie::store_unaligned_v(at, aie::select(aie::load_unaligned_v<LANES>(at), aie::zeros<bfloat16, LANES>(), cleared));
    });
  }
}

// Copies the window, interleaved if a unit is eight channels, with zeros where it has no input.
MM_INLINE void stage(const Patches &s, bfloat16 *scratch, const bfloat16 *input, unsigned channel, int z, int y, int x) {
  const Window &window = s.window;
  if (s.interleaved) {
    interleave(input, window.size, s.skew, s.planes, {scratch, s.plane});
    if (s.in_channels - channel < s.planes) mm::clear_columns({scratch, s.plane}, s.in_channels - channel, s.planes);
  } else {
    copy(input, scratch, s.planes * window.size);
  }
  if (!s.reads_padding) return;
  const Inside inside = window.inside(z, y, x);
  if (inside.rows == unsigned(window.rows) && inside.columns == unsigned(window.columns)) return;
  const unsigned top = inside.row * window.pitch, bottom = top + inside.rows * window.pitch;
  const unsigned right = inside.column + inside.columns;
  const unsigned sides[][3] = {{0, top, 1},
                               {bottom, window.rows * window.pitch - bottom, 1},
                               {top, inside.column, inside.rows},
                               {top + right, window.columns - right, inside.rows}};
  MM_ROLLED for (const auto &[first, count, rows] : sides) clear(s, scratch, first, count, rows);
}

// Makes eight rows of patches. Units that are not aligned may also be only partly in use.
template <bool Aligned>
MM_INLINE void gather(const bfloat16 *__restrict window, const int32_t *__restrict positions,
                      const int32_t *__restrict units, const int32_t *__restrict masks, unsigned count,
                      bfloat16 *__restrict patches) {
  const bfloat16 *rows[PANEL];
  MM_UNROLL for (unsigned i = 0; i < PANEL; i++) rows[i] = window + positions[i];
  MM_ROLLED do {
    const int32_t offset = *units++;
    const auto unit = [&](unsigned i) {
      return Aligned ? aie::load_v<PANEL>(rows[i] + offset) : aie::load_unaligned_v<PANEL>(rows[i] + offset);
    };
    MM_UNROLL for (unsigned i = 0; i < PANEL; i += mm::ROWS) {
      Vector values = aie::concat(unit(i), unit(i + 1), unit(i + 2), unit(i + 3));
      if constexpr (!Aligned) {
        values = aie::select(aie::zeros<bfloat16, LANES>(), values, aie::mask<LANES>::from_uint32(*masks));
      }
      aie::store_v(patches + i * PANEL, values);
    }
    masks++, patches += BAND * PANEL;
  } while (--count);
}

// Adds to the sums what one chunk of the weights contributes.
MM_INLINE void multiply(const Dense &s, const Tables &tables, bfloat16 *scratch, float *sums,
                        const bfloat16 *weights, unsigned step, unsigned chunk) {
  const unsigned height = s.height, width = s.width, first = chunk * s.chunk;
  const unsigned units = s.units - first < s.chunk ? s.units - first : s.chunk;
  const mm::Panels<float> totals{sums, height};
  if (step == 0 && chunk == 0) mm::start_sums(totals, weights, width);
  const mm::Panels<const bfloat16> right{mm::after_bias(weights, width), s.chunk * PANEL};
  const mm::ScatteredPanels left = s.in_place ? mm::ScatteredPanels{scratch, tables.units + first}
                                              : mm::ScatteredPanels{scratch + s.band, tables.panels};
  const unsigned band = s.in_place ? height : BAND;
  MM_ROLLED for (unsigned top = 0; top < height; top += band) {
    const unsigned rows = height - top < band ? height - top : band;
    MM_ROLLED for (unsigned row = 0; row < rows && !s.in_place; row += PANEL) {
      const int32_t *positions = tables.positions + top + row;
      bfloat16 *patches = scratch + s.band + row * PANEL;
      if (s.aligned) {
        gather<true>(scratch, positions, tables.units + first, tables.masks + first, units, patches);
      } else {
        gather<false>(scratch, positions, tables.units + first, tables.masks + first, units, patches);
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
    const auto turned = aie::transpose(aie::concat(rows(i * PANEL), rows(i * PANEL + mm::ROWS)), PANEL, PANEL);
    MM_UNROLL for (unsigned half = 0; half < 2; half++) parts[half][i] = turned.template extract<LANES>(half);
  }
  MM_UNROLL for (unsigned half = 0; half < 2; half++) {
    const auto early = aie::interleave_zip(parts[half][0], parts[half][1], PANEL);
    const auto late = aie::interleave_zip(parts[half][2], parts[half][3], PANEL);
    const auto first = aie::interleave_zip(early.first, late.first, HALF);
    const auto second = aie::interleave_zip(early.second, late.second, HALF);
    const Vector planes[] = {first.first, first.second, second.first, second.second};
    MM_UNROLL for (unsigned i = 0; i < 4; i++) aie::store_unaligned_v(to + (4 * half + i) * plane, planes[i]);
  }
}

// Rounds the sums, and writes them channel by channel.
MM_INLINE void finish(const Dense &s, const Tables &tables, bfloat16 *scratch, const float *sums, bfloat16 *output) {
  const unsigned whole = s.results / LANES * LANES, panels = mm::round_up(s.channels, PANEL) / PANEL;
  // A last, partial block runs over into the next plane, so it goes first.
  MM_ROLLED for (unsigned pass = whole == s.results; pass < 2; pass++) {
    const unsigned first = pass ? 0 : whole, blocks = pass ? whole / LANES : 1;
    if (!s.scattered) {
      const mm::Walk down{blocks, LANES * PANEL, LANES}, across{panels, PANEL * s.height, PANEL * s.results};
      mm::for_each(sums + first * PANEL, scratch + first, down, across, [&](const float *from, bfloat16 *to) {
        separate_block([&](unsigned row) { return mm::rounded(from + row * PANEL); }, to, s.results);
      });
      continue;
    }
    MM_ROLLED for (unsigned panel = 0; panel < panels; panel++) {
      const float *phases = sums + panel * s.phases * PANEL * s.height;
      bfloat16 *planes = scratch + panel * PANEL * s.results + first;
      mm::for_each(tables.results + first, planes, mm::ONCE, {blocks, LANES, LANES}, [&](const int32_t *offsets, bfloat16 *to) {
        const auto one = [&](unsigned row) { return aie::load_v<PANEL>(phases + offsets[row]); };
        const auto four = [&](unsigned row) {
          return mm::Accum(aie::concat(one(row), one(row + 1), one(row + 2), one(row + 3))).to_vector<bfloat16>();
        };
        separate_block(four, to, s.results);
      });
    }
  }
  copy(scratch, output, s.channels * s.results);
}

}  // namespace conv
