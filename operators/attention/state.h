// What a core keeps between calls of the attention kernels, and how its lanes are arranged.
//
// A core works on tiles of eight query rows, and takes the keys a block at a time. Scores,
// weights and sums of values are kept transposed, so lane i always belongs to row i % 8 and
// the softmax needs no sum or maximum across lanes in its loops.
#pragma once

#include <aie_api/aie.hpp>

#include "matmul.h"
#include "vector_math.h"

namespace attention {

using vm::Accum, vm::LANES, vm::Real, vm::Vector;

constexpr unsigned ROWS = 8, TILE_SCORES = ROWS * BLOCK;
constexpr unsigned MAX_TILES = 8;

// Written by header.py. A logit is `unit` times a score: the soft cap if set, or else the scale.
struct Header {
  int32 queries, keys;
  int32 behind, ahead;  // how far a query sees on each side
  uint32 chunk;
  uint32 heads, sheet_heads, sheet_jobs, tiles, core_bits;
  float unit, scale_over_cap;
  bfloat16 to_exponent[3];  // parts of unit * log2(e)
  bfloat16 to_score[3];     // parts of 1 / unit
  bfloat16 headroom;
  uint16 has_sinks;
};
static_assert(sizeof(Header) == 64);

struct Settings {
  // For each tile, the keys that some row sees. They fill a vector each.
  alignas(64) int32 some_from[2 * MAX_TILES];
  int32 some_to[2 * MAX_TILES];
  // The block at hand, and the tiles that see some of it.
  int32 first_key;
  uint32 first_tile, end_tile;
  alignas(64) Header header;

  // In units of scores.
  MM_INLINE const float *sinks() const { return reinterpret_cast<const float *>(this + 1); }
};
static_assert(sizeof(Settings) == 4 * 48 + sizeof(Header));

struct Tile {
  // Weights are relative to `top`, a score that is at most `headroom` below the row's highest.
  alignas(64) float top[LANES];
  float total[LANES];
  // The keys that each row sees, twice over to fill a vector, and those that all rows see.
  int32 from[2 * ROWS], count[2 * ROWS];
  int32 all_from, all_to;
  int32 has_sums;
  alignas(64) float sums[VALUE * ROWS];
};
static_assert(sizeof(Tile) == 4 * (112 + VALUE * ROWS));

// Designs know only arrays of numbers.
MM_INLINE Settings &settings_in(int32 *buffer) { return *reinterpret_cast<Settings *>(buffer); }
MM_INLINE Tile *tiles_in(float *buffer) { return reinterpret_cast<Tile *>(buffer); }

MM_INLINE Real load(const float *from) { return Real(aie::load_v<LANES>(from)); }
MM_INLINE void store(float *to, const Real &x) { aie::store_v(to, x.floats()); }
MM_INLINE Real spread(float value) { return Real(aie::broadcast<float, LANES>(value)); }

// Combines the four lanes of each row, and leaves the result in all of them.
template <class Combine>
MM_INLINE Real fold(Real x, Combine combine) {
  x = combine(x, Real(aie::shuffle_down_rotate(x.floats(), 2 * ROWS)));
  return combine(x, Real(aie::shuffle_down_rotate(x.floats(), ROWS)));
}

// Calls step(tile, part) for the `Parts` parts of each tile that sees the block. One loop for
// both fills the pipeline only once.
template <unsigned Parts, class Step>
MM_INLINE void for_each_part(const Settings &settings, Step step) {
  const unsigned end = settings.end_tile * Parts;
  MM_ROLLED for (unsigned i = settings.first_tile * Parts; i < end; i++) step(i / Parts, i % Parts);
}

}  // namespace attention
