// The steps of both pools, which steps.py describes. Each goes from one buffer in scratch memory to
// the other. A buffer starts with a neutral vector, which stands for padding and is never written.
#pragma once

#include "combining.h"

namespace pool {

using cb::LANES;
using cb::Vector;

constexpr unsigned CHAINS = 4, BAND = 8, PIECES = LANES / BAND;

// The table has, for each group of CHAINS results, what How reads first and then the address of
// each tap. How is made from the table, and moves it past what it has read.
template <class How>
VM_INLINE void combine(const bfloat16 *__restrict table, const bfloat16 *__restrict from,
                       bfloat16 *__restrict to, unsigned groups, unsigned taps) {
  vm::begin();
  to += LANES;
  CB_ROLLED do {
    How how(table);
    unsigned left = taps;
    CB_ROLLED do {
      const auto *addresses = reinterpret_cast<const uint16 *>(table);
      CB_UNROLL for (unsigned i = 0; i < CHAINS; i++)
          how.add(i, aie::load_unaligned_v<LANES>(from + addresses[i]));
      table += CHAINS;
    } while (--left);
    CB_UNROLL for (unsigned i = 0; i < CHAINS; i++, to += LANES) aie::store_v(to, how.result(i));
  } while (--groups);
}

// Three perfect shuffles turn BAND rows of LANES values into LANES rows of BAND.
template <bool Back>
VM_INLINE void turn(Vector (&v)[BAND]) {
  constexpr unsigned HALF = BAND / 2;
  CB_UNROLL for (unsigned size = BAND; size > 1; size /= 2) {
    Vector next[BAND];
    CB_UNROLL for (unsigned i = 0; i < HALF; i++) {
      if constexpr (Back) {
        const auto [even, odd] = aie::interleave_unzip(v[2 * i], v[2 * i + 1], 1);
        next[i] = even, next[i + HALF] = odd;
      } else {
        const auto [low, high] = aie::interleave_zip(v[i], v[i + HALF], 1);
        next[2 * i] = low, next[2 * i + 1] = high;
      }
    }
    CB_UNROLL for (unsigned i = 0; i < BAND; i++) v[i] = next[i];
  }
}

// Rows are stored as whole vectors. Going from the last columns to the first, what a row writes
// past its end is overwritten by the next.
template <bool Back>
VM_INLINE void transpose(const bfloat16 *__restrict from, bfloat16 *__restrict to, unsigned rows,
                         unsigned columns, unsigned pitch, unsigned transposed_pitch) {
  unsigned column = vm::padded(columns);
  CB_ROLLED do {
    column -= LANES;
    unsigned row = 0;
    CB_ROLLED do {
      const unsigned straight = row * pitch + column, turned = column * transposed_pitch + row;
      Vector v[BAND];
      CB_UNROLL for (unsigned i = 0; i < BAND; i++) {
        if constexpr (Back) {
          const auto piece = [&](unsigned k) {
            return aie::load_v<BAND>(from + turned + (PIECES * i + k) * transposed_pitch);
          };
          v[i] = aie::concat(piece(0), piece(1), piece(2), piece(3));
        } else {
          v[i] = aie::load_unaligned_v<LANES>(from + straight + i * pitch);
        }
      }
      turn<Back>(v);
      CB_UNROLL for (unsigned i = 0; i < BAND; i++) {
        if constexpr (Back) {
          aie::store_unaligned_v(to + straight + i * pitch, v[i]);
        } else {
          CB_UNROLL for (unsigned k = 0; k < PIECES; k++)
              aie::store_v(to + turned + (PIECES * i + k) * transposed_pitch, v[i].extract<BAND>(k));
        }
      }
    } while ((row += BAND) < rows);
  } while (column);
}

}  // namespace pool

extern "C" {

// The last vector ends with the tile, which has at least one.
void take(bfloat16 *__restrict scratch, const bfloat16 *__restrict x, int32_t count) {
  using pool::LANES;
  const unsigned last = count - LANES;
  bfloat16 *to = scratch + LANES;
  CB_ROLLED for (unsigned i = 0; i < last; i += LANES) aie::store_v(to + i, aie::load_unaligned_v<LANES>(x + i));
  aie::store_unaligned_v(to + last, aie::load_unaligned_v<LANES>(x + last));
}

void to_lanes(bfloat16 *scratch, int32_t from, int32_t to, int32_t rows, int32_t columns,
              int32_t pitch, int32_t transposed_pitch) {
  scratch += pool::LANES;
  pool::transpose<false>(scratch + from, scratch + to, rows, columns, pitch, transposed_pitch);
}

void from_lanes(bfloat16 *scratch, int32_t from, int32_t to, int32_t rows, int32_t columns,
                int32_t pitch, int32_t transposed_pitch) {
  scratch += pool::LANES;
  pool::transpose<true>(scratch + from, scratch + to, rows, columns, pitch, transposed_pitch);
}

void give(const bfloat16 *__restrict scratch, bfloat16 *__restrict y, int32_t from, int32_t count) {
  cb::copy(scratch + pool::LANES + from, y, count);
}
}
