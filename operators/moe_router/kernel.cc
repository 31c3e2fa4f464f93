// One core's tokens: their logits, summed in float32, and then the choice among the experts.
#include "ranks.h"

namespace {

using ranks::all, ranks::Ints, scores::Strip, vm::LANES, vm::Real;
using router::copy_words, router::Settings, router::Tables;

// In place of a selection bias, this marks a column that is no expert.
constexpr int32 PADDING = -1;

// Leaves in `logits` the values from which the weights are picked.
MM_INLINE void rank(const Settings &s, const Tables &tables, Strip logits) {
  const int32 *selection = tables.selection;
  logits.each([&](float *at) {
    const auto is_padding = aie::eq(ranks::for_each_token(selection), all(PADDING));
    scores::store(at, vm::where(is_padding, Real(-vm::INFINITE), scores::load(at)));
    selection += mm::PANEL;
  });
  if (s.scores_first) scores::score(logits, s.scoring);
  selection = tables.selection;
  int32 *to = tables.ranks;
  logits.each([&](const float *at) {
    const Ints bias = ranks::for_each_token(selection);
    const Ints rank = ranks::rank_of(scores::load(at) + Real(bias.cast_to<float>()));
    aie::store_v(to, aie::select(rank, all(ranks::TAKEN), aie::eq(bias, all(PADDING))));
    selection += mm::PANEL, to += LANES;
  });
  if (s.groups > 1)
    ranks::keep_groups(tables.ranks, tables.merits, s.groups, s.group_panels, s.group_best,
                       s.top_groups);
}

MM_INLINE void choose(const Settings &s, const Tables &tables, Strip values) {
  const Strip weights{tables.weights, s.chosen_panels(), LANES};
  const auto scoring = s.scores_first ? router::NONE : s.scoring;
  // The lanes past top_k must come to weigh nothing.
  const Real unused(aie::broadcast<float, LANES>(scoring ? -vm::INFINITE : 0.0f));
  MM_ROLLED for (unsigned first = 0; first < s.top_k; first += mm::PANEL) {
    Ints places = all(0), picked = unused.floats().cast_to<int32>();
    MM_ROLLED for (unsigned lane = 0; lane < mm::PANEL && first + lane < s.top_k; lane++) {
      const auto choice = ranks::take_best(tables.ranks, values);
      const auto here = vm::Mask::from_uint32(0x01010101u << lane);
      places = aie::select(places, choice.place, here),
      picked = aie::select(picked, choice.score_bits, here);
    }
    aie::store_v(tables.places + first * mm::ROWS, places);
    aie::store_v(tables.weights + first * mm::ROWS, picked.cast_to<float>());
  }
  scores::score(weights, scoring);
  scores::rescale(weights, s.renormalize, s.scale);
}

}  // namespace

extern "C" {

void stage(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *,
           const bfloat16 *__restrict x, int32_t) {
  const auto s = mm::read<Settings>(settings);
  mm::to_panels(x, s.depth, {scratch, s.height}, s.height, s.depth);
}

// A tile of w is its bias, its panels, and its selection bias in float32.
void multiply(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
              float *__restrict sums, const bfloat16 *__restrict w, int32_t first, int32_t chunk) {
  vm::begin();
  const auto s = mm::read<Settings>(settings);
  const auto part = mm::Panels<float>{sums, s.height}.from(0, chunk * s.width);
  const bfloat16 *panels = mm::after_bias(w, s.width);
  if (first == 0) {
    mm::start_sums(part, w, s.width);
    copy_words(panels + s.depth * s.width, Tables(s, scratch).selection + chunk * s.width, s.width);
  }
  mm::multiply({scratch, s.height}, {panels, s.depth}, part, s.height, s.depth, s.width);
}

// A row of the result is a token's weights and then its columns of w, in whole panels.
void finish(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
            float *__restrict sums, bfloat16 *__restrict y) {
  vm::begin();
  const auto s = mm::read<Settings>(settings);
  const Tables tables(s, scratch);
  const unsigned half = s.chosen_panels() * mm::PANEL;
  auto *to = reinterpret_cast<int32 *>(y);
  MM_ROLLED for (unsigned row = 0; row < s.height; row += mm::ROWS, to += mm::ROWS * 2 * half) {
    const Strip logits{sums + row * mm::PANEL, s.groups * s.group_panels, s.height * mm::PANEL};
    rank(s, tables, logits);
    choose(s, tables, logits);
    MM_ROLLED for (unsigned first = 0; first < half; first += mm::PANEL) {
      const Ints weights =
          scores::load(tables.weights + first * mm::ROWS).floats().cast_to<int32>();
      const Ints places = ranks::load(tables.places + first * mm::ROWS);
      MM_UNROLL for (unsigned token = 0; token < mm::ROWS; token++) {
        aie::store_v(to + token * 2 * half + first, weights.extract<mm::PANEL>(token));
        aie::store_v(to + token * 2 * half + half + first, places.extract<mm::PANEL>(token));
      }
    }
  }
}
}
