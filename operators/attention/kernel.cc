// Attention with an online softmax, for AIE2 and AIE2P.
//
// A core works on tiles of eight query rows, and takes the keys a block at a time. Scores,
// weights and sums of values are kept transposed, so lane i always belongs to row i % 8 and
// the softmax needs no sum or maximum across lanes in its loops.
//
// Compile with the sizes HEAD, VALUE, BLOCK (keys), HEAD_SLICE and VALUE_SLICE, all multiples
// of 16. Queries, keys and values arrive row by row, as BLOCK rows of one slice of columns.
#include <aie_api/aie.hpp>

#include "matmul.h"
#include "vector_math.h"

namespace {

using vm::Accum, vm::Floats, vm::LANES, vm::Real, vm::Vector;

constexpr unsigned ROWS = 8, SQUARE = ROWS * ROWS;
constexpr unsigned TILE_SCORES = ROWS * BLOCK;
// Scores are finite, so that no difference is NaN. A hidden one lies far below every top.
constexpr float HIDDEN = -1e30f, LOWEST_TOP = -1e29f;

using Square = aie::vector<bfloat16, SQUARE>;
using Product = aie::mmul<ROWS, ROWS, ROWS, bfloat16, bfloat16, accauto>;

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
  // The block at hand, and the tiles that see some of it.
  alignas(64) int32 first_key;
  uint32 first_tile, end_tile;
  alignas(64) Header header;

  MM_INLINE const float *sinks() const { return reinterpret_cast<const float *>(this + 1); }
};

struct Tile {
  // Weights are relative to `top`, a score that is at most `headroom` below the row's highest.
  alignas(64) float top[LANES];
  float total[LANES];
  // The keys that each row sees, that some row sees, and that all rows see.
  int32 from[ROWS], count[ROWS];
  int32 some_from, some_to, all_from, all_to;
  alignas(64) float sums[VALUE * ROWS];
};
static_assert(sizeof(Tile) == 384 + 32 * VALUE);

MM_INLINE Settings &settings_in(int32 *buffer) { return *reinterpret_cast<Settings *>(buffer); }
MM_INLINE Tile *tiles_in(float *buffer) { return reinterpret_cast<Tile *>(buffer); }

MM_INLINE Real load(const float *from) { return Real(aie::load_v<LANES>(from)); }
MM_INLINE void store(float *to, const Real &x) { aie::store_v(to, x.floats()); }
MM_INLINE Real spread(float value) { return Real(aie::broadcast<float, LANES>(value)); }
MM_INLINE Vector narrow(const Accum &a) { return a.to_vector<bfloat16>(); }
MM_INLINE Square transposed(const Square &square) { return aie::transpose(square, ROWS, ROWS); }

MM_INLINE int32 larger(int32 a, int32 b) { return a > b ? a : b; }
MM_INLINE int32 smaller(int32 a, int32 b) { return a < b ? a : b; }

// Combines the four lanes of each row, and leaves the result in all of them.
template <class Combine>
MM_INLINE Real fold(Real x, Combine combine) {
  x = combine(x, Real(aie::shuffle_down_rotate(x.floats(), 2 * ROWS)));
  return combine(x, Real(aie::shuffle_down_rotate(x.floats(), ROWS)));
}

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

MM_INLINE void store_squares(bfloat16 *to, unsigned pitch, const Square &left, const Square &right) {
  MM_UNROLL for (unsigned half = 0; half < 2; half++, to += 4 * pitch) {
    const auto rows = aie::interleave_zip(left.extract<LANES>(half), right.extract<LANES>(half), ROWS);
    MM_UNROLL for (unsigned i = 0; i < 2; i++) {
      aie::store_v(to + i * pitch, rows.first.extract<2 * ROWS>(i));
      aie::store_v(to + (2 + i) * pitch, rows.second.extract<2 * ROWS>(i));
    }
  }
}

// exp(unit * x) as bfloat16, for x up to the headroom. The narrow range and the narrow result
// make it less than half the work of vm::exp, which would cost as much as the products.
class Weight {
 public:
  MM_INLINE explicit Weight(const Header &header)
      : high_(vm::spread(header.to_exponent[0]).lanes), low_(vm::spread(header.to_exponent[1]).lanes) {}

