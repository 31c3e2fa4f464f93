// The masks and the running softmax of one tile.
#pragma once

#include "state.h"

namespace attention {

// Scores are finite, so that no difference is NaN. A hidden one lies far below every top.
constexpr float HIDDEN = -1e30f, LOWEST_TOP = -1e29f;
// A lower bias acts the same, and this one stays above LOWEST_TOP at the smallest scale.
constexpr float LOWEST_BIAS = -1e20f;

// ------------------------------------------------------------------------------------ Masks

// A number for each row, twice over.
using RowNumbers = aie::vector<int32, 2 * ROWS>;

alignas(64) inline constexpr int32 ROW_OF_LANE[2 * ROWS] = {0, 1, 2, 3, 4, 5, 6, 7,
                                                            0, 1, 2, 3, 4, 5, 6, 7};

MM_INLINE RowNumbers repeated(int32 number) { return aie::broadcast<int32, 2 * ROWS>(number); }

// Calls number(head, query) for each row. Rows past the sheet's last repeat it.
template <class Number>
MM_INLINE RowNumbers number_rows(const Header &header, unsigned head, int32 query, Number number) {
  alignas(32) int32 numbers[ROWS];
  MM_ROLLED for (int32 &each : numbers) {
    each = number(head, query);
    const bool is_last = query + 1 == header.queries, has_more = head + 1 < header.sheet_heads;
    query = is_last ? (has_more ? 0 : query) : query + 1;
    head += is_last & has_more;
  }
  const auto rows = aie::load_v<ROWS>(numbers);
  return aie::concat(rows, rows);
}

// Finds the keys that the rows of a tile see, from `query` of the sheet's `head` onwards.
MM_INLINE void place_rows(Settings &settings, unsigned index, Tile &tile, unsigned head,
                          int32 query) {
  const Header &header = settings.header;
  const int32 earlier = header.keys - header.queries;
  RowNumbers position = aie::add(repeated(earlier + query), aie::load_v<2 * ROWS>(ROW_OF_LANE));
  if (query + int32(ROWS) > header.queries) {
    position =
        number_rows(header, head, query, [&](unsigned, int32 each) { return earlier + each; });
  }
  RowNumbers from = aie::max(aie::sub(position, repeated(header.behind)), repeated(0));
  RowNumbers to = aie::min(aie::add(position, repeated(header.ahead + 1)), repeated(header.keys));
  if (const uint32 chunk = header.chunk) {
    const RowNumbers start = number_rows(header, head, query, [&](unsigned, int32 each) {
      return earlier + each < 0 ? -chunk : (earlier + each) / chunk * chunk;
    });
    from = aie::max(from, start);
    to = aie::min(to, aie::add(start, repeated(chunk)));
  }
  aie::store_v(tile.from, from);
  aie::store_v(tile.count, aie::max(aie::sub(to, from), repeated(0)));
  tile.all_from = aie::reduce_max(from), tile.all_to = aie::reduce_min(to);
  settings.some_from[index] = aie::reduce_min(from), settings.some_to[index] = aie::reduce_max(to);
}

MM_INLINE void hide_unseen(float *scores, const Tile &tile, int32 first_key) {
  const auto both = [](const RowNumbers &rows) { return aie::concat(rows, rows); };
  const auto key = [&](int32 i) { return aie::broadcast<int32, ROWS>(first_key + i); };
  const auto count = both(aie::load_v<2 * ROWS>(tile.count)).cast_to<uint32>();
  // As unsigned numbers, keys before the first that a row sees are past its last.
  auto place =
      aie::sub(aie::concat(key(0), key(1), key(2), key(3)), both(aie::load_v<2 * ROWS>(tile.from)));
  MM_ROLLED for (float *score = scores; score < scores + TILE_SCORES; score += LANES) {
    store(score, vm::where(aie::lt(place.cast_to<uint32>(), count), load(score), spread(HIDDEN)));
    place = aie::add(place, aie::broadcast<int32, LANES>(LANES / ROWS));
  }
}

// ---------------------------------------------------------------------------------- Weights

// exp(unit * x) as bfloat16, for x up to the headroom. The narrow range and the narrow result
// make it a fraction of the work of vm::exp, which would cost about as much as the products.
class Weight {
 public:
  MM_INLINE explicit Weight(const Header &header)
      : high_(vm::spread(header.to_exponent[0]).lanes),
        low_(vm::spread(header.to_exponent[1]).lanes) {}

  MM_INLINE vm::Bf16 operator()(const Real &x) const {
    const Vector one = vm::Bf16(1.0f).lanes;
    const Vector high = x.rounded(), low = narrow(aie::msc(x.lanes, high, one));
    // From 128 to 256, bfloat16 holds just the whole numbers, and its low bits count them.
    const Accum shifted =
        aie::mac(aie::mac(aie::mac(spread(240.0f).lanes, low, high_), high, low_), high, high_);
    const Vector whole = narrow(shifted), fraction = narrow(aie::msc(shifted, whole, one));
    Vector power = vm::Bf16(0.05517578125f).lanes;
    MM_UNROLL for (const float coefficient : {0.242612f, 0.693260f, 0.999928f}) {
      power = narrow(aie::mac(spread(coefficient).lanes, power, fraction));
    }
    const vm::Bits exponent = aie::sub(vm::bits(whole), vm::bits(vm::Bf16(240.0f).lanes));
    const vm::Bf16 weight(vm::from_bits(aie::add(vm::bits(power), aie::upshift(exponent, 7))));
    return vm::where(vm::Bf16(whole) < vm::Bf16(128.0f), vm::Bf16(0.0f), weight);
  }

 private:
  static MM_INLINE Vector narrow(const Accum &a) { return Real(a).rounded(); }

  Vector high_, low_;
};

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

// Moves the top of each row that needs it to its highest score, and rescales what it has gathered.
// The other rows keep theirs, so that a rounded factor only ever scales a negligible weight.
MM_INLINE void raise_top(const float *scores, Tile &tile, const Header &header) {
  const Real top = load(tile.top);
  Real most = top;
  MM_ROLLED for (unsigned i = 0; i < TILE_SCORES; i += LANES) most =
      vm::maximum(most, load(scores + i));
  most = fold(most, [](const Real &a, const Real &b) { return vm::maximum(a, b); });
  const Real raised =
      vm::where(vm::Bf16((most - top).rounded()) > vm::spread(header.headroom), most, top);
  const vm::Bf16 factor = Weight(header)(top - raised);
  store(tile.top, raised);
  store(tile.total, load(tile.total) * factor);
  if (!tile.has_sums) return;
  MM_ROLLED for (float *sum = tile.sums; sum < tile.sums + VALUE * ROWS; sum += 2 * LANES) {
    const Real first = load(sum) * factor, second = load(sum + LANES) * factor;
    store(sum, first);
    store(sum + LANES, second);
  }
}

// A sink is a score with no value. Each of a row's four lanes takes a quarter of its weight.
MM_INLINE void add_sinks(Tile &tile, const Header &header, const float *sinks, unsigned head,
                         int32 query) {
  const auto sink = [&](unsigned each, int32) { return __builtin_bit_cast(int32, sinks[each]); };
  const bool is_one_head = query + int32(ROWS) <= header.queries;
  const RowNumbers tops =
      is_one_head ? repeated(sink(head, query)) : number_rows(header, head, query, sink);
  aie::store_v(tile.top, aie::concat(tops, tops).cast_to<float>());
  store(tile.total, Real(0.25f));
}

}  // namespace attention
