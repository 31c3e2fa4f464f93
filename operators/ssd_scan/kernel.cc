// For each token: d = softplus(dt + bias); S = exp(d * A) * S + outer(B, d * x); y = C @ S + D * x.
// A block's lanes belong to one head.
#define SCAN_TRANSPOSED true
#include "recurrence/state.h"

namespace {

using namespace scan;

enum Field { B, C, X, DT, HEAD };
enum Option { LOWEST_STEP, HIGHEST_STEP };

struct Head {
  float a, d, dt_bias;
};

// For each token. With S as the token finds it, its result is past * (C @ S) + own * x.
struct Scratch {
  float c_dot_b[LANES], steps[LANES], past[LANES], own[LANES];
  Decays<LANES> decays;
};
static_assert(sizeof(Scratch) == 704, "differs from op.py");

VM_INLINE void prepare_tokens(const Settings &s, const float *dt, const Head &head,
                              Scratch &scratch) {
  const auto limit = [&](Option i) { return spread(__builtin_bit_cast(float, s.options[i])); };
  const Real free = vm::softplus(load(dt) + spread(head.dt_bias));
  const Real steps = vm::clamp(free, limit(LOWEST_STEP), limit(HIGHEST_STEP));
  const Real decay = vm::exp(steps * spread(head.a));
  scratch.decays.put(0, decay);
  store(scratch.steps, steps);
  store(scratch.past, decay);
  store(scratch.own, multiply_add(spread(head.d), split(steps), split(load(scratch.c_dot_b))));
}

}  // namespace

extern "C" void advance(const int32_t *words, const bfloat16 *__restrict tile,
                        float *__restrict state, float *__restrict memory,
                        bfloat16 *__restrict results, int32_t step) {
  vm::begin();
  const Settings s = settings(words);
  Scratch &scratch = *reinterpret_cast<Scratch *>(memory);
  const size_t tokens = s.tokens_at(step), rows = s.rows, pitch = vm::padded(rows);
  const bfloat16 *b = s.shared<bfloat16>(tile, B), *c = s.shared<bfloat16>(tile, C);
  take_products({{c, b, scratch.c_dot_b}}, tokens, pitch);
  s.clear_padding(results, tokens);
  repeat(s.blocks, [&](size_t index) SCAN_INLINE {
    prepare_tokens(s, s.own<float>(tile, index, DT), *s.own<Head>(tile, index, HEAD), scratch);
    const bfloat16 *inputs = s.own<bfloat16>(tile, index, X);
    bfloat16 *y = s.results(results, index);
    repeat(tokens, [&](size_t t) SCAN_INLINE {
      const Vector x = vm::load(inputs + t * LANES).lanes;
      const Vector value = multiply(parts(scratch.steps[t]), x).rounded();
      // One large step can dominate the state, so that the sum cancels: it takes both parts.
      WeightedSum read(c + t * pitch);
      update(state + index * rows * LANES, rows, scratch.decays, t, b + t * pitch, value,
             [&](size_t row, unsigned chain, const Real &before, const Real &)
                 SCAN_INLINE { read.add(row, chain, split(before)); });
      const Real own = multiply(parts(scratch.own[t]), x);
      vm::store(y + t * LANES, multiply_add(own, parts(scratch.past[t]), split(read.total())));
    });
  });
}
