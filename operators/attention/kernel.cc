// Attention with an online softmax, for AIE2 and AIE2P. state.h describes the layout.
//
// Compile with the sizes HEAD, VALUE, BLOCK (keys), HEAD_SLICE and VALUE_SLICE, all multiples
// of 16. Queries, keys and values arrive row by row, as BLOCK rows of one slice of columns.
#include <aie_api/aie.hpp>

#include "softmax.h"
#include "state.h"

using namespace attention;

namespace {

constexpr unsigned SQUARE = ROWS * ROWS;
using Square = aie::vector<bfloat16, SQUARE>;
using Product = aie::mmul<ROWS, ROWS, ROWS, bfloat16, bfloat16, accauto>;

MM_INLINE Square transposed(const Square &square) { return aie::transpose(square, ROWS, ROWS); }

// Eight rows of sixteen columns, as their left and right squares.
MM_INLINE std::pair<Square, Square> load_squares(const bfloat16 *from, unsigned pitch) {
  const auto row = [&](unsigned i) { return aie::load_v<2 * ROWS>(from + i * pitch); };
  const auto four_rows = [&](unsigned i) {
    return aie::interleave_unzip(aie::concat(row(i), row(i + 1)),
                                 aie::concat(row(i + 2), row(i + 3)), ROWS);
  };
  const auto upper = four_rows(0), lower = four_rows(4);
  return {aie::concat(upper.first, lower.first), aie::concat(upper.second, lower.second)};
}

MM_INLINE void store_squares(bfloat16 *to, unsigned pitch, const Square &left,
                             const Square &right) {
  MM_UNROLL for (unsigned half = 0; half < 2; half++, to += 4 * pitch) {
    const auto rows =
        aie::interleave_zip(left.extract<LANES>(half), right.extract<LANES>(half), ROWS);
    MM_UNROLL for (unsigned i = 0; i < 2; i++) {
      aie::store_v(to + i * pitch, rows.first.extract<2 * ROWS>(i));
      aie::store_v(to + (2 + i) * pitch, rows.second.extract<2 * ROWS>(i));
    }
  }
}

// Rows past the last key may hold anything, and a weight of zero would not cancel a NaN.
MM_INLINE void clear_past_last_key(bfloat16 *values, const Settings &settings) {
  const unsigned keys = settings.header.keys - settings.first_key;
  if (keys >= BLOCK) return;
  MM_ROLLED for (unsigned i = keys * VALUE_SLICE; i < BLOCK * VALUE_SLICE; i += 2 * ROWS) {
    aie::store_v(values + i, aie::zeros<bfloat16, 2 * ROWS>());
  }
}

}  // namespace