  MM_INLINE Vector operator()(const Real &x) const {
    const Vector one = vm::Bf16(1.0f).lanes;
    const Vector high = x.rounded(), low = narrow(aie::msc(x.lanes, high, one));
    // From 128 to 256, bfloat16 holds just the whole numbers, and its low bits count them.
    const Accum shifted =
        aie::mac(aie::mac(aie::mac(spread(240.0f).lanes, low, high_), high, low_), high, high_);
    const Vector whole = narrow(shifted), fraction = narrow(aie::msc(shifted, whole, one));
    Vector power = vm::Bf16(0.05517578f).lanes;
    MM_UNROLL for (const float coefficient : {0.242611f, 0.693261f, 0.999928f}) {
      power = narrow(aie::mac(spread(coefficient).lanes, power, fraction));
    }
    const auto exponent = aie::upshift(aie::sub(vm::bits(whole), vm::bits(vm::Bf16(240.0f).lanes)), 7);
    const Vector weight = vm::from_bits(aie::add(vm::bits(power), exponent));
    return vm::where(vm::Bf16(whole) < vm::Bf16(128.0f), vm::Bf16(0.0f), vm::Bf16(weight)).lanes;
  }

 private:
  Vector high_, low_;
};

// Makes what a tile has gathered relative to a new top.
MM_INLINE void raise_top(Tile &tile, const Real &top, const Weight &weight) {
  const vm::Bf16 factor(weight(load(tile.top) - top));
  store(tile.top, top);
  store(tile.total, load(tile.total) * factor);
  MM_ROLLED for (float *sum = tile.sums; sum < tile.sums + VALUE * ROWS; sum += 2 * LANES) {
    const Real first = load(sum) * factor, second = load(sum + LANES) * factor;
    store(sum, first);
    store(sum + LANES, second);
  }
}

MM_INLINE aie::vector<int32, LANES> for_each_key(const int32 *of_rows) {
  const auto rows = aie::load_v<ROWS>(of_rows);
  return aie::concat(rows, rows, rows, rows);
}

// The key that each lane holds, counting from `first`.
MM_INLINE aie::vector<int32, LANES> lane_keys(int32 first) {
  const auto key = [&](int32 i) { return aie::broadcast<int32, ROWS>(first + i); };
  return aie::concat(key(0), key(1), key(2), key(3));
}

MM_INLINE void hide_unseen(float *scores, const Tile &tile, int32 first_key) {
  const auto count = for_each_key(tile.count).cast_to<uint32>();
  auto key = aie::sub(lane_keys(first_key), for_each_key(tile.from));
  MM_ROLLED for (unsigned i = 0; i < TILE_SCORES; i += LANES) {
    store(scores + i, vm::where(aie::lt(key.cast_to<uint32>(), count), load(scores + i), spread(HIDDEN)));
    key = aie::add(key, aie::broadcast<int32, LANES>(LANES / ROWS));
  }
}

MM_INLINE bool exceeds_headroom(const float *scores, const Tile &tile, const Header &header) {
  const Real top = load(tile.top);
  const vm::Bf16 headroom = vm::spread(header.headroom);
  vm::Bf16 most = headroom;
  MM_UNROLL for (unsigned i = 0; i < TILE_SCORES; i += 2 * LANES) {
    const vm::Bf16 first((load(scores + i) - top).rounded());
    const vm::Bf16 second((load(scores + i + LANES) - top).rounded());
    most = vm::maximum(most, vm::maximum(first, second));
  }
  return !(most <= headroom).full();
}

// Rows within the headroom keep their top, so that a rounded factor never scales much weight.
MM_INLINE Real next_top(const float *scores, const Tile &tile, const Header &header) {
  const Real top = load(tile.top);
  Real most = top;
  MM_ROLLED for (unsigned i = 0; i < TILE_SCORES; i += LANES) most = vm::maximum(most, load(scores + i));
  most = fold(most, [](const Real &a, const Real &b) { return vm::maximum(a, b); });
  return vm::where(vm::Bf16((most - top).rounded()) > vm::spread(header.headroom), most, top);
}

