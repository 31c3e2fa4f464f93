// What reductions, pools and group norm share: ways to combine lanes, and tiles of any length.
#pragma once

#include "vector_math.h"

#define CB_UNROLL _Pragma("clang loop unroll(full)")
#define CB_ROLLED _Pragma("clang loop unroll(disable)")

namespace cb {

using vm::LANES;
using vm::Vector;

// Sums stay in float32 until `finished` scales them and rounds once.
struct Sum {
  using Element = float;
  using Lanes = vm::Floats;
  static constexpr uint16 NEUTRAL = 0;

  static VM_INLINE Lanes widened(const Vector &v) { return vm::Real(vm::Bf16(v)).floats(); }
  static VM_INLINE Lanes combined(const Lanes &a, const Lanes &b) { return aie::add(a, b); }
  static VM_INLINE Vector finished(const Lanes &sum, const vm::Real &scale) {
    return (vm::Real(sum) * scale).rounded();
  }
};

// Extremes never leave bfloat16, so they are exact.
template <bool Largest>
struct Extreme {
  using Element = bfloat16;
  using Lanes = Vector;
  static constexpr uint16 NEUTRAL = Largest ? 0xFF80 : 0x7F80;

  static VM_INLINE Lanes widened(const Vector &v) { return v; }
  static VM_INLINE Lanes combined(const Lanes &a, const Lanes &b) {
    return Largest ? aie::max(a, b) : aie::min(a, b);
  }
  static VM_INLINE Vector finished(const Lanes &extreme, const vm::Real &) { return extreme; }
};

using Max = Extreme<true>;
using Min = Extreme<false>;

template <class How>
VM_INLINE Vector neutral() {
  return vm::from_bits(vm::bits(How::NEUTRAL));
}

VM_INLINE vm::Real everywhere(float x) { return vm::Real(aie::broadcast<float, LANES>(x)); }
VM_INLINE vm::Bits lane_numbers() { return aie::load_v<LANES>(vm::detail::LANE_NUMBERS); }

// A run of values as whole vectors and a last one, which is empty only if the run is.
struct Run {
  unsigned whole;
  vm::Mask last;

  VM_INLINE explicit Run(unsigned count)
      : whole(count ? (count - 1) / LANES * LANES : 0),
        last(aie::lt(lane_numbers(), vm::bits(count - whole))) {}

  // Calls use(row, vector) along `Rows` such runs, with `filler` in the lanes past their ends.
  template <unsigned Rows = 1, class Use>
  VM_INLINE void visit(const bfloat16 *x, unsigned pitch, const Vector &filler, Use use) const {
    const auto load = [&](unsigned row, unsigned i) { return aie::load_unaligned_v<LANES>(x + row * pitch + i); };
    CB_ROLLED for (unsigned i = 0; i < whole; i += LANES) {
      CB_UNROLL for (unsigned row = 0; row < Rows; row++) use(row, load(row, i));
    }
    CB_UNROLL for (unsigned row = 0; row < Rows; row++) use(row, aie::select(filler, load(row, whole), last));
  }
};

// Fills a tile of an even `count` from the vectors make(0), make(LANES)... and writes no further.
// Such a tile lies on 32 bytes only, so vectors are stored in halves.
template <class Make>
VM_INLINE void fill(bfloat16 *__restrict tile, unsigned count, Make make) {
  constexpr unsigned HALF = LANES / 2, QUARTER = LANES / 4;
  unsigned i = 0;
  CB_ROLLED for (; i + LANES <= count; i += LANES) {
    const Vector v = make(i);
    aie::store_v(tile + i, v.extract<HALF>(0));
    aie::store_v(tile + i + HALF, v.extract<HALF>(1));
  }
  if (i == count) return;
  Vector rest = make(i);
  CB_ROLLED for (; i + QUARTER <= count; i += QUARTER) {
    aie::store_v(tile + i, rest.extract<QUARTER>(0));
    rest = aie::shuffle_down(rest, QUARTER);
  }
  CB_ROLLED for (; i < count; i++) {
    tile[i] = rest[0];
    rest = aie::shuffle_down(rest, 1);
  }
}

VM_INLINE void copy(const bfloat16 *__restrict aligned, bfloat16 *__restrict tile, unsigned count) {
  fill(tile, count, [&](unsigned i) { return aie::load_v<LANES>(aligned + i); });
}

}  // namespace cb
