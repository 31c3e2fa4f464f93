// For each token: d = softplus(dt + bias); S = exp(d * A) * S + outer(B, d * x);
// y = (C @ S + D * x) * silu(z). Lanes are channels. The blocks of A precede those of S.
#define SCAN_TRANSPOSED true
#include "recurrence/state.h"

namespace {

using namespace scan;

enum Field { B, C, X, DT, CHANNELS, Z };
enum Option { GATED };

// In the scratch, for each token of a tile.
struct Token {
  // The step times log2(e), and the step times x, each in its two parts.
  bfloat16 rate[2][LANES], value[2][LANES];
  float ungated[LANES];
};
static_assert(sizeof(Token) == 384, "differs from op.py");

VM_INLINE void put(bfloat16 (&to)[2][LANES], const Real &x) {
  const auto [high, low] = split(x);
  aie::store_v(to[0], high);
  aie::store_v(to[1], low);
}

VM_INLINE Parts get(const bfloat16 (&from)[2][LANES]) {
  return {vm::load(from[0]).lanes, vm::load(from[1]).lanes};
}

VM_INLINE void prepare(const bfloat16 *__restrict x, const bfloat16 *__restrict dt,
                       const Real &bias, size_t count, Token *__restrict tokens) {
  repeat(count, [&](size_t t) SCAN_INLINE {
    const Parts step = split(vm::softplus(vm::load(dt + t * LANES) + bias));
    put(tokens[t].rate, multiply(step, split(Real(vm::LOG2_E))));
    put(tokens[t].value, multiply(step, vm::load(x + t * LANES).lanes));
  });
}

// Returns C @ S. Beside the exponentials, it costs little to keep both parts of every factor.
VM_INLINE Real advance_block(const float *a, float *block, unsigned rows, const Token &token,
                             const bfloat16 *b, const bfloat16 *c) {
  const Parts rate = get(token.rate), value = get(token.value);
  WeightedSum read(c);
  for_each_row(rows, [&](size_t row, unsigned chain) SCAN_INLINE {
    const Decay decay = Decay::of(vm::detail::exp2(multiply(rate, split(load(a + row * LANES)))));
    const Real before = load(block + row * LANES);
    const Real written = multiply(value, vm::spread(b[row]).lanes);
    const Real after = decay.onto(decay.kept_of(before) + written, split(before));
    store(block + row * LANES, after);
    read.add(row, chain, split(after));
  });
  return read.total();
}

VM_INLINE void gate(const Token *__restrict tokens, const bfloat16 *__restrict z, size_t count,
                    bfloat16 *__restrict y) {
  repeat(count, [&](size_t t) SCAN_INLINE {
    vm::store(y + t * LANES, load(tokens[t].ungated) * vm::silu(vm::load(z + t * LANES)));
  });
}

}  // namespace

extern "C" void advance(const int32_t *words, const bfloat16 *__restrict tile,
                        float *__restrict state, float *__restrict memory,
                        bfloat16 *__restrict results, int32_t step) {
  vm::begin();
  const Settings s = settings(words);
  Token *tokens = reinterpret_cast<Token *>(memory);
  const size_t count = s.tokens_at(step), rows = s.rows;
  const bfloat16 *b = s.shared<bfloat16>(tile, B), *c = s.shared<bfloat16>(tile, C);
  s.clear_padding(results, count);
  repeat(s.blocks, [&](size_t index) SCAN_INLINE {
    float *a = state + index * rows * LANES, *block = a + s.blocks * rows * LANES;
    const bfloat16 *x = s.own<bfloat16>(tile, index, X);
    const float *d_and_bias = s.own<float>(tile, index, CHANNELS);
    bfloat16 *y = s.results(results, index);
    prepare(x, s.own<bfloat16>(tile, index, DT), load(d_and_bias + LANES), count, tokens);
    repeat(count, [&](size_t t) SCAN_INLINE {
      const Real read = advance_block(a, block, rows, tokens[t], b + t * rows, c + t * rows);
      const Real ungated =
          multiply_add(read, split(load(d_and_bias)), vm::load(x + t * LANES).lanes);
      store(tokens[t].ungated, ungated);
      vm::store(y + t * LANES, ungated);
    });
    if (s.options[GATED]) gate(tokens, s.own<bfloat16>(tile, index, Z), count, y);
  });
}
