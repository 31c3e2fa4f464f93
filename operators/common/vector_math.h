// Arithmetic, elementary functions and row statistics on 32 lanes, for AIE2 and AIE2P.
//
// A core multiplies only bfloat16, and its own exp2 and tanh are 6% to 8% off. So values stay in
// the float32 accumulator, and are cut into two bfloat16 parts to be multiplied. Products are
// within 2^-15 of the exact result and functions within about 2^-12; `store` rounds once.
// Subnormal numbers count as zero. Call `vm::begin()` first in every kernel.
#pragma once

#include <aie_api/aie.hpp>
#include <limits>
#include <type_traits>

#define VM_INLINE inline __attribute__((always_inline))

namespace vm {

constexpr unsigned LANES = 32;
constexpr float INFINITE = std::numeric_limits<float>::infinity();
constexpr float NOT_A_NUMBER = std::numeric_limits<float>::quiet_NaN();
constexpr float LOG2_E = 1.44269504f;

using Vector = aie::vector<bfloat16, LANES>;
using Floats = aie::vector<float, LANES>;
using Bits = aie::vector<int16, LANES>;
using Accum = aie::accum<accfloat, LANES>;
using Mask = aie::mask<LANES>;

// A core starts by rounding down, and keeps whatever mode the last kernel left.
VM_INLINE void begin() { aie::set_rounding(aie::rounding_mode::conv_even); }

// `count` rounded up to whole vectors.
constexpr unsigned padded(unsigned count) { return (count + LANES - 1) / LANES * LANES; }

// ---------------------------------------------------------------------------------- Numbers

// A float literal, and three bfloat16 of its sign that add up to it exactly.
struct Constant {
  float value;
  uint16 parts[3] = {};

  consteval Constant(float number) : value(number) {
    for (uint16 &part : parts) {
      const uint32 leading = __builtin_bit_cast(uint32, number) & 0xFFFF0000;
      part = leading >> 16;
      if ((part & 0x7F80) == 0x7F80) break;
      number -= __builtin_bit_cast(float, leading);
    }
  }
};

VM_INLINE Bits bits(uint16 pattern) { return aie::broadcast<int16, LANES>(int16(pattern)); }
VM_INLINE Bits bits(const Vector &v) { return v.cast_to<int16>(); }
VM_INLINE Vector from_bits(const Bits &b) { return b.cast_to<bfloat16>(); }

// Lanes that bfloat16 holds exactly: inputs, and what is selected from them.
struct Bf16 {
  Vector lanes;

  VM_INLINE explicit Bf16(const Vector &v) : lanes(v) {}
  VM_INLINE explicit Bf16(Constant c) : lanes(from_bits(bits(c.parts[0]))) {}
};

// Lanes of float32.
struct Real {
  Accum lanes;

  VM_INLINE explicit Real(const Accum &a) : lanes(a) {}
  VM_INLINE explicit Real(const Floats &v) : lanes(v) {}
  VM_INLINE explicit Real(Constant c) : lanes(aie::broadcast<float, LANES>(c.value)) {}
  VM_INLINE Real(const Bf16 &x) : lanes(x.lanes) {}

