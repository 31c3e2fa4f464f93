// The largest of a window's taps. It never leaves bfloat16, so it is exact.
#include "pooling/kernels.h"

namespace {

struct Largest {
  cb::Vector lanes[pool::CHAINS];

  VM_INLINE explicit Largest(const bfloat16 *) {
    CB_UNROLL for (auto &each : lanes) each = cb::neutral<cb::Max>();
  }
  VM_INLINE void add(unsigned chain, const cb::Vector &v) { lanes[chain] = aie::max(lanes[chain], v); }
  VM_INLINE cb::Vector result(unsigned chain) const { return lanes[chain]; }
};

}  // namespace

extern "C" void combine(bfloat16 *scratch, const bfloat16 *__restrict table, int32_t from,
                        int32_t to, int32_t at, int32_t groups, int32_t taps) {
  pool::combine<Largest>(table + at, scratch + from, scratch + to, groups, taps);
}
