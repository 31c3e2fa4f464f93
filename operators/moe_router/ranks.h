// Chooses experts by rank, on vectors of 4 tokens by 8 experts. Of equals, the first wins.
//
// A rank is a float32 turned into an integer of the same order. Integers are cheaper to compare,
// and have room below minus infinity for experts that are out of the running.
#pragma once

#include "scores.h"

namespace ranks {

using Ints = aie::vector<int32, vm::LANES>;
using scores::largest, vm::Real;

constexpr int32 HIGHEST = 0x7FFFFFFF, TAKEN = -HIGHEST - 1, EXCLUDED = TAKEN + 1,
                LOWEST = TAKEN + 2;

alignas(64) inline constexpr int32 PLACES[mm::PANEL] = {0, 1, 2, 3, 4, 5, 6, 7};

VM_INLINE Ints all(int32 value) { return aie::broadcast<int32, vm::LANES>(value); }
VM_INLINE Ints load(const int32 *from) { return aie::load_v<vm::LANES>(from); }
VM_INLINE Ints for_each_token(const int32 *panel) {
  return aie::load_v<mm::PANEL>(panel).grow_replicate<vm::LANES>();
}

// It is its own inverse.
VM_INLINE Ints flip_negatives(const Ints &bits) {
  return aie::select(bits, aie::bit_xor(all(HIGHEST), bits), aie::lt(bits, all(0)));
}

VM_INLINE Ints rank_of(const Real &x) {
  return aie::max(flip_negatives(x.floats().cast_to<int32>()), all(LOWEST));
}
VM_INLINE Real value_of(const Ints &rank) { return Real(flip_negatives(rank).cast_to<float>()); }

// The first of `places` at which each token has its best rank.
VM_INLINE Ints best_place(const Ints &ranks, const Ints &places) {
  const Ints tied = aie::select(all(HIGHEST), places, aie::eq(ranks, largest(ranks)));
  return scores::across_experts(tied, [](const Ints &a, const Ints &b) { return aie::min(a, b); });
}

// The best rank of a group, or the sum of its best two.
VM_INLINE Ints merit(const int32 *ranks, unsigned panels, unsigned best_of) {
  Ints first = all(TAKEN), second = all(TAKEN);
  MM_ROLLED do {
    second = aie::max(second, aie::min(first, load(ranks)));
    first = aie::max(first, load(ranks));
    ranks += vm::LANES;
  }
  while (--panels);
  if (best_of == 1) return largest(first);
  const Ints places = for_each_token(PLACES);
  const Ints others = aie::select(first, second, aie::eq(places, best_place(first, places)));
  return rank_of(value_of(largest(first)) + value_of(largest(others)));
}

// Excludes each token's groups but for the best `kept`. A group is `panels` vectors.
VM_INLINE void keep_groups(int32 *__restrict ranks, int32 *__restrict merits, unsigned groups,
                           unsigned panels, unsigned best_of, unsigned kept) {
  MM_ROLLED for (unsigned group = 0; group < groups; group++) {
    aie::store_v(merits + group * vm::LANES,
                 merit(ranks + group * panels * vm::LANES, panels, best_of));
  }
  MM_ROLLED for (unsigned group = 0; group < groups; group++) {
    const Ints own = load(merits + group * vm::LANES);
    Ints ahead = all(0);
    MM_ROLLED for (unsigned other = 0; other < groups; other++) {
      const Ints to_beat = aie::sub(own, all(other < group));
      ahead = aie::add(
          ahead, aie::select(all(0), all(1), aie::gt(load(merits + other * vm::LANES), to_beat)));
    }
    const Ints ceiling = aie::select(all(EXCLUDED), all(HIGHEST), aie::lt(ahead, all(kept)));
    MM_ROLLED for (unsigned left = panels; left; left--, ranks += vm::LANES) {
      aie::store_v(ranks, aie::min(load(ranks), ceiling));
    }
  }
}

struct Choice {
  Ints place, score_bits;
};

// Each token's best expert, which then counts as taken.
VM_INLINE Choice take_best(int32 *ranks, scores::Strip strip) {
  Ints best = all(TAKEN), places = for_each_token(PLACES), place = places, score = all(0);
  const int32 *from = ranks;
  strip.each([&](const float *at) {
    const auto is_better = aie::gt(load(from), best);
    best = aie::max(best, load(from));
    place = aie::select(place, places, is_better);
    score = aie::select(score, scores::load(at).floats().cast_to<int32>(), is_better);
    places = aie::add(places, all(mm::PANEL)), from += vm::LANES;
  });
  const Ints chosen = best_place(best, place);
  places = for_each_token(PLACES);
  strip.each([&](const float *) {
    aie::store_v(ranks, aie::select(load(ranks), all(TAKEN), aie::eq(places, chosen)));
    places = aie::add(places, all(mm::PANEL)), ranks += vm::LANES;
  });
  return {chosen, largest(aie::select(all(TAKEN), score, aie::eq(place, chosen)))};
}

}  // namespace ranks