  VM_INLINE Floats floats() const { return lanes.to_vector<float>(); }
  VM_INLINE Vector rounded() const { return lanes.to_vector<bfloat16>(); }
};

template <class T>
concept Number = std::is_same_v<T, Bf16> || std::is_same_v<T, Real>;

VM_INLINE Bf16 load(const bfloat16 *from) { return Bf16(aie::load_v<LANES>(from)); }
VM_INLINE Bf16 spread(bfloat16 value) { return Bf16(aie::broadcast<bfloat16, LANES>(value)); }
VM_INLINE void store(bfloat16 *to, const Bf16 &x) { aie::store_v(to, x.lanes); }
VM_INLINE void store(bfloat16 *to, const Real &x) { aie::store_v(to, x.rounded()); }

// ------------------------------------------------------------------------------- Arithmetic

namespace detail {

VM_INLINE Vector splat(Constant c) { return Bf16(c).lanes; }
VM_INLINE Vector narrow(const Accum &a) { return a.to_vector<bfloat16>(); }

// The 16 leading bits of a finite number, ready for the multiplier.
struct Parts {
  Vector high, low;
};

VM_INLINE Parts split(const Real &x) {
  const Vector high = x.rounded();
  return {high, narrow(aie::msc(x.lanes, high, splat(1.0f)))};
}

// total + a * b, for finite numbers. A low part is ready later than a high one, and b later than
// a, so the terms are added in that order.
VM_INLINE Real multiply_add(const Real &total, const Parts &a, const Vector &b) {
  return Real(aie::mac(aie::mac(total.lanes, a.high, b), a.low, b));
}

VM_INLINE Real multiply_add(const Real &total, const Parts &a, const Parts &b) {
  return Real(aie::mac(multiply_add(total, a, b.high).lanes, a.high, b.low));
}

VM_INLINE Real multiply(const Parts &a, const Vector &b) {
  return Real(aie::mac(aie::mul(a.high, b), a.low, b));
}

VM_INLINE Real multiply(const Parts &a, const Parts &b) {
  return Real(aie::mac(multiply(a, b.high).lanes, a.high, b.low));
}

// Exact, as `power` is a power of two.
VM_INLINE Parts scaled(const Parts &x, const Vector &power) {
  return {narrow(aie::mul(x.high, power)), narrow(aie::mul(x.low, power))};
}

// Beside an infinite product, the low parts' share is NaN or an infinity of either sign.
// Capping its bits makes it finite, so that the sum is the infinity that IEEE gives.
VM_INLINE Real corrected(const Accum &product, const Accum &share) {
  const auto capped = aie::min(bits(narrow(share)), bits(0x7F7F)).cast_to<uint16>();
  const auto finite = aie::min(capped, aie::broadcast<uint16, LANES>(0xFF7F));
  return Real(aie::mac(product, finite.cast_to<bfloat16>(), splat(1.0f)));
}

}  // namespace detail

VM_INLINE Real operator+(const Real &a, const Real &b) { return Real(aie::add(a.lanes, b.lanes)); }
VM_INLINE Real operator-(const Real &a, const Real &b) { return Real(aie::sub(a.lanes, b.lanes)); }
VM_INLINE Real operator+(const Real &a, Constant b) { return a + Real(b); }
VM_INLINE Real operator-(const Real &a, Constant b) { return a - Real(b); }
VM_INLINE Real operator-(Constant a, const Real &b) { return Real(a) - b; }

VM_INLINE Bf16 operator-(const Bf16 &x) {
  return Bf16(from_bits(aie::bit_xor(bits(0x8000), bits(x.lanes))));
}

VM_INLINE Real operator-(const Real &x) { return 0.0f - x; }

VM_INLINE Real operator*(const Bf16 &a, const Bf16 &b) { return Real(aie::mul(a.lanes, b.lanes)); }

VM_INLINE Real operator*(const Real &a, const Bf16 &b) {
  const auto [high, low] = detail::split(a);
  return detail::corrected(aie::mul(high, b.lanes), aie::mul(low, b.lanes));
}

VM_INLINE Real operator*(const Bf16 &a, const Real &b) { return b * a; }

VM_INLINE Real operator*(const Real &a, const Real &b) {
  const detail::Parts p = detail::split(a), q = detail::split(b);
  const Accum share = aie::mac(aie::mul(p.low, q.high), p.high, q.low);
  return detail::corrected(aie::mul(p.high, q.high), share);
}

VM_INLINE Real operator*(const Bf16 &a, Constant b) {
  Accum product = aie::mul(a.lanes, from_bits(bits(b.parts[0])));
  if (b.parts[1]) product = aie::mac(product, a.lanes, from_bits(bits(b.parts[1])));
  if (b.parts[2]) product = aie::mac(product, a.lanes, from_bits(bits(b.parts[2])));
  return Real(product);
}

VM_INLINE Real operator*(const Real &a, Constant b) {
  return b.parts[1] ? a * Real(b) : a * Bf16(b);
}

// ----------------------------------------------------------------- Comparing and selecting

#define VM_COMPARISON(symbol, test)                                                          \
  VM_INLINE Mask operator symbol(const Bf16 &a, const Bf16 &b) {                             \
    return aie::test(a.lanes, b.lanes);                                                      \
  }                                                                                          \
  template <Number A, Number B>                                                              \
  VM_INLINE Mask operator symbol(const A &a, const B &b) {                                   \
    return aie::test(Real(a).floats(), Real(b).floats());                                    \
  }
VM_COMPARISON(<, lt)
VM_COMPARISON(<=, le)
VM_COMPARISON(>, gt)
VM_COMPARISON(>=, ge)
VM_COMPARISON(==, eq)
VM_COMPARISON(!=, neq)
#undef VM_COMPARISON

VM_INLINE Bf16 where(const Mask &condition, const Bf16 &if_true, const Bf16 &if_false) {
  return Bf16(aie::select(if_false.lanes, if_true.lanes, condition));
}

VM_INLINE Real where(const Mask &condition, const Real &if_true, const Real &if_false) {
  return Real(aie::select(if_false.floats(), if_true.floats(), condition));
}

VM_INLINE Bf16 as_number(const Mask &mask) { return where(mask, Bf16(1.0f), Bf16(0.0f)); }

// Rounding keeps the sign, and bfloat16 is far cheaper to compare.
VM_INLINE Mask is_negative(const Real &x) { return Bf16(x.rounded()) < Bf16(0.0f); }

VM_INLINE Bf16 maximum(const Bf16 &a, const Bf16 &b) { return Bf16(aie::max(a.lanes, b.lanes)); }
VM_INLINE Bf16 minimum(const Bf16 &a, const Bf16 &b) { return Bf16(aie::min(a.lanes, b.lanes)); }

VM_INLINE Real maximum(const Real &a, const Real &b) {
  return Real(aie::max(a.floats(), b.floats()));
}

VM_INLINE Real minimum(const Real &a, const Real &b) {
  return Real(aie::min(a.floats(), b.floats()));
}

template <Number X, Number Low, Number High>
VM_INLINE auto clamp(const X &x, const Low &low, const High &high) {
  return minimum(maximum(x, low), high);
}

VM_INLINE Bf16 relu(const Bf16 &x) { return maximum(x, Bf16(0.0f)); }
VM_INLINE Real relu(const Real &x) { return where(is_negative(x), Real(0.0f), x); }

VM_INLINE Bf16 abs(const Bf16 &x) {
  return Bf16(from_bits(aie::bit_and(bits(0x7FFF), bits(x.lanes))));
}

VM_INLINE Real abs(const Real &x) {
  const auto magnitude = aie::broadcast<int32, LANES>(0x7FFFFFFF);
  return Real(aie::bit_and(magnitude, x.floats().cast_to<int32>()).cast_to<float>());
}

VM_INLINE Bf16 sign(const Real &x) {
  return where(is_negative(x), Bf16(-1.0f), as_number(Bf16(x.rounded()) > Bf16(0.0f)));
}

// Adding 2^23 drops the fraction. The result is right whichever way the adder rounds.
VM_INLINE Real floor(const Real &x) {
  const Bf16 shift = where(is_negative(x), Bf16(-0x1p23f), Bf16(0x1p23f));
  const Real near = (x + shift) - shift;
  return where(abs(x) < Bf16(0x1p23f), near - as_number(near > x), x);
}

// Halves go to the even neighbour.
VM_INLINE Real round(const Real &x) {
  const Real below = floor(x), fraction = x - below, half = below * 0.5f;
  const Bf16 at_tie = as_number(floor(half) != half);
  return below + where(fraction == Bf16(0.5f), at_tie, as_number(fraction > Bf16(0.5f)));
}

// ------------------------------------------------------------------------ Division and roots

namespace detail {

// 1 / d is y * (1 + correction), for d from 1/2 to 4: a guess from the bits, a Newton step, and
// a step of third order. Powers of two come out exact.
struct Inverse {
  Vector y, correction;

