// Makes a window of the input ready to be multiplied. patches.py explains the terms.
#pragma once

#include "window.h"

namespace conv {

constexpr unsigned BAND = 16;

struct Patches {
  Window window;
  // Scratch memory starts with `planes` channels of the window. A gathered band comes after.
  unsigned in_channels, planes, plane, band;
  unsigned units, height;
  // The stride at which the window is multiplied where it lies, or 0 if patches are gathered.
  unsigned in_place;
  unsigned interleaved, aligned, scattered, skew, reads_padding;
};

// Turns 16 positions of eight planes into 16 rows of a panel. Odd planes start `skew` values late.
// Plane `last` stands in for those after it.
template <bool AlignedLoads, bool AlignedStores>
MM_INLINE void interleave_block(const bfloat16 *from, unsigned plane, unsigned skew, unsigned last,
                                bfloat16 *to) {
  const auto one = [&](unsigned i) {
    const bfloat16 *at = from + (i < last ? i : last) * plane + i % 2 * skew;
    return AlignedLoads ? aie::load_v<HALF>(at) : aie::load_unaligned_v<HALF>(at);
  };
  const auto two = [&](unsigned i) { return aie::concat(one(i), one(i + 1)); };
  const auto low = aie::interleave_unzip(two(0), two(2), PANEL),
             high = aie::interleave_unzip(two(4), two(6), PANEL);
  const aie::vector<bfloat16, 2 * LANES> blocks[] = {aie::concat(low.first, high.first),
                                                     aie::concat(low.second, high.second)};
  MM_UNROLL for (unsigned i = 0; i < 4; i++) {
    const Vector rows = aie::transpose(blocks[i / 2], PANEL, PANEL).template extract<LANES>(i % 2);
    if constexpr (AlignedStores) {
      aie::store_v(to + i * LANES, rows);
    } else {
      aie::store_unaligned_v(to + i * LANES, rows, PANEL);
    }
  }
}

MM_INLINE void interleave(const bfloat16 *planes, unsigned size, unsigned skew, unsigned count,
                          unsigned last, mm::Panels<bfloat16> panels) {
  const mm::Walk across{count / PANEL, PANEL * size, PANEL * panels.height};
  const unsigned used = size - skew;
  const mm::Walk down{used / HALF, HALF, HALF * PANEL};
  if (used % HALF == 0) {
    return mm::for_each(planes, panels.data, across, down, [&](const bfloat16 *from, bfloat16 *to) {
      interleave_block<true, true>(from, size, 0, last, to);
    });
  }
  mm::for_each(planes, panels.data, across, down, [&](const bfloat16 *from, bfloat16 *to) {
    interleave_block<false, true>(from, size, skew, last, to);
  });
  // The last block goes back over the one before, so as not to read past the tile.
  mm::for_each(planes + used - HALF, panels.at(used - HALF, 0), mm::ONCE, across,
               [&](const bfloat16 *from, bfloat16 *to) {
                 interleave_block<false, false>(from, size, skew, last, to);
               });
}

// mm::for_each with no source.
template <class Update>
MM_INLINE void update_each(bfloat16 *start, mm::Walk first, mm::Walk second, Update update) {
  mm::for_each(start, start, first, second, [&](const bfloat16 *, bfloat16 *at) { update(at); });
}

// Zeroes `count` positions from `first` on, in each of `rows` rows of every plane.
MM_INLINE void clear(const Patches &s, bfloat16 *scratch, unsigned first, unsigned count,
                     unsigned rows) {
  if (!count || !rows) return;
  const unsigned unit = s.interleaved ? PANEL : 1;
  const mm::Walk planes{s.planes / unit, 0, unit * s.plane}, down{rows, 0, unit * s.window.pitch};
  if (s.interleaved) {
    const mm::Walk across{count, 0, PANEL}, lines = count > rows ? down : across;
    MM_ROLLED for (unsigned line = 0; line < lines.count; line++) {
      update_each(scratch + PANEL * first + line * lines.to_stride, planes,
                  count > rows ? across : down,
                  [](bfloat16 *at) { aie::store_v(at, aie::zeros<bfloat16, PANEL>()); });
    }
    return;
  }
  MM_ROLLED for (unsigned done = 0; done < count; done += HALF) {
    const auto cleared = first_lanes(count - done < HALF ? count - done : HALF);
    update_each(scratch + first + done, planes, down, [&](bfloat16 *at) {
      const Vector values = aie::load_unaligned_v<LANES>(at);
      aie::store_unaligned_v(at, aie::select(values, aie::zeros<bfloat16, LANES>(), cleared));
    });
  }
}

// Copies the window, interleaved if a unit is eight channels, with zeros where it has no input.
MM_INLINE void stage(const Patches &s, bfloat16 *scratch, const bfloat16 *input, unsigned channel,
                     int z, int y, int x) {
  const Window &window = s.window;
  if (s.interleaved) {
    // As `Patches.sent` has it.
    const unsigned last = mm::round_up(s.in_channels, 2) - 1;
    interleave(input, window.size, s.skew, s.planes, last, {scratch, s.plane});
    if (s.in_channels - channel < s.planes)
      mm::clear_columns({scratch, s.plane}, s.in_channels - channel, s.planes);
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
                      const int32_t *__restrict units, const int32_t *__restrict masks,
                      unsigned count, bfloat16 *__restrict patches) {
  const bfloat16 *rows[PANEL];
  MM_UNROLL for (unsigned i = 0; i < PANEL; i++) rows[i] = window + positions[i];
  MM_ROLLED do {
    const int32_t offset = *units++;
    const auto unit = [&](unsigned i) {
      return Aligned ? aie::load_v<PANEL>(rows[i] + offset)
                     : aie::load_unaligned_v<PANEL>(rows[i] + offset);
    };
    MM_UNROLL for (unsigned i = 0; i < PANEL; i += mm::ROWS) {
      Vector values = aie::concat(unit(i), unit(i + 1), unit(i + 2), unit(i + 3));
      if constexpr (!Aligned) {
        values = aie::select(aie::zeros<bfloat16, LANES>(), values,
                             aie::mask<LANES>::from_uint32(uint32_t(*masks)));
      }
      aie::store_v(patches + i * PANEL, values);
    }
    masks++, patches += BAND * PANEL;
  }
  while (--count);
}

}  // namespace conv
