// The sum of a window's taps in float32, each times the reciprocal of the divisor in two parts.
#include "pooling/kernels.h"

namespace {

using pool::CHAINS;

struct Average {
  vm::Accum sums[CHAINS];
  cb::Vector high[CHAINS], low[CHAINS];

  VM_INLINE explicit Average(const bfloat16 *__restrict &table) {
    CB_UNROLL for (unsigned i = 0; i < CHAINS; i++) {
      sums[i] = aie::zeros<accfloat, cb::LANES>();
      high[i] = vm::spread(table[i]).lanes, low[i] = vm::spread(table[CHAINS + i]).lanes;
    }
    table += 2 * CHAINS;
  }
  VM_INLINE void add(unsigned chain, const cb::Vector &v) {
    sums[chain] = aie::mac(aie::mac(sums[chain], v, high[chain]), v, low[chain]);
  }
  VM_INLINE cb::Vector result(unsigned chain) const { return sums[chain].to_vector<bfloat16>(); }
};

}  // namespace

extern "C" void combine(bfloat16 *scratch, const bfloat16 *__restrict table, int32_t from,
                        int32_t to, int32_t at, int32_t groups, int32_t taps) {
  pool::combine<Average>(table + at, scratch + from, scratch + to, groups, taps);
}
