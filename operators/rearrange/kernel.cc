// Builds a segment of the result from pieces of the sources, by a table. Elements are only bits.
//
// Scratch memory has a vector of the constant, the pieces, and a vector that loads may run into.
#include <aie_api/aie.hpp>

#define INLINE inline __attribute__((always_inline))
#define ROLLED _Pragma("clang loop unroll(disable)")
#define UNROLL _Pragma("clang loop unroll(full)")

namespace {

constexpr unsigned LANES = 32;
// Each fills the others' waits for the table. A table has a multiple of so many.
constexpr unsigned MOVES_AT_ONCE = 4;
using Vector = aie::vector<int16, LANES>;

// Each lane in `lanes` of the vector at `to` gets scratch[from + lane / spread].
struct Move {
  uint16 from, to;
  uint32 lanes;
};

// The moves into one vector follow each other, so it is built up in a register.
template <unsigned Spread>
INLINE void by_moves(const int16 *__restrict scratch, const Move *__restrict moves, int16 *__restrict out,
                     unsigned count) {
  Vector built = aie::zeros<int16, LANES>();
  ROLLED for (; count; count -= MOVES_AT_ONCE) {
    UNROLL for (unsigned i = 0; i < MOVES_AT_ONCE; i++, moves++) {
      Vector loaded = aie::load_unaligned_v<LANES>(scratch + moves->from);
      if constexpr (Spread > 1) loaded = aie::interleave_zip(loaded, loaded, 1).first;
      if constexpr (Spread > 2) loaded = aie::interleave_zip(loaded, loaded, 1).first;
      built = aie::select(built, loaded, aie::mask<LANES>::from_uint32(moves->lanes));
      aie::store_v(out + moves->to, built);
    }
  }
}

// The vector unit cannot pick lanes by a table, so places with no pattern are scalar work.
INLINE void by_elements(const int16 *__restrict scratch, const uint16 *__restrict places, int16 *__restrict out,
                        unsigned count) {
  ROLLED for (; count; count--) *out++ = scratch[*places++];
}

}  // namespace

extern "C" {

void stage(int16_t *__restrict scratch, const bfloat16 *__restrict piece, int32_t number, int32_t size) {
  const int16 *from = reinterpret_cast<const int16 *>(piece);
  int16 *to = scratch + LANES + number * size;
  ROLLED for (unsigned left = unsigned(size) / LANES; left; left--, from += LANES, to += LANES) {
    aie::store_v(to, aie::load_v<LANES>(from));
  }
}

// The table has `count` moves, or with a `spread` of 0 that many places.
void compose(int16_t *__restrict scratch, const bfloat16 *__restrict table, bfloat16 *__restrict segment,
             int32_t count, int32_t spread, int32_t fill) {
  const Move *moves = reinterpret_cast<const Move *>(table);
  int16 *out = reinterpret_cast<int16 *>(segment);
  aie::store_v(scratch, aie::broadcast<int16, LANES>(int16(fill)));
  if (spread == 0) by_elements(scratch, reinterpret_cast<const uint16 *>(table), out, count);
  if (spread == 1) by_moves<1>(scratch, moves, out, count);
  if (spread == 2) by_moves<2>(scratch, moves, out, count);
  if (spread == 4) by_moves<4>(scratch, moves, out, count);
}

}  // extern "C"
