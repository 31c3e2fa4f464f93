// For each token: d = softplus(dt + bias); S = exp(d * A) * S + outer(B, d * x);
// y = (C @ S + D * x) * silu(z). Lanes are channels, and each block follows its own A.
#define SCAN_TRANSPOSED true
#include "recurrence/state.h"

namespace {

using namespace scan;
using vm::detail::multiply, vm::detail::multiply_add, vm::detail::Parts, vm::detail::split;

enum Field { B, C, X, DT, CHANNELS, Z };
enum Option { GATED };

// In the scratch, for each token of a tile.
struct alignas(64) Token {
  // The step times log2(e), in two parts.
  bfloat16 high[LANES], low[LANES];
  bfloat16 value[LANES];
  float ungated[LANES];
};
static_assert(sizeof(Token) == 320, "differs from op.py");

VM_INLINE void prepare(const bfloat16 *__restrict x, const bfloat16 *__restrict dt,
                       const Real &bias, unsigned count, Token *__restrict tokens) {
  MM_ROLLED for (size_t t = 0; t < count; t++) {
    const Parts step = split(vm::softplus(vm::load(dt + t * LANES) + bias));
    const Parts scaled = split(multiply(step, split(Real(vm::LOG2_E))));
    aie::store_v(tokens[t].high, scaled.high);
    aie::store_v(tokens[t].low, scaled.low);
    vm::store(tokens[t].value, multiply(step, vm::load(x + t * LANES).lanes));
  }
}

VM_INLINE void gate(const Token *__restrict tokens, const bfloat16 *__restrict z, unsigned count,
                    bfloat16 *__restrict y) {
  MM_ROLLED for (size_t t = 0; t < count; t++) {
    vm::store(y + t * LANES, load(tokens[t].ungated) * vm::silu(vm::load(z + t * LANES)));
  }
}

}  // namespace

extern "C" void advance(const int32_t *words, const bfloat16 *__restrict tile,
                        float *__restrict state, float *__restrict memory,
                        bfloat16 *__restrict results, int32_t step) {
  vm::begin();
  const Settings &s = settings(words);
  Token *tokens = reinterpret_cast<Token *>(memory);
  const unsigned count = s.tokens_at(step), rows = s.rows;
  const bfloat16 *b = s.shared<bfloat16>(tile, B), *c = s.shared<bfloat16>(tile, C);
  MM_ROLLED for (unsigned index = 0; index < s.blocks; index++) {
    float *a = state + 2 * index * rows * LANES, *block = a + rows * LANES;
    const bfloat16 *x = s.own<bfloat16>(tile, index, X);
    const float *d_and_bias = s.own<float>(tile, index, CHANNELS);
    bfloat16 *y = s.results(results, index, count);
    prepare(x, s.own<bfloat16>(tile, index, DT), load(d_and_bias + LANES), count, tokens);
    const Parts d = split(load(d_and_bias));
    MM_ROLLED for (size_t t = 0; t < count; t++) {
      const Parts rate{vm::load(tokens[t].high).lanes, vm::load(tokens[t].low).lanes};
      const auto decayed = [&](size_t row, const Real &old) __attribute__((always_inline)) {
        return Decay::of(vm::detail::exp2(multiply(rate, split(load(a + row * LANES)))))(old);
      };
      WeightedSum read(c + t * rows);
      update(block, rows, decayed, b + t * rows, vm::load(tokens[t].value).lanes, read);
      const Real ungated = multiply_add(read.total(), d, vm::load(x + t * LANES).lanes);
      store(tokens[t].ungated, ungated);
      vm::store(y + t * LANES, ungated);
    }
    if (s.options[GATED]) gate(tokens, s.own<bfloat16>(tile, index, Z), count, y);
  }
}
