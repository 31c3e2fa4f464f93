// One core's tokens: their logits, summed in float32, and then the choice among the experts.
#include "ranks.h"

namespace {

using ranks::all, ranks::Ints, scores::Strip, vm::LANES, vm::Real;

// In place of a selection bias, this marks a column that is no expert.
constexpr int32 PADDING = -1;

struct Settings {
  // A tile of x is height x depth. One of w is depth x width, and `columns` take several.
  unsigned height, depth, width, columns;
  unsigned top_k;
  scores::Scoring scoring;
  unsigned scores_first, renormalize;
  unsigned groups, group_panels, group_best, top_groups;
  float scale;

  unsigned chosen_panels() const { return (top_k + mm::PANEL - 1) / mm::PANEL; }
};

// What follows the panels of x in scratch memory.
struct Tables {
  int32 *selection, *ranks, *merits, *places;
  float *weights;

  MM_INLINE Tables(const Settings &s, bfloat16 *scratch)
      : selection(reinterpret_cast<int32 *>(scratch + s.height * s.depth)),
        ranks(selection + s.columns),
        merits(ranks + s.columns * mm::ROWS),
        places(merits + s.groups * LANES),
        weights(reinterpret_cast<float *>(places + s.chosen_panels() * LANES)) {}
};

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
  if (s.groups > 1) ranks::keep_groups(tables.ranks, tables.merits, s.groups, s.group_panels, s.group_best, s.top_groups);
}

MM_INLINE void choose(const Settings &s, const Tables &tables, Strip values) {
  const Strip weights{tables.weights, s.chosen_panels(), LANES};
  const auto scoring = s.scores_first ? scores::NONE : s.scoring;
  // The lanes past top_k must come to weigh nothing.
  const Real unused(aie::broadcast<float, LANES>(scoring ? -vm::INFINITE : 0.0f));
  MM_ROLLED for (unsigned first = 0; first < s.top_k; first += mm::PANEL) {
    Ints places = all(0), picked = unused.floats().cast_to<int32>();
    MM_ROLLED for (unsigned lane = 0; lane < mm::PANEL && first + lane < s.top_k; lane++) {
      const auto choice = ranks::take_best(tables.ranks, values);
      const auto here = vm::Mask::from_uint32(0x01010101u << lane);
      places = aie::select(places, choice.place, here), picked = aie::select(picked, choice.score_bits, here);
    }
    aie::store_v(tables.places + first * mm::ROWS, places);
    aie::store_v(tables.weights + first * mm::ROWS, picked.cast_to<float>());
  }
  scores::score(weights, scoring);
  scores::rescale(weights, s.renormalize, s.scale);
}

template <class From, class To>
MM_INLINE void copy_words(const From *from, To *to, unsigned count) {
  const mm::Walk vectors{count / mm::COLUMNS, mm::COLUMNS, mm::COLUMNS};
  mm::for_each(reinterpret_cast<const int32 *>(from), reinterpret_cast<int32 *>(to), mm::ONCE, vectors,
               [](const int32 *from, int32 *to) { aie::store_v(to, aie::load_v<mm::COLUMNS>(from)); });
}

}  // namespace

extern "C" {

void stage(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *, const bfloat16 *__restrict x, int32_t) {
  const auto s = mm::read<Settings>(settings);
  mm::to_panels(x, s.depth, {scratch, s.height}, s.height, s.depth);
}

// A tile of w is its bias, its panels, and its selection bias in float32.
void multiply(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *__restrict sums,
              const bfloat16 *__restrict w, int32_t first, int32_t chunk) {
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

// Where cores share the experts, each sends its `share` of the logits and of the selection bias...
void hand_over(const int32_t *__restrict settings, bfloat16 *__restrict scratch, const float *__restrict sums,
               float *__restrict part, int32_t share) {
  const auto s = mm::read<Settings>(settings);
  copy_words(sums, part, s.height * share);
  copy_words(Tables(s, scratch).selection, part + s.height * share, share);
}

// ...and the core that chooses takes those from column `first` to `end`.
void take_over(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *__restrict sums,
               const float *__restrict parts, int32_t share, int32_t first, int32_t end) {
  const auto s = mm::read<Settings>(settings);
  MM_ROLLED for (; first < end; first += share, parts += (s.height + 1) * share) {
    copy_words(parts, sums + s.height * first, s.height * share);
    copy_words(parts + s.height * share, Tables(s, scratch).selection + first, share);
  }
}

// A row of the result is a token's weights and then its columns of w, in whole panels.
void finish(const int32_t *__restrict settings, bfloat16 *__restrict scratch, float *__restrict sums, bfloat16 *__restrict y) {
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
      const Ints weights = scores::load(tables.weights + first * mm::ROWS).floats().cast_to<int32>();
      const Ints places = ranks::load(tables.places + first * mm::ROWS);
      MM_UNROLL for (unsigned token = 0; token < mm::ROWS; token++) {
        aie::store_v(to + token * 2 * half + first, weights.extract<mm::PANEL>(token));
        aie::store_v(to + token * 2 * half + half + first, places.extract<mm::PANEL>(token));
      }
    }
  }
}
}
