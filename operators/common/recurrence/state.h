// Keeps a recurrence's float32 state on a core, and updates it for one token:
//
//   state[r][lane] = decay * state[r][lane] + write[r] * value[lane]
//   result[lane] = the sum over r of read[r] * state[r][lane]
//
// Lanes do not depend on each other, so the state is cut into blocks of `rows` x 32. A token's
// arithmetic is the same wherever it lies in a launch, so decode repeats prefill bit for bit.
#pragma once

#include "../matmul.h"
#include "../vector_math.h"

#define SCAN_INLINE __attribute__((always_inline))

namespace scan {

using vm::Accum, vm::Bf16, vm::LANES, vm::Real, vm::Vector;
using vm::detail::multiply, vm::detail::multiply_add, vm::detail::Parts, vm::detail::split;

// `count` is positive.
template <class Visit>
VM_INLINE void repeat(size_t count, Visit visit) {
  size_t i = 0;
  MM_ROLLED do visit(i);
  while (++i != count);
}

// The order is that of Tiling.settings in tiling.py.
struct Settings {
  unsigned rows, blocks, tokens, tile_tokens;
  // In a tile, in bytes. A field's offset counts from its group or its block.
  unsigned group, first_block, block_stride, fields[6];
  int32_t options[2];

  // The tokens of a tile that are not padding.
  VM_INLINE unsigned tokens_at(unsigned step) const {
    const unsigned left = tokens - step * tile_tokens;
    return left < tile_tokens ? left : tile_tokens;
  }

  template <class T>
  VM_INLINE const T *shared(const bfloat16 *tile, unsigned field) const {
    return reinterpret_cast<const T *>(tile + (group + fields[field]) / 2);
  }

  template <class T>
  VM_INLINE const T *own(const bfloat16 *tile, size_t block, unsigned field) const {
    const size_t offset = first_block + block * block_stride + fields[field];
    return reinterpret_cast<const T *>(tile + offset / 2);
  }

  VM_INLINE bfloat16 *results(bfloat16 *tile, size_t block) const {
    return tile + block * tile_tokens * LANES;
  }

  // Padding has no results, but the whole tile goes to the host.
  VM_INLINE void clear_padding(bfloat16 *tile, unsigned count) const {
    if (count == tile_tokens) return;
    repeat(blocks * tile_tokens, [&](size_t i) { vm::store(tile + i * LANES, Bf16(0.0f)); });
  }
};

VM_INLINE Settings settings(const int32_t *words) { return mm::read<Settings>(words); }

VM_INLINE Real load(const float *from) { return Real(aie::load_v<LANES>(from)); }
VM_INLINE Real spread(float value) { return Real(aie::broadcast<float, LANES>(value)); }
VM_INLINE Parts parts(float value) { return split(spread(value)); }
VM_INLINE void store(float *to, const Real &x) { aie::store_v(to, x.floats()); }

// ------------------------------------------------------------------------------------ Decay

// The multiplier sees only the state's leading bits. So a slow decay keeps the state and adds
// (decay - 1) times it, and a fast one multiplies: either way, only the smaller term is rounded.
struct Decay {
  vm::Mask kept;
  Parts factor;

  static VM_INLINE Decay of(const Real &decay) {
    const vm::Mask kept = Bf16(decay.rounded()) > Bf16(0.5f);
    return {kept, split(decay - vm::as_number(kept))};
  }

  VM_INLINE Real kept_of(const Real &state) const { return vm::where(kept, state, Real(0.0f)); }

  // `state` is a Vector, or Parts for twice the bits.
  VM_INLINE Real onto(const Real &base, const auto &state) const {
    return multiply_add(base, factor, state);
  }
};

// Decays that were worked out lane by lane, each to be spread over a whole vector.
template <unsigned Count>
struct alignas(64) Decays {
  int16 kept[Count];
  bfloat16 high[Count], low[Count];

  VM_INLINE void put(unsigned first, const Real &decays) {
    const Decay each = Decay::of(decays);
    aie::store_v(kept + first, vm::bits(vm::as_number(each.kept).lanes));
    aie::store_v(high + first, each.factor.high);
    aie::store_v(low + first, each.factor.low);
  }

  VM_INLINE Decay operator[](unsigned i) const {
    return {aie::gt(vm::bits(kept[i]), vm::bits(0)),
            {vm::spread(high[i]).lanes, vm::spread(low[i]).lanes}};
  }
};

// ----------------------------------------------------------------------------------- Update

constexpr unsigned ROWS_AT_ONCE = 4;

template <class Visit>
VM_INLINE void for_each_row(unsigned rows, Visit visit) {
  size_t first = 0;
  MM_ROLLED do { MM_UNROLL for (unsigned i = 0; i < ROWS_AT_ONCE; i++) visit(first + i, i % 2); }
  while ((first += ROWS_AT_ONCE) != rows);
}

// The sum of a block's rows, each times its weight. Two chains hide the multiplier's latency.
class WeightedSum {
 public:
  VM_INLINE explicit WeightedSum(const bfloat16 *weights) : weights_(weights) {}

  VM_INLINE void add(size_t row, unsigned chain, const Vector &x) {
    sums_[chain] = aie::mac(sums_[chain], x, vm::spread(weights_[row]).lanes);
  }

  VM_INLINE void add(size_t row, unsigned chain, const Parts &x) {
    add(row, chain, x.high);
    add(row, chain, x.low);
  }

  VM_INLINE Real total() const { return Real(sums_[0]) + Real(sums_[1]); }