  VM_INLINE explicit Inverse(const Parts &d) {
    const Accum one = Real(1.0f).lanes;
    const Vector guess = from_bits(aie::sub(bits(0x7EF5), bits(d.high)));
    y = narrow(aie::mac(Accum(guess), guess, narrow(aie::msc(one, d.high, guess))));
    const Accum error = aie::msc(aie::msc(one, d.high, y), d.low, y);
    correction = narrow(aie::mac(error, narrow(error), narrow(error)));
  }

  VM_INLINE Real value() const { return Real(aie::mac(Accum(y), y, correction)); }

  VM_INLINE Real times(const Parts &n) const {
    const Real product = multiply(n, y);
    return Real(aie::mac(product.lanes, product.rounded(), correction));
  }
};

// `result` where x is positive and finite, the given values at the two ends, and NaN elsewhere.
VM_INLINE Real on_positive_numbers(const Real &result, const Bf16 &x, const Bf16 &at_zero,
                                   Constant at_infinity) {
  const auto above_subnormals = aie::sub(bits(x.lanes), bits(0x0080)).cast_to<uint16>();
  const Mask ordinary = aie::lt(above_subnormals, aie::broadcast<uint16, LANES>(0x7F00));
  const Bf16 other = where(x == Bf16(INFINITE), Bf16(at_infinity), Bf16(NOT_A_NUMBER));
  return where(ordinary, result, where(x == Bf16(0.0f), at_zero, other));
}

// 1 / sqrt(x), for x positive and finite, in the steps of `Inverse`.
VM_INLINE Real inverse_root(const Parts &x) {
  const Accum one = Real(1.0f).lanes;
  const Vector guess = from_bits(aie::sub(bits(0x5F37), aie::downshift(bits(x.high), 1)));
  const Vector miss = narrow(aie::msc(one, narrow(aie::mul(x.high, guess)), guess));
  const Vector y = narrow(aie::mac(Accum(guess), narrow(aie::mul(guess, splat(0.5f))), miss));
  const Parts root = split(multiply(x, y));
  const Parts e = split(Real(aie::msc(aie::msc(one, root.high, y), root.low, y)));
  const Vector squared = narrow(aie::mul(e.high, e.high));
  const Real step = multiply_add(Real(aie::mul(squared, splat(0.375f))), e, splat(0.5f));
  return multiply_add(Bf16(y), split(step), y);
}

}  // namespace detail

// Scales both by the power of two that brings b near 1, so that 1 / b need not be in range.
template <Number A>
VM_INLINE Real operator/(const A &a, const Real &b) {
  const detail::Parts parts = detail::split(b);
  const Bits pattern = bits(parts.high);
  const Bits exponent = aie::sub(bits(0x7E80), aie::bit_and(bits(0x7F80), pattern));
  const Bf16 scale(from_bits(
      aie::bit_or(aie::max(exponent, bits(0x0080)), aie::bit_and(bits(0x8000), pattern))));
  const Real inverse = detail::Inverse(detail::scaled(parts, scale.lanes)).value();
  const Bf16 magnitude = abs(Bf16(parts.high));
  return (a * scale) * detail::on_positive_numbers(inverse, magnitude, Bf16(INFINITE), 0.0f);
}

VM_INLINE Real operator/(Constant a, const Real &b) {
  return a.parts[1] ? Real(a) / b : Bf16(a) / b;
}

VM_INLINE Real rsqrt(const Real &x) {
  const detail::Parts parts = detail::split(x);
  const Bf16 at_zero(from_bits(aie::bit_or(bits(0x7F80), bits(parts.high))));  // keeps the sign
  return detail::on_positive_numbers(detail::inverse_root(parts), Bf16(parts.high), at_zero, 0.0f);
}

VM_INLINE Real sqrt(const Real &x) {
  const detail::Parts parts = detail::split(x);
  const Real root = detail::multiply(parts, detail::split(detail::inverse_root(parts)));
  return detail::on_positive_numbers(root, Bf16(parts.high), Bf16(0.0f), INFINITE);
}

// -------------------------------------------------------------- Exponentials and logarithms

namespace detail {

// c[0] + x * (c[1] + x * ...). Only the first `Precise` products need both parts of their factors.
template <unsigned Precise, unsigned First = 0, unsigned Count>
VM_INLINE Real polynomial(const Parts &x, const Constant (&c)[Count]) {
  if constexpr (First + 1 == Count) {
    return Real(c[First]);
  } else if constexpr (First < Precise) {
    return multiply_add(Real(c[First]), x, split(polynomial<Precise, First + 1>(x, c)));
  } else {
    const Vector rest = polynomial<Precise, First + 1>(x, c).rounded();
    return Real(aie::mac(Real(c[First]).lanes, x.high, rest));
  }
}

// The parts of x, held to about `limit` either side of zero. x may be infinite.
VM_INLINE Parts split_within(const Real &x, Constant limit) {
  const Bf16 bound(limit), low_bound((bound * 0x1p-8f).rounded());
  const Bf16 high = clamp(Bf16(x.rounded()), -bound, bound);
  const Bf16 low(narrow(aie::msc(x.lanes, high.lanes, splat(1.0f))));
  return {high.lanes, clamp(low, -low_bound, low_bound).lanes};
}

// 2^t, as 2^n times a polynomial of t - n.
VM_INLINE Real exp2(const Real &t) {
  // From 128 to 256, bfloat16 holds just the whole numbers.
  const Bf16 shift = where(is_negative(t), Bf16(-128.0f), Bf16(128.0f));
  const Bf16 whole(narrow(aie::mac(Accum((-shift).lanes), (t + shift).rounded(), splat(1.0f))));
  const Vector n = clamp(whole, Bf16(-127.0f), Bf16(127.0f)).lanes;
  // The low half of the float 2^23 + 128 * (n + 127) spells the bfloat16 2^n, and 0 for n = -127.
  const Real spelled(aie::mac(Real(0x1p23f + 128 * 127).lanes, n, splat(128.0f)));
  const Vector power = from_bits(aie::filter_even(spelled.floats().cast_to<int16>()));
  const Parts f = split_within(Real(aie::msc(t.lanes, n, splat(1.0f))), 1.5f);
  const Real slope = polynomial<1>(f, {0.69312419f, 0.24024099f, 0.055906426f, 0.0095828532f});
  return multiply_add(Bf16(power), scaled(f, power), split(slope));
}

// e / (1 + e) for e = 2^t and t <= 0, with its relative accuracy kept however small it is.
VM_INLINE Real logistic_tail(const Real &t) {
  const Real e = exp2(t);
  return Inverse(split(e + 1.0f)).times(split(e));
}

// erfc(x) for x >= 0, times 2^`Exponent`, as 2^polynomial. It is zero from 10 on.
template <int Exponent = 0>
VM_INLINE Real erfc(const Real &x) {
  return exp2(polynomial<4>(split_within(x, 10.0f),
                            {float(Exponent), -1.6279247f, -0.91795703f, -0.15063109f, 0.032272687f,
                             -0.0044971966f, 0.00033266835f, -7.9903647e-06f}));
}

// An odd function that tends to 1 - `tail`. Near zero that difference would cancel, so there
// it is x * (slope + x^2 * (cubic + x^2 * quintic)).
VM_INLINE Real saturating(const Real &x, const Real &tail, Constant slope, Constant cubic,
                          Constant quintic) {
  const Parts parts = split(x);
  const Vector square = narrow(aie::mul(parts.high, parts.high));
  const Real factor = polynomial<0>({square, square}, {slope, cubic, quintic});
  const Real near_zero = multiply(parts, split(factor));
  const Real further = where(is_negative(x), tail - 1.0f, 1.0f - tail);
  return where(abs(Bf16(parts.high)) < Bf16(0.125f), near_zero, further);
}

}  // namespace detail

template <Number X>
VM_INLINE Real exp(const X &x) {
  return detail::exp2(x * LOG2_E);
}

// x is 2^e * m, with m from sqrt(1/2) to sqrt(2).
VM_INLINE Real log(const Real &x) {
  const auto pattern = x.floats().cast_to<int32>();
  const auto exponent = aie::bit_and(aie::broadcast<int32, LANES>(int32(0xFF800000)),
                                     aie::sub(pattern, aie::broadcast<int32, LANES>(0x3F3504F3)));
  const Real m(aie::sub(pattern, exponent).cast_to<float>());
  // The high half of `exponent` is 128 * e. Made positive, it becomes the low half of 2^23.
  const Bits offset = aie::add(aie::filter_odd(exponent.cast_to<int16>()), bits(0x3F80));
  const auto [first, second] = aie::interleave_zip(offset, bits(0x4B00), 1);
  const Real spelled(aie::concat(first, second).cast_to<float>());
  const Bf16 e_times_128((spelled - (0x1p23f + 0x3F80)).rounded());
  const Real log_m = detail::polynomial<4>(
      detail::split(m - 1.0f),
      {0.0f, 1.0000046f, -0.49990207f, 0.33257891f, -0.25403415f, 0.22057827f, -0.14294042f});
  const Real result = e_times_128 * (0.69314718f / 128) + log_m;
  return detail::on_positive_numbers(result, Bf16(x.rounded()), Bf16(-INFINITE), INFINITE);
}

// As in C, a negative x has a power only if y is whole.
template <Number Y>
VM_INLINE Real pow(const Real &x, const Y &y) {
  const Real magnitude = where(y == Bf16(0.0f), Real(1.0f), exp(log(abs(x)) * y));
  const Real half = y * 0.5f;
  const Real alternating = where(floor(half) == half, magnitude, -magnitude);
  return where(is_negative(x), where(floor(y) == y, alternating, Real(NOT_A_NUMBER)), magnitude);
}

// ------------------------------------------------------------------------------ Activations

template <Number X>
VM_INLINE Real sigmoid(const X &x) {
  const Real tail = detail::logistic_tail(abs(x) * -LOG2_E);
  return where(is_negative(x), tail, 1.0f - tail);
}

template <Number X>
VM_INLINE Real tanh(const X &x) {
  const Real tail = detail::logistic_tail(abs(x) * (-2 * LOG2_E));
  return detail::saturating(x, tail + tail, 1.0f, -1.0f / 3, 2.0f / 15);
}

VM_INLINE Real erf(const Real &x) {
  constexpr float slope = 1.12837917f;
  return detail::saturating(x, detail::erfc(abs(x)), slope, -slope / 3, slope / 10);
}

// relu(x) + log(1 + e), where e = exp(-|x|).
template <Number X>
VM_INLINE Real softplus(const X &x) {
  const detail::Parts e = detail::split(detail::exp2(abs(x) * -LOG2_E));
  return relu(x) + detail::polynomial<5>(e, {0.0f, 0.9999916f, -0.49936135f, 0.32520661f,
                                             -0.21004851f, 0.10122209f, -0.023869074f});
}

template <Number X>
VM_INLINE Real silu(const X &x) {
  return x * sigmoid(x);
}

template <Number X>
VM_INLINE Real gelu(const X &x) {
  const Real tail = detail::erfc<-1>(abs(x) * 0.70710678f);
  return x * where(is_negative(x), tail, 1.0f - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel.
template <Number X>
VM_INLINE Real gelu_tanh(const X &x) {
  constexpr float slope = 2 * 0.79788456f;
  return x * sigmoid(x * (slope * 0.044715f) * (x * x) + x * slope);
}

// ------------------------------------------------------------------------------------- Rows

namespace detail {

alignas(64) inline constexpr int16 LANE_NUMBERS[LANES] = {
    0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
    16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};

}  // namespace detail

enum class Statistic { sum, max, min };

// Gathers a statistic of a row of `Width` numbers lane by lane, and folds the lanes once.
// The row arrives as `Padded` numbers, of which those past `Width` are left out.
template <Statistic Kind, unsigned Width, unsigned Padded>
class RowStatistic {
 public:
  VM_INLINE RowStatistic() : lanes_(IDENTITY), left_(count_down(Width)) {}

  // Goes on at element `start` from what `save` left, for rows that take several calls.
  VM_INLINE explicit RowStatistic(const float *saved, unsigned start = Width)
      : lanes_(start ? Real(aie::load_v<LANES>(saved)) : Real(IDENTITY)),
        left_(count_down(Width - start)) {}

  VM_INLINE void save(float *to) const { aie::store_v(to, lanes_.floats()); }

  VM_INLINE void add(Real x) {
    if constexpr (Width != Padded) {
      x = where(aie::gt(left_, bits(0)), x, Real(IDENTITY));
      left_ = aie::sub(left_, bits(LANES));
    }
    if constexpr (Kind == Statistic::sum) lanes_ = lanes_ + x;
    if constexpr (Kind == Statistic::max) lanes_ = maximum(lanes_, x);
    if constexpr (Kind == Statistic::min) lanes_ = minimum(lanes_, x);
  }

  // The statistic, in every lane.
  VM_INLINE Real result() const {
    const Floats v = lanes_.floats();
    if constexpr (Kind == Statistic::sum) return everywhere(aie::reduce_add(v));
    if constexpr (Kind == Statistic::max) return everywhere(aie::reduce_max(v));
    if constexpr (Kind == Statistic::min) return everywhere(aie::reduce_min(v));
  }

  // To all 24 bits, by dividing the remainder again: a mean is subtracted from numbers near it.
  VM_INLINE Real mean() const {
    const Real sum = result(), estimate = sum * (1.0f / Width);
    const auto [high, low] = detail::split(estimate);
    const Real remainder = sum - Bf16(high) * float(Width) - Bf16(low) * float(Width);
    const Real refined = Bf16(high) + (Bf16(low) + Bf16(remainder.rounded()) * (1.0f / Width));
    return where(abs(Bf16(high)) < Bf16(INFINITE), refined, estimate);
  }

 private:
  static constexpr float IDENTITY = Kind == Statistic::sum   ? 0.0f
                                    : Kind == Statistic::max ? -INFINITE
                                                             : INFINITE;

  static VM_INLINE Real everywhere(float x) { return Real(aie::broadcast<float, LANES>(x)); }

  // Positive in the lanes that lie within `count`. One call sees under 2^15 numbers.
  static VM_INLINE Bits count_down(unsigned count) {
    const Bits lane = aie::load_v<LANES>(detail::LANE_NUMBERS);
    return aie::sub(bits(count < 0x7FFF ? count : 0x7FFF), lane);
  }

  Real lanes_;
  Bits left_;
};

template <unsigned Width, unsigned Padded>
using RowSum = RowStatistic<Statistic::sum, Width, Padded>;
template <unsigned Width, unsigned Padded>
using RowMax = RowStatistic<Statistic::max, Width, Padded>;
template <unsigned Width, unsigned Padded>
using RowMin = RowStatistic<Statistic::min, Width, Padded>;

}  // namespace vm
