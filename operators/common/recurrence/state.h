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

namespace scan {

using vm::Accum, vm::Bf16, vm::LANES, vm::Real, vm::Vector;

// The order is that of Tiling.settings in tiling.py.
struct Settings {
  unsigned rows, blocks, share, tokens, tile_tokens;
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
  VM_INLINE const T *own(const bfloat16 *tile, unsigned block, unsigned field) const {
    const unsigned offset = first_block + block * block_stride + fields[field];
    return reinterpret_cast<const T *>(tile + offset / 2);
  }

  // Where a block's results go. Those of padding are set to zero.
  VM_INLINE bfloat16 *results(bfloat16 *tile, unsigned block, unsigned count) const {
    bfloat16 *first = tile + block * tile_tokens * LANES;
    MM_ROLLED for (unsigned t = count; t < tile_tokens; t++) vm::store(first + t * LANES, Bf16(0.0f));
    return first;
  }
};

VM_INLINE const Settings &settings(const int32_t *words) {
  return *reinterpret_cast<const Settings *>(words);
}

VM_INLINE Real load(const float *from) { return Real(aie::load_v<LANES>(from)); }
VM_INLINE Real spread(float value) { return Real(aie::broadcast<float, LANES>(value)); }
VM_INLINE void store(float *to, const Real &x) { aie::store_v(to, x.floats()); }

// ------------------------------------------------------------------------------------ Decay

// The multiplier sees only the state's leading bits. So a slow decay keeps the state and adds
// (decay - 1) times it, and a fast one multiplies: either way, only the smaller term is rounded.
struct Decay {
  vm::Mask kept;
  vm::detail::Parts factor;

  static VM_INLINE Decay of(const Real &decay) {
    const vm::Mask kept = Bf16(decay.rounded()) > Bf16(0.5f);
    return {kept, vm::detail::split(decay - vm::as_number(kept))};
  }

  VM_INLINE Real onto(const Real &base, const Real &state) const {
    return vm::detail::multiply_add(base, factor, state.rounded());
  }

  VM_INLINE Real operator()(const Real &state) const {
    return onto(vm::where(kept, state, Real(0.0f)), state);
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

// The sum of a block's rows, each times its weight. Two chains hide the multiplier's latency.
class WeightedSum {
 public:
  VM_INLINE explicit WeightedSum(const bfloat16 *weights) : weights_(weights) {}

  VM_INLINE void add(size_t first, unsigned i, const Real &row) {
    sums_[i % 2] = aie::mac(sums_[i % 2], row.rounded(), vm::spread(weights_[first + i]).lanes);
  }

  VM_INLINE Real total() const { return Real(sums_[0]) + Real(sums_[1]); }

 private:
  const bfloat16 *weights_;
  Accum sums_[2] = {aie::zeros<accfloat, LANES>(), aie::zeros<accfloat, LANES>()};
};

template <class Visit>
VM_INLINE void for_each_row(unsigned rows, Visit visit) {
  size_t first = 0;
  MM_ROLLED do {
    MM_UNROLL for (unsigned i = 0; i < ROWS_AT_ONCE; i++) visit(first, i);
  } while ((first += ROWS_AT_ONCE) != rows);
}

// `decayed(row number, row)` decays a row. Each new row is added to all of `sums`.
template <class Decayed, class... Sums>
VM_INLINE void update(float *block, unsigned rows, Decayed decayed, const bfloat16 *write,
                      const Vector &value, Sums &...sums) {
  for_each_row(rows, [&](size_t first, unsigned i) __attribute__((always_inline)) {
    float *at = block + (first + i) * LANES;
    const Accum rest = decayed(first + i, load(at)).lanes;
    const Real row(aie::mac(rest, value, vm::spread(write[first + i]).lanes));
    store(at, row);
    (sums.add(first, i, row), ...);
  });
}

// The same for one decay of the whole block, where a branch can choose for all lanes.
template <class... Sums>
VM_INLINE void update(float *block, unsigned rows, const Decays<LANES> &decays, unsigned token,
                      const bfloat16 *write, const Vector &value, Sums &...sums) {
  const Decay decay = decays[token];
  const auto slowly = [&](size_t, const Real &row) { return decay.onto(row, row); };
  const auto quickly = [&](size_t, const Real &row) { return decay.onto(Real(0.0f), row); };
  if (decays.kept[token]) {
    update(block, rows, slowly, write, value, sums...);
  } else {
    update(block, rows, quickly, write, value, sums...);
  }
}

// ------------------------------------------------------------------- To and from the host

VM_INLINE void copy(const float *__restrict from, float *__restrict to, unsigned count) {
  size_t i = 0;
  MM_ROLLED do store(to + i, load(from + i));
  while ((i += LANES) != count);
}

// to[c][r] = from[r][c]. Both counts are multiples of 4.
VM_INLINE void transpose(const float *from, unsigned from_pitch, float *to, unsigned to_pitch,
                         unsigned rows, unsigned columns) {
  const mm::Walk down{rows / 4, 4 * from_pitch, 4}, across{columns / 4, 4, 4 * to_pitch};
  mm::for_each(from, to, down, across, [&](const float *source, float *target) {
    const auto line = [&](size_t i) { return aie::load_v<4>(source + i * from_pitch); };
    const auto turned = aie::transpose(aie::concat(line(0), line(1), line(2), line(3)), 4, 4);
    MM_UNROLL for (size_t i = 0; i < 4; i++) {
      aie::store_v(target + i * to_pitch, turned.template extract<4>(i));
    }
  });
}

}  // namespace scan

// A piece holds `share` / 32 of a block. With SCAN_TRANSPOSED, the host keeps it as 32 x `rows`.

extern "C" void take_piece(const int32_t *words, const bfloat16 *piece, float *state,
                           int32_t index, int32_t part) {
  const scan::Settings &s = scan::settings(words);
  const float *from = reinterpret_cast<const float *>(piece);
  float *block = state + index * s.rows * vm::LANES;
  if (SCAN_TRANSPOSED) {
    scan::transpose(from, s.rows, block + part * s.share, vm::LANES, s.share, s.rows);
  } else {
    scan::copy(from, block + part * s.share * s.rows, s.share * s.rows);
  }
}

extern "C" void give_piece(const int32_t *words, const float *state, bfloat16 *piece,
                           int32_t index, int32_t part) {
  const scan::Settings &s = scan::settings(words);
  const float *block = state + index * s.rows * vm::LANES;
  float *to = reinterpret_cast<float *>(piece);
  if (SCAN_TRANSPOSED) {
    scan::transpose(block + part * s.share, vm::LANES, to, s.rows, s.rows, s.share);
  } else {
    scan::copy(block + part * s.share * s.rows, to, s.share * s.rows);
  }
}

extern "C" void pass_piece(const int32_t *words, const bfloat16 *from, bfloat16 *to) {
  const scan::Settings &s = scan::settings(words);
  scan::copy(reinterpret_cast<const float *>(from), reinterpret_cast<float *>(to),
             s.share * s.rows);
}