 private:
  const bfloat16 *weights_;
  Accum sums_[2] = {aie::zeros<accfloat, LANES>(), aie::zeros<accfloat, LANES>()};
};

// `decayed(row, numbers)` decays a row, and `seen(row, chain, before, after)` may read it.
template <class Decayed, class Seen>
VM_INLINE void update(float *block, unsigned rows, Decayed decayed, const bfloat16 *write,
                      const Vector &value, Seen seen) {
  for_each_row(rows, [&](size_t row, unsigned chain) SCAN_INLINE {
    const Real before = load(block + row * LANES);
    const Real after(aie::mac(decayed(row, before).lanes, value, vm::spread(write[row]).lanes));
    store(block + row * LANES, after);
    seen(row, chain, before, after);
  });
}

// The same for one decay of the whole block, where a branch can choose for all lanes.
template <class Seen>
VM_INLINE void update(float *block, unsigned rows, const Decays<LANES> &decays, unsigned token,
                      const bfloat16 *write, const Vector &value, Seen seen) {
  const Decay decay = decays[token];
  const auto slowly = [&](size_t, const Real &x) { return decay.onto(x, x.rounded()); };
  const auto quickly = [&](size_t, const Real &x) { return decay.onto(Real(0.0f), x.rounded()); };
  if (decays.kept[token]) {
    update(block, rows, slowly, write, value, seen);
  } else {
    update(block, rows, quickly, write, value, seen);
  }
}

// Two vectors for each token, and where their dot product goes: to the token's lane.
struct DotProduct {
  const bfloat16 *x, *y;
  float *lanes;
};

// `size` is a multiple of 32. Products are taken together, so that their folds overlap.
//
// A token's own share of its result is (read . write) * value. That product may all but cancel,
// which a sum over rounded rows would miss, so kernels read the old state and add this share.
template <unsigned Count>
VM_INLINE void take_products(const DotProduct (&products)[Count], size_t tokens, size_t size) {
  MM_UNROLL for (unsigned i = 0; i < Count; i++) store(products[i].lanes, Real(0.0f));
  repeat(tokens, [&](size_t t) SCAN_INLINE {
    Accum sums[Count];
    MM_UNROLL for (unsigned i = 0; i < Count; i++) sums[i] = aie::zeros<accfloat, LANES>();
    repeat(size / LANES, [&](size_t part) SCAN_INLINE {
      const size_t at = t * size + part * LANES;
      MM_UNROLL for (unsigned i = 0; i < Count; i++) {
        const auto [x, y, _] = products[i];
        sums[i] = aie::mac(sums[i], aie::load_v<LANES>(x + at), aie::load_v<LANES>(y + at));
      }
    });
    MM_UNROLL for (unsigned i = 0; i < Count; i++) {
      products[i].lanes[t] = aie::reduce_add(Real(sums[i]).floats());
    }
  });
}

// ------------------------------------------------------------------- To and from the host

VM_INLINE void copy(const float *__restrict from, float *__restrict to, size_t count) {
  repeat(count / LANES,
         [&](size_t i) SCAN_INLINE { store(to + i * LANES, load(from + i * LANES)); });
}

// Turns `count` squares of 4 x 4 about their diagonals.
VM_INLINE void transpose(const float *__restrict from, size_t from_pitch, size_t from_step,
                         float *__restrict to, size_t to_pitch, size_t to_step, size_t count) {
  repeat(count, [&](size_t square) SCAN_INLINE {
    const auto line = [&](size_t i) {
      return aie::load_v<4>(from + square * from_step + i * from_pitch);
    };
    const auto turned = aie::transpose(aie::concat(line(0), line(1), line(2), line(3)), 4, 4);
    MM_UNROLL for (size_t i = 0; i < 4; i++) {
      aie::store_v(to + square * to_step + i * to_pitch, turned.template extract<4>(i));
    }
  });
}

}  // namespace scan

// A piece holds `share` x `rows` numbers, of which the first belongs at `start`. They are whole
// rows or, if the kernel defines SCAN_TRANSPOSED as true, `share` lanes one after another.

extern "C" void take_piece(const bfloat16 *__restrict piece, float *__restrict state, int32_t start,
                           int32_t share, int32_t rows) {
  using scan::LANES;
  const float *from = reinterpret_cast<const float *>(piece);
  const size_t lanes = share, size = rows;
  if (!SCAN_TRANSPOSED) return scan::copy(from, state + start, lanes * size);
  scan::repeat(lanes / 4, [&](size_t i) SCAN_INLINE {
    scan::transpose(from + 4 * i * size, size, 4, state + start + 4 * i, LANES, 4 * LANES,
                    size / 4);
  });
}

extern "C" void give_piece(const float *__restrict state, bfloat16 *__restrict piece, int32_t start,
                           int32_t share, int32_t rows) {
  using scan::LANES;
  float *to = reinterpret_cast<float *>(piece);
  const size_t lanes = share, size = rows;
  if (!SCAN_TRANSPOSED) return scan::copy(state + start, to, lanes * size);
  scan::repeat(lanes / 4, [&](size_t i) SCAN_INLINE {
    scan::transpose(state + start + 4 * i, LANES, 4 * LANES, to + 4 * i * size, size, 4, size / 4);
  });
}

extern "C" void pass_piece(const bfloat16 *__restrict from, bfloat16 *__restrict to,
                           int32_t count) {
  scan::copy(reinterpret_cast<const float *>(from), reinterpret_cast<float *>(to), count);
}
