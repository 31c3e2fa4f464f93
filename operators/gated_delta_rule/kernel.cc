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
  // For each token. What is written to the state is gain * v - loss * (k @ S).
  float gain[LANES], loss[LANES], scale[LANES];
  Decays<LANES> decays;
  // For each row of one token, when each has its own decay.
  Decays<MAX_ROWS> row_decays;
  bfloat16 decayed_k[MAX_ROWS];
};
static_assert(sizeof(Scratch) == 2624, "differs from op.py");

// 1 / |x| for each token's x, in the token's lane.
__attribute__((noinline)) void inverse_norms(const bfloat16 *__restrict x, unsigned tokens,
                                             unsigned rows, float *__restrict norms) {
  store(norms, Real(0.0f));
  MM_ROLLED for (unsigned t = 0; t < tokens; t++) {
    Accum squares = aie::zeros<accfloat, LANES>();
    MM_ROLLED for (const bfloat16 *end = x + rows; x != end; x += LANES) {
      squares = aie::mac_square(squares, aie::load_v<LANES>(x));
    }
    norms[t] = aie::reduce_add(squares.to_vector<float>());
  }
  store(norms, Real(vm::detail::inverse_root(vm::detail::split(load(norms) + EPSILON))));
}

VM_INLINE void prepare_tokens(const Settings &s, const bfloat16 *tile, unsigned tokens,
                              Scratch &scratch) {
  Real q_norm(1.0f), k_norm(1.0f), decay(1.0f);
  if (s.options[FLAGS] & L2_NORM) {
    inverse_norms(s.shared<bfloat16>(tile, Q), tokens, s.rows, scratch.scale);
    inverse_norms(s.shared<bfloat16>(tile, K), tokens, s.rows, scratch.gain);
    q_norm = load(scratch.scale), k_norm = load(scratch.gain);
  }
  if (!(s.options[FLAGS] & CHANNEL_DECAY)) decay = vm::exp(load(s.shared<float>(tile, G)));
  const Real gain = load(s.shared<float>(tile, BETA)) * k_norm;
  scratch.decays.put(0, decay);
  store(scratch.gain, gain);
  store(scratch.loss, gain * (k_norm * decay));
  store(scratch.scale, q_norm * spread(__builtin_bit_cast(float, s.options[SCALE])));
}

VM_INLINE void prepare_rows(const float *__restrict g, const bfloat16 *__restrict k, unsigned rows,
                            Scratch *__restrict scratch) {
  MM_ROLLED for (size_t row = 0; row != rows; row += LANES) {
    const Real decay = vm::exp(load(g + row));
    scratch->row_decays.put(row, decay);
    vm::store(scratch->decayed_k + row, decay * vm::load(k + row));
  }
}

VM_INLINE Real recall(const float *block, unsigned rows, const bfloat16 *k) {
  WeightedSum sum(k);
  for_each_row(rows, [&](size_t first, unsigned i) __attribute__((always_inline)) {
    sum.add(first, i, load(block + (first + i) * LANES));
  });
  return sum.total();
}

VM_INLINE Real times(const Real &x, float factor) {
  return vm::detail::multiply(vm::detail::split(spread(factor)), vm::detail::split(x));
}

VM_INLINE Vector correction(const Scratch &scratch, size_t t, const bfloat16 *v,
                            const Real &recalled) {
  const auto gain = vm::detail::split(spread(scratch.gain[t]));
  const Real wanted = vm::detail::multiply(gain, vm::load(v + t * LANES).lanes);
  return (wanted - times(recalled, scratch.loss[t])).rounded();
}

}  // namespace

extern "C" void advance(const int32_t *words, const bfloat16 *__restrict tile,
                        float *__restrict state, float *__restrict memory,
                        bfloat16 *__restrict results, int32_t step) {
  vm::begin();
  const Settings &s = settings(words);
  Scratch &scratch = *reinterpret_cast<Scratch *>(memory);
  const unsigned tokens = s.tokens_at(step), rows = s.rows;
  const bfloat16 *q = s.shared<bfloat16>(tile, Q), *k = s.shared<bfloat16>(tile, K);
  prepare_tokens(s, tile, tokens, scratch);
  MM_ROLLED for (unsigned index = 0; index < s.blocks; index++) {
    float *block = state + index * rows * LANES;
    const bfloat16 *v = s.own<bfloat16>(tile, index, V);
    bfloat16 *y = s.results(results, index, tokens);
    if (s.options[FLAGS] & CHANNEL_DECAY) {
      const auto decayed = [&](size_t row, const Real &x) { return scratch.row_decays[row](x); };
      MM_ROLLED for (size_t t = 0; t < tokens; t++) {
        prepare_rows(s.shared<float>(tile, G) + t * rows, k + t * rows, rows, &scratch);
        const Vector value = correction(scratch, t, v, recall(block, rows, scratch.decayed_k));
        WeightedSum read(q + t * rows);
        update(block, rows, decayed, k + t * rows, value, read);
        vm::store(y + t * LANES, times(read.total(), scratch.scale[t]));
      }
    } else {
      // One pass over the state serves a token's update and the next token's k @ S.
      Real recalled = recall(block, rows, k);
      MM_ROLLED for (size_t t = 0; t < tokens; t++) {
        const Vector value = correction(scratch, t, v, recalled);
        WeightedSum read(q + t * rows), next(k + (t + 1 < tokens ? t + 1 : t) * rows);
        update(block, rows, scratch.decays, t, k + t * rows, value, read, next);
        vm::store(y + t * LANES, times(read.total(), scratch.scale[t]));
        recalled = next.total();
      }
    }
  }
}