extern "C" {

// Once a launch, for each `part` of the header. From here on, `scores` is zero between blocks.
void attention_set_up(const bfloat16 *__restrict header, int32 *__restrict settings_buffer,
                      float *__restrict scores, int32 part, int32 header_words) {
  constexpr int32 PART_WORDS = BLOCK * HEAD_SLICE / 2, STEP = 16;
  Settings &settings = settings_in(settings_buffer);
  const auto *from = reinterpret_cast<const int32 *>(header);
  auto *to = reinterpret_cast<int32 *>(&settings.header) + part * PART_WORDS;
  const int32 left = header_words - part * PART_WORDS,
              words = left < PART_WORDS ? left : PART_WORDS;
  MM_ROLLED for (int32 i = 0; i < words; i += STEP)
      aie::store_v(to + i, aie::load_v<STEP>(from + i));
  const unsigned count = settings.header.tiles * TILE_SCORES;
  MM_ROLLED for (unsigned i = 0; i < count; i += LANES) store(scores + i, Real(0.0f));
}

// Of the cores that share a row's keys, only the one that `finishes` counts its sink.
// The rounding mode that this sets holds for the rest of the job.
void attention_start_job(int32 *__restrict settings_buffer, float *__restrict state, int32 job,
                         int32 core, int32 finishes) {
  vm::begin();
  Settings &settings = settings_in(settings_buffer);
  const Header &header = settings.header;
  const unsigned sheet = job / header.sheet_jobs, step = ROWS << header.core_bits;
  const float *sinks = settings.sinks() + sheet * header.sheet_heads % header.heads;
  // As Tiling.first_row: jobs are counted back from the end of their sheet.
  const int32 rows_left = ((sheet + 1) * header.sheet_jobs - job) * header.tiles * step;
  const int32 before = header.sheet_heads * header.queries - rows_left;
  unsigned head = 0, query = (before > 0 ? before : 0) + core * ROWS;
  aie::store_v(settings.some_from, repeated(0));
  aie::store_v(settings.some_to, repeated(0));
  MM_ROLLED for (unsigned index = 0; index < header.tiles; index++, query += step) {
    Tile &tile = tiles_in(state)[index];
    store(tile.top, spread(LOWEST_TOP));
    store(tile.total, Real(0.0f));
    MM_ROLLED for (unsigned i = 0; i < VALUE * ROWS; i += LANES) store(tile.sums + i, Real(0.0f));
    tile.has_sums = false;
    if (query >= header.queries) head += query / header.queries, query %= header.queries;
    if (head >= header.sheet_heads) continue;
    place_rows(settings, index, tile, head, query);
    if (header.has_sinks && finishes) add_sinks(tile, header, sinks, head, query);
  }
}

// A team's cores take turns at the tiles of a job, so that a mask leaves each the same work.
void attention_take_queries(const bfloat16 *__restrict rows, int32 *__restrict settings_buffer,
                            bfloat16 *__restrict queries, int32 block, int32 slice, int32 core) {
  const Header &header = settings_in(settings_buffer).header;
  const unsigned cores = 1 << header.core_bits, first = block * (BLOCK / ROWS);
  MM_ROLLED for (unsigned i = (core - first) & (cores - 1); i < BLOCK / ROWS; i += cores) {
    const unsigned tile = (first + i) >> header.core_bits;
    if (tile >= header.tiles) return;
    const bfloat16 *from = rows + i * ROWS * HEAD_SLICE;
    bfloat16 *to = queries + (tile * HEAD + slice * HEAD_SLICE) * ROWS;
    MM_ROLLED for (unsigned column = 0; column < HEAD_SLICE; column += 2 * ROWS) {
      const auto [left, right] = load_squares(from + column, HEAD_SLICE);
      aie::store_v(to + column * ROWS, transposed(left));
      aie::store_v(to + column * ROWS + SQUARE, transposed(right));
    }
  }
}

void attention_start_block(int32 *settings_buffer, int32 first_block, int32 block) {
  Settings &settings = settings_in(settings_buffer);
  const int32 key = (first_block + block) * BLOCK;
  const uint32 seeing =
      (aie::lt(aie::load_v<2 * MAX_TILES>(settings.some_from), repeated(key + BLOCK)) &
       aie::gt(aie::load_v<2 * MAX_TILES>(settings.some_to), repeated(key)))
          .to_uint32();
  // From the lowest bit that is set to the highest. With none, the range is empty.
  settings.first_key = key;
  settings.first_tile = __builtin_ctz(seeing | 1 << MAX_TILES);
  settings.end_tile = 31 - __builtin_clz(seeing << 1 | 1);
}

void attention_add_scores(const bfloat16 *__restrict keys, int32 *__restrict settings_buffer,
                          const bfloat16 *__restrict queries, float *__restrict scores,
                          int32 slice) {
  // Two sums at a time hide the multiplier's latency, but a wide slice would make the code long.
  constexpr unsigned SUMS = HEAD_SLICE <= 64 ? 2 : 1;
  for_each_part<BLOCK / ROWS / SUMS>(settings_in(settings_buffer), [&](unsigned tile,
                                                                       unsigned part) {
    const bfloat16 *query = queries + (tile * HEAD + slice * HEAD_SLICE) * ROWS;
    const bfloat16 *key = keys + part * SUMS * ROWS * HEAD_SLICE;
    float *score = scores + tile * TILE_SCORES + part * SUMS * SQUARE;
    Product sums[SUMS];
    MM_UNROLL for (unsigned i = 0; i < SUMS; i++) sums[i] =
        Product(aie::load_v<SQUARE>(score + i * SQUARE));
    MM_UNROLL for (unsigned column = 0; column < HEAD_SLICE;
                   column += 2 * ROWS, query += 2 * SQUARE) {
      const Square upper = aie::load_v<SQUARE>(query), lower = aie::load_v<SQUARE>(query + SQUARE);
      MM_UNROLL for (unsigned i = 0; i < SUMS; i++) {
        const auto [left, right] = load_squares(key + i * ROWS * HEAD_SLICE + column, HEAD_SLICE);
        sums[i].mac(left, upper);
        sums[i].mac(right, lower);
      }
    }
    MM_UNROLL for (unsigned i = 0; i < SUMS; i++)
        aie::store_v(score + i * SQUARE, sums[i].to_vector<float>());
  });
}

void attention_cap(int32 *__restrict settings_buffer, float *__restrict scores) {
  const Settings &settings = settings_in(settings_buffer);
  const Real factor = spread(settings.header.scale_over_cap);
  for_each_part<TILE_SCORES / (2 * LANES)>(settings, [&](unsigned tile, unsigned part) {
    float *score = scores + tile * TILE_SCORES + part * 2 * LANES;
    const Real first = vm::tanh(load(score) * factor),
               second = vm::tanh(load(score + LANES) * factor);
    store(score, first);
    store(score + LANES, second);
  });
}

// The bias of all the team's rows follows the block's values.
void attention_add_bias(const bfloat16 *__restrict values, int32 *__restrict settings_buffer,
                        float *__restrict scores, int32 core) {
  const Settings &settings = settings_in(settings_buffer);
  const Header &header = settings.header;
  const auto add = [&](float *score, const Square &square) {
    const Square by_key = transposed(square);
    MM_UNROLL for (unsigned half = 0; half < 2; half++, score += LANES) {
      const vm::Bf16 bias(by_key.extract<LANES>(half));
      const Vector finite = vm::maximum(bias, vm::Bf16(LOWEST_BIAS)).lanes;
      Accum sum = load(score).lanes;
      MM_UNROLL for (const bfloat16 part : header.to_score) sum =
          aie::mac(sum, finite, vm::spread(part).lanes);
      store(score, vm::where(bias == vm::Bf16(-vm::INFINITE), spread(HIDDEN), Real(sum)));
    }
  };
  for_each_part<BLOCK / (2 * ROWS)>(settings, [&](unsigned tile, unsigned part) {
    const bfloat16 *bias =
        values + BLOCK * VALUE + ((tile << header.core_bits) + core) * TILE_SCORES;
    const auto [left, right] = load_squares(bias + part * 2 * ROWS, BLOCK);
    float *score = scores + tile * TILE_SCORES + part * 2 * SQUARE;
    add(score, left);
    add(score + SQUARE, right);
  });
}

void attention_weigh(int32 *__restrict settings_buffer, float *__restrict state,
                     float *__restrict scores, bfloat16 *__restrict weights) {
  const Settings &settings = settings_in(settings_buffer);
  const Weight weight(settings.header);
  const int32 key = settings.first_key;
  MM_ROLLED for (unsigned index = settings.first_tile; index < settings.end_tile; index++) {
    Tile &tile = tiles_in(state)[index];
    float *own = scores + index * TILE_SCORES;
    if ((key < tile.all_from) | (key + BLOCK > tile.all_to)) hide_unseen(own, tile, key);
    if (exceeds_headroom(own, tile, settings.header)) raise_top(own, tile, settings.header);
    tile.has_sums = true;
  }
  for_each_part<TILE_SCORES / (4 * LANES)>(settings, [&](unsigned index, unsigned part) {
    Tile &tile = tiles_in(state)[index];
    const unsigned first = index * TILE_SCORES + part * 4 * LANES;
    const Real top = load(tile.top);
    // The total is of the weights as rounded, so that they sum to one.
    Real total = load(tile.total);
    MM_UNROLL for (unsigned i = 0; i < 4 * LANES; i += LANES) {
      const Vector rounded = weight(load(scores + first + i) - top).lanes;
      aie::store_v(weights + first + i, rounded);
      store(scores + first + i, Real(0.0f));
      total = Real(aie::mac(total.lanes, rounded, vm::Bf16(1.0f).lanes));
    }
    store(tile.total, total);
  });
}

void attention_add_values(bfloat16 *__restrict values, int32 *__restrict settings_buffer,
                          const bfloat16 *__restrict weights, float *__restrict state,
                          int32 slice) {
  const Settings &settings = settings_in(settings_buffer);
  clear_past_last_key(values, settings);
  for_each_part<VALUE_SLICE / (2 * ROWS)>(settings, [&](unsigned tile, unsigned part) {
    const bfloat16 *weight = weights + tile * TILE_SCORES, *value = values + part * 2 * ROWS;
    float *sum = tiles_in(state)[tile].sums + slice * VALUE_SLICE * ROWS + part * 2 * SQUARE;
    Product first(aie::load_v<SQUARE>(sum)), second(aie::load_v<SQUARE>(sum + SQUARE));
    MM_UNROLL for (unsigned key = 0; key < BLOCK; key += ROWS) {
      const auto [left, right] = load_squares(value + key * VALUE_SLICE, VALUE_SLICE);
      const Square by_key = aie::load_v<SQUARE>(weight + key * ROWS);
      first.mac(transposed(left), by_key);
      second.mac(transposed(right), by_key);
    }
    aie::store_v(sum, first.to_vector<float>());
    aie::store_v(sum + SQUARE, second.to_vector<float>());
  });
}

// Adds what a neighbour gathered for the same rows from other keys.
void attention_merge(float *__restrict other_state, int32 *__restrict settings_buffer,
                     float *__restrict state) {
  const Header &header = settings_in(settings_buffer).header;
  const Real unit = spread(header.unit);
  MM_ROLLED for (unsigned index = 0; index < header.tiles; index++) {
    Tile &tile = tiles_in(state)[index];
    const Tile &other = tiles_in(other_state)[index];
    const Real top = vm::maximum(load(tile.top), load(other.top));
    // One of the two factors is 1. The other may be near it, and a bfloat16 would be too coarse.
    const Real lead = load(tile.top) - load(other.top), smaller = vm::exp(-vm::abs(lead) * unit);
    const Real own_factor = vm::where(vm::is_negative(lead), smaller, Real(1.0f));
    const Real factor = vm::where(vm::is_negative(lead), Real(1.0f), smaller);
    store(tile.top, top);
    store(tile.total, load(tile.total) * own_factor + load(other.total) * factor);
    MM_ROLLED for (unsigned i = 0; i < VALUE * ROWS; i += LANES) {
      store(tile.sums + i, load(tile.sums + i) * own_factor + load(other.sums + i) * factor);
    }
  }
}

// A row that saw no key comes out as zeros.
void attention_finish_tile(float *__restrict state, bfloat16 *__restrict result, int32 index) {
  const Tile &tile = tiles_in(state)[index];
  const Real total = fold(load(tile.total), [](const Real &a, const Real &b) { return a + b; });
  const Real inverse = 1.0f / (total + 1e-20f);
  const auto square = [&](const float *sum) {
    return transposed(
        aie::concat((load(sum) * inverse).rounded(), (load(sum + LANES) * inverse).rounded()));
  };
  MM_ROLLED for (unsigned column = 0; column < VALUE; column += 2 * ROWS) {
    const float *sum = tile.sums + column * ROWS;
    store_squares(result + column, VALUE, square(sum), square(sum + SQUARE));
  }
}

}  // extern "C"
