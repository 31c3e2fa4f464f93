// The weighted sum of each token's results.
#include "matmul.h"
#include "vector_math.h"

using vm::LANES, vm::Real;

// A tile is `count` float32 weights, padded to `head` values, and then as many rows of `length`.
extern "C" void weigh(const bfloat16 *__restrict tile, bfloat16 *__restrict result, int32_t count,
                      int32_t head, int32_t length) {
  vm::begin();
  const float *weights = reinterpret_cast<const float *>(tile);
  const bfloat16 *rows = tile + head;
  constexpr unsigned AT_ONCE = 2;
  MM_ROLLED for (unsigned at = 0; at < unsigned(length); at += AT_ONCE * LANES) {
    Real totals[AT_ONCE] = {Real(0.0f), Real(0.0f)};
    MM_ROLLED for (unsigned row = 0; row < unsigned(count); row++) {
      const Real weight(aie::broadcast<float, LANES>(weights[row]));
      MM_UNROLL for (unsigned i = 0; i < AT_ONCE; i++) totals[i] =
          totals[i] + weight * vm::load(rows + row * length + at + i * LANES);
    }
    MM_UNROLL for (unsigned i = 0; i < AT_ONCE; i++) vm::store(result + at + i * LANES, totals[i]);
  }
}
