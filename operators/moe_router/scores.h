// Softmax and sigmoid to the precision of float32, on vectors of 4 tokens by 8 experts.
//
// vector_math.h is good to about 2^-12, which suits a result in bfloat16. Scores that are added to
// a selection bias and then compared need all their bits, or another expert is chosen.
#pragma once

#include "tables.h"
#include "vector_math.h"

namespace scores {

using vm::Bf16, vm::Real;

// A vector for each 8 experts, `stride` floats apart.
struct Strip {
  float *data;
  unsigned count, stride;

  template <class Visit>
  VM_INLINE void each(Visit visit) const {
    float *at = data;
    unsigned left = count;
    MM_ROLLED do {
      visit(at);
      at += stride;
    }
    while (--left);
  }
};

VM_INLINE Real load(const float *from) { return Real(aie::load_v<vm::LANES>(from)); }
VM_INLINE void store(float *to, const Real &x) { aie::store_v(to, x.floats()); }

// Combines the 8 lanes of each token, and leaves the result in all of them. Going from far
// to near, every lane sums in the same order, so that equal logits get equal scores.
template <class Lanes, class Combine>
VM_INLINE Lanes across_experts(const Lanes &lanes, Combine combine) {
  Lanes v = aie::transpose(lanes, mm::ROWS, mm::PANEL);
  MM_UNROLL for (unsigned by = vm::LANES / 2; by >= mm::ROWS; by /= 2) v =
      combine(v, aie::shuffle_down_rotate(v, by));
  return aie::transpose(v, mm::PANEL, mm::ROWS);
}

template <class Lanes>
VM_INLINE Lanes largest(const Lanes &lanes) {
  return across_experts(lanes, [](const Lanes &a, const Lanes &b) { return aie::max(a, b); });
}

namespace detail {

// Three bfloat16 that add up to a finite float32.
struct Thirds {
  vm::Vector high, middle, low;

  VM_INLINE explicit Thirds(const Real &x) : high(x.rounded()) {
    const auto rest = vm::detail::split(x - Bf16(high));
    middle = rest.high, low = rest.low;
  }
};

}  // namespace detail

VM_INLINE Real times(const Real &left, const Real &right) {
  const detail::Thirds a(left), b(right);
  const auto small = aie::mac(aie::mac(aie::mul(a.middle, b.middle), a.low, b.high), a.high, b.low);
  return Real(
      aie::mac(aie::mac(aie::mac(small, a.middle, b.high), a.high, b.middle), a.high, b.high));
}

VM_INLINE Real reciprocal(const Real &x) {
  const Real guess = 1.0f / x;
  return guess + guess * (1.0f - times(x, guess));
}

// exp(x) for x <= 0, as 2^n * exp(x - n ln 2).
VM_INLINE Real falling_exp(const Real &x) {
  constexpr vm::Constant LOWEST = -86.0f, LN_2 = 0.69314718f;
  const Real within = vm::maximum(x, Real(LOWEST));
  // From 128 to 256, bfloat16 holds just the whole numbers.
  const Bf16 n((Bf16((within * vm::LOG2_E - 128.0f).rounded()) + 128.0f).rounded());
  Real rest = within;
  MM_UNROLL for (const uint16 part : LN_2.parts) rest =
      rest - n * Bf16(vm::from_bits(vm::bits(part)));
  const Real tail = vm::detail::polynomial<2>(vm::detail::split(rest),
                                              {1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720});
  const Real near_one = times(times(rest, rest), times(tail, rest) + 0.5f) + rest + 1.0f;
  return vm::where(x < Real(LOWEST), Real(0.0f), times(near_one, vm::detail::exp2(n)));
}

// Multiplies by `scale`, having first divided by each token's sum if `normalize` is set.
__attribute__((noinline)) inline void rescale(Strip strip, bool normalize, float scale) {
  Real factor(aie::broadcast<float, vm::LANES>(scale));
  if (normalize) {
    Real sum(0.0f);
    strip.each([&](float *at) { sum = sum + load(at); });
    const auto add = [](const vm::Floats &a, const vm::Floats &b) { return aie::add(a, b); };
    factor = times(factor, reciprocal(Real(across_experts(sum.floats(), add))));
  }
  strip.each([&](float *at) { store(at, times(load(at), factor)); });
}

// Turns logits into scores, in place.
__attribute__((noinline)) inline void score(Strip strip, router::Scoring scoring) {
  if (scoring == router::SIGMOID) {
    strip.each([](float *at) {
      const Real x = load(at), small = falling_exp(-vm::abs(x));
      store(at, times(vm::where(vm::is_negative(x), small, Real(1.0f)), reciprocal(small + 1.0f)));
    });
  } else if (scoring == router::SOFTMAX) {
    Real peak(-vm::INFINITE);
    strip.each([&](float *at) { peak = vm::maximum(peak, load(at)); });
    peak = Real(largest(peak.floats()));
    strip.each([&](float *at) { store(at, falling_exp(load(at) - peak)); });
    rescale(strip, true, 1.0f);
  }
}

}  // namespace scores
