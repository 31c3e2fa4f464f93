// The router's settings, and what a core keeps in scratch memory.
#pragma once

#include "matmul.h"

namespace router {

using mm::LANES;

enum Scoring : unsigned { NONE, SOFTMAX, SIGMOID };

struct Settings {
  // A tile of x is height x depth. One of w is depth x width, and `columns` take several.
  unsigned height, depth, width, columns;
  unsigned top_k;
  Scoring scoring;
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

template <class From, class To>
MM_INLINE void copy_words(const From *from, To *to, unsigned count) {
  const mm::Walk vectors{count / mm::COLUMNS, mm::COLUMNS, mm::COLUMNS};
  mm::for_each(
      reinterpret_cast<const int32 *>(from), reinterpret_cast<int32 *>(to), mm::ONCE, vectors,
      [](const int32 *from, int32 *to) { aie::store_v(to, aie::load_v<mm::COLUMNS>(from)); });
}

}  // namespace router