// Finds the keys that each row of a tile sees. `row` counts from the start of its sheet.
MM_INLINE void place_rows(Tile &tile, const Header &header, unsigned row, const float *sinks) {
  unsigned head = row / header.queries;
  int32 query = row - head * header.queries;
  tile.some_from = tile.all_to = header.keys;
  tile.some_to = tile.all_from = 0;
  if (head >= header.sheet_heads) return;
  // Rows past the sheet's last repeat it, which leaves the tile's ranges as they are.
  MM_ROLLED for (unsigned i = 0; i < ROWS; i++) {
    const int32 position = header.keys - header.queries + query;
    int32 from = larger(position - header.behind, 0);
    int32 to = smaller(position + header.ahead + 1, header.keys);
    if (header.chunk) {
      const int32 start = position < 0 ? -header.chunk : position - position % header.chunk;
      from = larger(from, start), to = smaller(to, start + header.chunk);
    }
    tile.from[i] = from, tile.count[i] = larger(to - from, 0);
    tile.some_from = smaller(tile.some_from, from), tile.some_to = larger(tile.some_to, to);
    tile.all_from = larger(tile.all_from, from), tile.all_to = smaller(tile.all_to, to);
    // A sink is a score with no value.
    if (sinks) tile.top[i] = sinks[head], tile.total[i] = 1.0f;
    if (query + 1 < header.queries) {
      query++;
    } else if (head + 1 < header.sheet_heads) {
      head++, query = 0;
    }
  }
  const auto tops = aie::load_v<ROWS>(tile.top);
  aie::store_v(tile.top, aie::concat(tops, tops, tops, tops));
}

// Rows past the last key may hold anything, and a weight of zero would not cancel a NaN.
MM_INLINE void clear_past_last_key(bfloat16 *values, const Settings &settings) {
  const unsigned keys = settings.header.keys - settings.first_key;
  if (keys >= BLOCK) return;
  MM_ROLLED for (unsigned i = keys * VALUE_SLICE; i < BLOCK * VALUE_SLICE; i += 2 * ROWS) {
    aie::store_v(values + i, aie::zeros<bfloat16, 2 * ROWS>());
  }
}

// Calls step(tile, part) for the `Parts` parts of each tile that sees the block. One loop for
// both fills the pipeline only once.
template <unsigned Parts, class Step>
MM_INLINE void for_each_part(const Settings &settings, Step step) {
  const unsigned end = settings.end_tile * Parts;
  MM_ROLLED for (unsigned i = settings.first_tile * Parts; i < end; i++) step(i / Parts, i % Parts);
}

}  // namespace

