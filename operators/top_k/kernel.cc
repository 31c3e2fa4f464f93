// The best of one row: each block of scores is sorted, and merged into the best so far.
#include "network.h"

namespace {

using namespace network;

constexpr int32 MAGNITUDE = 0x7FFFFFFF, INFINITE = 0x7F800000, NOT_A_NUMBER = 0x7FC00000;
// Below the key of any score.
constexpr int32 ABSENT = -MAGNITUDE - 1;

alignas(64) constexpr int32 LANE_NUMBERS[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// Counts of scores. Scratch memory has two lists of `block`, and the last vector given.
struct Settings {
  unsigned width, piece, block, results;
  unsigned is_bfloat16, smallest;

  NET_INLINE List list(int32 *scratch, unsigned number) const { return {scratch + number * 2 * block, block / LANES}; }
};

NET_INLINE Ints negated_where(const Ints &x, const Mask &where) { return aie::select(x, aie::sub(all(0), x), where); }

// Integers in the order of the scores, which are compared exactly and faster than floats.
NET_INLINE Ints key_of(const Ints &bits, const Mask &smallest) {
  const Ints magnitude = aie::bit_and(all(MAGNITUDE), bits);
  const Ints number = negated_where(magnitude, aie::lt(bits, all(0)));
  return negated_where(aie::select(number, all(NOT_A_NUMBER), aie::gt(magnitude, all(INFINITE))), smallest);
}

NET_INLINE Ints bits_of(const Ints &key, const Mask &smallest) {
  const Ints number = negated_where(key, smallest);
  return aie::select(number, aie::sub(all(ABSENT), number), aie::lt(number, all(0)));
}

NET_INLINE Ints widened(const int16 *halves) {
  return aie::concat(aie::interleave_zip(aie::zeros<int16, LANES>(), aie::load_v<LANES>(halves), 1)).cast_to<int32>();
}

// Leaves out what lies past the row's end, and what `last_given` does not beat.
template <class Load>
NET_INLINE void enter(const Settings &s, List list, unsigned first, const Entries &last_given, Load load) {
  const Mask smallest(s.smallest != 0);
  const unsigned start = (first & (s.block - 1)) / LANES;
  Ints indices = aie::add(aie::load_v<LANES>(LANE_NUMBERS), all(first));
  NET_ROLLED for (unsigned v = 0; v < s.piece / LANES; v++) {
    const Ints keys = key_of(load(v * LANES), smallest);
    const Mask counts = aie::lt(indices, all(s.width)) & last_given.beat({keys, indices});
    list.store(start + v, {aie::select(all(ABSENT), keys, counts), indices});
    indices = aie::add(indices, all(LANES));
  }
}

}  // namespace

extern "C" {

// Takes the piece number `step` of a row, in the reading number `pass`.
void take(const int32_t *__restrict settings, int32_t *__restrict scratch, const bfloat16 *__restrict x, int32_t pass,
          int32_t step) {
  const auto s = *reinterpret_cast<const Settings *>(settings);
  const unsigned first = step * s.piece, end = first + s.piece;
  const bool is_later_block = first >= s.block;
  const List list = s.list(scratch, is_later_block);
  const int32 *given = s.list(scratch, 2).data;
  const Entries last_given{all(pass ? given[LANES - 1] : MAGNITUDE), all(pass ? given[2 * LANES - 1] : 0)};
  if (s.is_bfloat16) {
    enter(s, list, first, last_given, [&](unsigned i) { return widened(reinterpret_cast<const int16 *>(x) + i); });
  } else {
    enter(s, list, first, last_given, [&](unsigned i) { return aie::load_v<LANES>(reinterpret_cast<const int32 *>(x) + i); });
  }
  const unsigned filled = ((end - 1) & (s.block - 1)) + 1;
  if (filled < s.block && end < s.width) return;
  NET_ROLLED for (unsigned v = filled / LANES; v < list.vectors; v++) list.store(v, {all(ABSENT), all(0)});
  sort(list, is_later_block);
  if (is_later_block) keep_best(s.list(scratch, 0), list);
}

// Writes the indices, and then the values in the type that they came in.
void give(const int32_t *__restrict settings, int32_t *__restrict scratch, bfloat16 *__restrict out) {
  const auto s = *reinterpret_cast<const Settings *>(settings);
  const List best = s.list(scratch, 0);
  const Mask smallest(s.smallest != 0);
  int32 *indices = reinterpret_cast<int32 *>(out), *values = indices + s.results;
  line_up(best, s.list(scratch, 1));
  s.list(scratch, 2).store(0, best.load(best.vectors - 1));
  NET_ROLLED for (unsigned i = 0; i < s.results; i += LANES) {
    const Entries entries = best.load(i / LANES);
    const Ints bits = bits_of(entries.keys, smallest);
    aie::store_v(indices + i, entries.indices);
    if (s.is_bfloat16) {
      aie::store_v(reinterpret_cast<int16 *>(values) + i, aie::filter_odd(bits.cast_to<int16>()));
    } else {
      aie::store_v(values + i, bits);
    }
  }
}

}  // extern "C"
