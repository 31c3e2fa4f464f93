// Brings a few tokens' logits from the cores that made them to the core that chooses.
#include "tables.h"

using router::copy_words, router::Settings, router::Tables;

extern "C" {

// Where cores share the experts, each sends its `share` of the logits and of the selection bias...
void hand_over(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
               const float *__restrict sums, float *__restrict part, int32_t share) {
  const auto s = mm::read<Settings>(settings);
  copy_words(sums, part, s.height * share);
  copy_words(Tables(s, scratch).selection, part + s.height * share, share);
}

// ...and the core that chooses takes those from column `first` to `end`.
void take_over(const int32_t *__restrict settings, bfloat16 *__restrict scratch,
               float *__restrict sums, const float *__restrict parts, int32_t share, int32_t first,
               int32_t end) {
  const auto s = mm::read<Settings>(settings);
  MM_ROLLED for (; first < end; first += share, parts += (s.height + 1) * share) {
    copy_words(parts, sums + s.height * first, s.height * share);
    copy_words(parts + s.height * share, Tables(s, scratch).selection + first, share);
  }
}
}