extern "C" {

// Once a launch. From here on, `scores` holds zeros between blocks.
void attention_set_up(const bfloat16 *__restrict header, int32 *__restrict settings_buffer,
                      float *__restrict scores, int32 header_words) {
  Settings &settings = settings_in(settings_buffer);
  const auto *from = reinterpret_cast<const int32 *>(header);
  auto *to = reinterpret_cast<int32 *>(&settings.header);
  MM_ROLLED for (int32 i = 0; i < header_words; i += 16) aie::store_v(to + i, aie::load_v<16>(from + i));
  const unsigned count = settings.header.tiles * TILE_SCORES;
  MM_ROLLED for (unsigned i = 0; i < count; i += LANES) store(scores + i, Real(0.0f));
}

// Of the cores that share a row's keys, the one that `leads` counts its sink.
void attention_start_job(int32 *__restrict settings_buffer, float *__restrict state, int32 job,
                         int32 core, int32 leads) {
  vm::begin();
  const Settings &settings = settings_in(settings_buffer);
  const Header &header = settings.header;
  const unsigned sheet = job / header.sheet_jobs, first = (job - sheet * header.sheet_jobs) * header.tiles;
  const float *sinks = nullptr;
  if (header.has_sinks && leads) sinks = settings.sinks() + sheet * header.sheet_heads % header.heads;
  MM_ROLLED for (unsigned index = 0; index < header.tiles; index++) {
    Tile &tile = tiles_in(state)[index];
    store(tile.top, spread(LOWEST_TOP));
    store(tile.total, Real(0.0f));
    MM_ROLLED for (unsigned i = 0; i < VALUE * ROWS; i += LANES) store(tile.sums + i, Real(0.0f));
    place_rows(tile, header, (((first + index) << header.core_bits) + core) * ROWS, sinks);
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

void attention_start_block(int32 *__restrict settings_buffer, float *__restrict state,
                           int32 first_block, int32 block) {
  Settings &settings = settings_in(settings_buffer);
  const int32 key = (first_block + block) * BLOCK;
  const auto is_blind = [&](unsigned index) {
    const Tile &tile = tiles_in(state)[index];
    return (tile.some_to <= key) | (tile.some_from >= key + BLOCK);
  };
  unsigned first = 0, end = settings.header.tiles;
  while (first < end && is_blind(first)) first++;
  while (first < end && is_blind(end - 1)) end--;
  settings.first_key = key, settings.first_tile = first, settings.end_tile = end;
}

void attention_add_scores(const bfloat16 *__restrict keys, int32 *__restrict settings_buffer,
                          const bfloat16 *__restrict queries, float *__restrict scores, int32 slice) {
  // Two sums at a time hide the multiplier's latency, but a wide slice would make the code long.
  constexpr unsigned SUMS = HEAD_SLICE <= 64 ? 2 : 1;
  for_each_part<BLOCK / ROWS / SUMS>(settings_in(settings_buffer), [&](unsigned tile, unsigned part) {
    const bfloat16 *query = queries + (tile * HEAD + slice * HEAD_SLICE) * ROWS;
    const bfloat16 *key = keys + part * SUMS * ROWS * HEAD_SLICE;
    float *score = scores + tile * TILE_SCORES + part * SUMS * SQUARE;
    Product sums[SUMS];
    MM_UNROLL for (unsigned i = 0; i < SUMS; i++) sums[i] = Product(aie::load_v<SQUARE>(score + i * SQUARE));
    MM_UNROLL for (unsigned column = 0; column < HEAD_SLICE; column += 2 * ROWS, query += 2 * SQUARE) {
      const Square upper = aie::load_v<SQUARE>(query), lower = aie::load_v<SQUARE>(query + SQUARE);
      MM_UNROLL for (unsigned i = 0; i < SUMS; i++) {
        const auto [left, right] = load_squares(key + i * ROWS * HEAD_SLICE + column, HEAD_SLICE);
        sums[i].mac(left, upper);
        sums[i].mac(right, lower);
      }
    }
    MM_UNROLL for (unsigned i = 0; i < SUMS; i++) aie::store_v(score + i * SQUARE, sums[i].to_vector<float>());
  });
}

void attention_cap(int32 *__restrict settings_buffer, float *__restrict scores) {
  const Settings &settings = settings_in(settings_buffer);
  const Real factor = spread(settings.header.scale_over_cap);
  for_each_part<TILE_SCORES / (2 * LANES)>(settings, [&](unsigned tile, unsigned part) {
    float *score = scores + tile * TILE_SCORES + part * 2 * LANES;
    const Real first = vm::tanh(load(score) * factor), second = vm::tanh(load(score + LANES) * factor);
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
      const Vector bias = aie::max(by_key.extract<LANES>(half), vm::Bf16(HIDDEN).lanes);
      Accum sum = load(score).lanes;
      MM_UNROLL for (const bfloat16 part : header.to_score) sum = aie::mac(sum, bias, vm::spread(part).lanes);
      store(score, Real(sum));
    }
  };
  for_each_part<BLOCK / (2 * ROWS)>(settings, [&](unsigned tile, unsigned part) {
    const bfloat16 *bias = values + BLOCK * VALUE + ((tile << header.core_bits) + core) * TILE_SCORES;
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
    if (exceeds_headroom(own, tile, settings.header)) raise_top(tile, next_top(own, tile, settings.header), weight);
  }
  for_each_part<TILE_SCORES / (4 * LANES)>(settings, [&](unsigned index, unsigned part) {
    Tile &tile = tiles_in(state)[index];
    const unsigned first = index * TILE_SCORES + part * 4 * LANES;
    const Real top = load(tile.top);
    // The total is of the weights as rounded, so that they sum to one.
    Real total = load(tile.total);
    MM_UNROLL for (unsigned i = 0; i < 4 * LANES; i += LANES) {
      const Vector rounded = weight(load(scores + first + i) - top);
      aie::store_v(weights + first + i, rounded);
      store(scores + first + i, Real(0.0f));
      total = Real(aie::mac(total.lanes, rounded, vm::Bf16(1.0f).lanes));
    }
    store(tile.total, total);
  });
}

void attention_add_values(bfloat16 *__restrict values, int32 *__restrict settings_buffer,
                          const bfloat16 *__restrict weights, float *__restrict state, int32 slice) {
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
    return transposed(aie::concat((load(sum) * inverse).rounded(), (load(sum + LANES) * inverse).rounded()));
  };
  MM_ROLLED for (unsigned column = 0; column < VALUE; column += 2 * ROWS) {
    const float *sum = tile.sums + column * ROWS;
    store_squares(result + column, VALUE, square(sum), square(sum + SQUARE));
  }
}

}  // extern "C"
