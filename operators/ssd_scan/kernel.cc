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

struct Scratch {
  float steps[LANES];
  Decays<LANES> decays;
};
static_assert(sizeof(Scratch) == 320, "differs from op.py");

}  // namespace

extern "C" void advance(const int32_t *words, const bfloat16 *__restrict tile,
                        float *__restrict state, float *__restrict memory,
                        bfloat16 *__restrict results, int32_t step) {
  using vm::detail::multiply, vm::detail::multiply_add, vm::detail::split;
  vm::begin();
  const Settings &s = settings(words);
  Scratch &scratch = *reinterpret_cast<Scratch *>(memory);
  const unsigned tokens = s.tokens_at(step), rows = s.rows;
  const bfloat16 *b = s.shared<bfloat16>(tile, B), *c = s.shared<bfloat16>(tile, C);
  const auto limit = [&](Option i) { return spread(__builtin_bit_cast(float, s.options[i])); };
  MM_ROLLED for (unsigned index = 0; index < s.blocks; index++) {
    const Head &head = *s.own<Head>(tile, index, HEAD);
    const Real free = vm::softplus(load(s.own<float>(tile, index, DT)) + spread(head.dt_bias));
    const Real steps = vm::clamp(free, limit(LOWEST_STEP), limit(HIGHEST_STEP));
    store(scratch.steps, steps);
    scratch.decays.put(0, vm::exp(steps * spread(head.a)));
    const auto d = split(spread(head.d));
    const bfloat16 *inputs = s.own<bfloat16>(tile, index, X);
    bfloat16 *y = s.results(results, index, tokens);
    MM_ROLLED for (size_t t = 0; t < tokens; t++) {
      const Vector x = vm::load(inputs + t * LANES).lanes;
      const Vector value = multiply(split(spread(scratch.steps[t])), x).rounded();
      WeightedSum read(c + t * rows);
      update(state + index * rows * LANES, rows, scratch.decays, t, b + t * rows, value, read);
      vm::store(y + t * LANES, multiply_add(read.total(), d, x));
    }
  }
}
