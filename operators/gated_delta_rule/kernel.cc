// For each token: S *= exp(g); S += outer(k, beta * (v - k @ S)); y = q @ S / sqrt(key size).
//
// q and k stay as they came, which bfloat16 holds exactly. Their norms scale the sums instead.
#define SCAN_TRANSPOSED false
#include "recurrence/state.h"

namespace {

using namespace scan;

enum Field { Q, K, G, BETA, V };
enum Option { FLAGS, SCALE };
enum Flag { L2_NORM = 1, CHANNEL_DECAY = 2 };

constexpr unsigned MAX_ROWS = 256;
constexpr float EPSILON = 1e-6f;

struct Scratch {
  // For each token. With S as the token finds it, it writes w = gain * v - loss * (k @ S),
  // and its result is past * (q @ S) + own * w.
  float gain[LANES], loss[LANES], past[LANES], own[LANES];
  Decays<LANES> decays;
  // For each row of one token, when each has its own decay.
  Decays<MAX_ROWS> row_decays;
  bfloat16 decayed_q[MAX_ROWS], decayed_k[MAX_ROWS];
};
static_assert(sizeof(Scratch) == 3264, "differs from op.py");

VM_INLINE Parts inverse_norms(const float *squares) {
  return split(vm::detail::inverse_root(split(load(squares) + EPSILON)));
}

VM_INLINE void prepare_tokens(const Settings &s, const bfloat16 *tile, unsigned tokens,
                              Scratch &scratch) {
  const bfloat16 *q = s.shared<bfloat16>(tile, Q), *k = s.shared<bfloat16>(tile, K);
  Parts q_norm = split(Real(1.0f)), k_norm = q_norm;
  Real decay(1.0f);
  take_products({{q, k, scratch.own}, {q, q, scratch.past}, {k, k, scratch.gain}}, tokens, s.rows);
  if (s.options[FLAGS] & L2_NORM) {
    q_norm = inverse_norms(scratch.past), k_norm = inverse_norms(scratch.gain);
  }
  if (!(s.options[FLAGS] & CHANNEL_DECAY)) decay = vm::exp(load(s.shared<float>(tile, G)));
  const Real gain = multiply(split(load(s.shared<float>(tile, BETA))), k_norm);
  const Parts scale = split(multiply(parts(__builtin_bit_cast(float, s.options[SCALE])), q_norm));
  scratch.decays.put(0, decay);
  store(scratch.gain, gain);
  store(scratch.loss, multiply(split(gain), split(multiply(k_norm, split(decay)))));
  store(scratch.past, multiply(scale, split(decay)));
  store(scratch.own, multiply(scale, split(load(scratch.own))));
}

VM_INLINE void prepare_rows(const float *__restrict g, const bfloat16 *__restrict q,
                            const bfloat16 *__restrict k, unsigned rows,
                            Scratch *__restrict scratch) {
  size_t row = 0;
  MM_ROLLED do {
    const Real decay = vm::exp(load(g + row));
    scratch->row_decays.put(row, decay);
    vm::store(scratch->decayed_q + row, multiply(split(decay), vm::load(q + row).lanes));
    vm::store(scratch->decayed_k + row, multiply(split(decay), vm::load(k + row).lanes));
  }
  while ((row += LANES) != rows);
}

// q @ S and k @ S.
struct Recall {
  WeightedSum by_q, by_k;

  VM_INLINE Recall(const bfloat16 *q, const bfloat16 *k) : by_q(q), by_k(k) {}

  VM_INLINE void add(size_t row, unsigned chain, const Real &x) {
    by_q.add(row, chain, x.rounded());
    by_k.add(row, chain, x.rounded());
  }

  VM_INLINE void add_all(const float *block, unsigned rows) {
    for_each_row(rows, [&](size_t row, unsigned chain)
                           SCAN_INLINE { add(row, chain, load(block + row * LANES)); });
  }

  // Stores token t's result, and returns what it writes.
  VM_INLINE Vector answer(const Scratch &scratch, size_t t, const bfloat16 *v, bfloat16 *y) const {
    const Real wanted = multiply(parts(scratch.gain[t]), vm::load(v + t * LANES).lanes);
    const Parts w = split(wanted - multiply(parts(scratch.loss[t]), split(by_k.total())));
    const Real past = multiply(parts(scratch.past[t]), split(by_q.total()));
    vm::store(y + t * LANES, multiply_add(past, parts(scratch.own[t]), w));
    return w.high;
  }
};

}  // namespace

extern "C" void advance(const int32_t *words, const bfloat16 *__restrict tile,
                        float *__restrict state, float *__restrict memory,
                        bfloat16 *__restrict results, int32_t step) {
  vm::begin();
  const Settings s = settings(words);
  Scratch &scratch = *reinterpret_cast<Scratch *>(memory);
  const size_t tokens = s.tokens_at(step), rows = s.rows;
  const bfloat16 *q = s.shared<bfloat16>(tile, Q), *k = s.shared<bfloat16>(tile, K);
  prepare_tokens(s, tile, tokens, scratch);
  s.clear_padding(results, tokens);
  repeat(s.blocks, [&](size_t index) SCAN_INLINE {
    float *block = state + index * rows * LANES;
    const bfloat16 *v = s.own<bfloat16>(tile, index, V);
    bfloat16 *y = s.results(results, index);
    if (s.options[FLAGS] & CHANNEL_DECAY) {
      const auto decayed = [&](size_t row, const Real &x) SCAN_INLINE {
        const Decay decay = scratch.row_decays[row];
        return decay.onto(decay.kept_of(x), x.rounded());
      };
      repeat(tokens, [&](size_t t) SCAN_INLINE {
        const size_t at = t * rows;
        prepare_rows(s.shared<float>(tile, G) + at, q + at, k + at, rows, &scratch);
        Recall recall(scratch.decayed_q, scratch.decayed_k);
        recall.add_all(block, rows);
        update(block, rows, decayed, k + at, recall.answer(scratch, t, v, y), [](auto...) {});
      });
    } else {
      Recall recall(q, k);
      recall.add_all(block, rows);
      // One pass over the state updates it for a token and recalls for the next.
      repeat(tokens, [&](size_t t) SCAN_INLINE {
        const Vector w = recall.answer(scratch, t, v, y);
        const size_t next = (t + (t + 1 < tokens)) * rows;
        recall = Recall(q + next, k + next);
        update(block, rows, scratch.decays, t, k + t * rows, w,
               [&](size_t row, unsigned chain, const Real &, const Real &after)
                   SCAN_INLINE { recall.add(row, chain, after); });
      });
    }
  });
}
