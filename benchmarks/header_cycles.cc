// Kernels with the loop shapes and operations of those whose cycles mlir-aie traced on hardware.
// They are only counted, so their constants and tables need not compute anything useful.
#include <aie_api/aie.hpp>

#define PRAGMA(text) _Pragma(#text)
#define EACH(lanes, unroll) \
  PRAGMA(clang loop unroll_count(unroll)) for (int i = 0; i < size; i += lanes)
#define EACH_TILE PRAGMA(clang loop unroll(full)) for (int t = 0; t < 4; ++t)
#define ALIASED(name) extern "C" void name(bfloat16 *x, bfloat16 *w, bfloat16 *y, int size)
#define KERNEL(name) \
  extern "C" void name(bfloat16 *restrict x, bfloat16 *restrict w, bfloat16 *restrict y, int size)

using Row = aie::vector<bfloat16, 16>;
using Sums = aie::accum<accfloat, 16>;

static Row at(const bfloat16 *p) { return aie::load_v<16>(p); }
static Row times(Row a, auto b) { return aie::mul(a, b); }

ALIASED(add_aliased) { EACH(16, 1) aie::store_v(y + i, aie::add(at(x + i), at(w + i))); }
ALIASED(mul_aliased) { EACH(16, 1) aie::store_v(y + i, times(at(x + i), at(w + i))); }
ALIASED(add_unrolled) { EACH(16, 4) aie::store_v(y + i, aie::add(at(x + i), at(w + i))); }
ALIASED(mul_unrolled) { EACH(16, 4) aie::store_v(y + i, times(at(x + i), at(w + i))); }
KERNEL(add_restrict) { EACH(16, 1) aie::store_v(y + i, aie::add(at(x + i), at(w + i))); }
KERNEL(mul_restrict) { EACH(16, 1) aie::store_v(y + i, times(at(x + i), at(w + i))); }
KERNEL(relu) { EACH(32, 1) aie::store_v(y + i, aie::max(aie::load_v<32>(x + i), bfloat16(0))); }
KERNEL(zero) { EACH(32, 1) aie::store_v(y + i, aie::zeros<bfloat16, 32>()); }

KERNEL(axpy) {
  EACH(16, 1) aie::store_v(y + i, Row(aie::mac(Sums(at(w + i)), at(x + i), bfloat16(3))));
}

KERNEL(narrow) {
  EACH(16, 1) aie::store_v(y + i, Row(Sums(aie::load_v<16>(reinterpret_cast<float *>(x) + i))));
}

#if __AIE_ARCH__ == 20
alignas(64) float table[2][256] = {{1}, {1}};

static Row hyperbolic(Row v) {
  using Lines = aie::lut<4, float, bfloat16>;
  return aie::linear_approx<bfloat16, Lines>(Lines(32, table[0], table[1]), -2, 16).compute(v);
}

static Row exponential(Row v) {
  using Values = aie::lut<4, bfloat16>;
  using Lookup = aie::parallel_lookup<uint16, Values, aie::lut_oor_policy::truncate>;
  const Values values(256, table[0], table[1]);
  const auto fixed = aie::vector<int32, 16>(bfloat16_to_int(v, 8));
  const auto keys = aie::filter_even(fixed.cast_to<uint16>());
  return times(Lookup(values, 8).fetch(keys), Lookup(values, 0).fetch(keys));
}

KERNEL(table_tanh) { EACH(16, 1) aie::store_v(y + i, hyperbolic(at(x + i))); }
KERNEL(table_exp) { EACH(16, 1) aie::store_v(y + i, exponential(at(x + i))); }
#else
static Row hyperbolic(Sums v) { return aie::tanh(v.to_vector<float>()); }
#endif

static Row logistic(Row v) {
  return times(aie::add(hyperbolic(aie::mul(v, bfloat16(0.5f))), bfloat16(1)), bfloat16(0.5f));
}

KERNEL(sigmoid) { EACH(16, 1) aie::store_v(y + i, logistic(at(x + i))); }
KERNEL(silu) { EACH(16, 1) aie::store_v(y + i, times(at(x + i), logistic(at(x + i)))); }

KERNEL(swiglu) {
  EACH(16, 1) {
    const Row up = times(at(x + i), at(w + i)), gate = times(at(x + i), at(w + size + i));
    aie::store_v(y + i, times(up, times(gate, logistic(gate))));
  }
}

KERNEL(gelu) {
  EACH(16, 1) {
    const Row v = at(x + i), cubic = times(times(v, times(v, v)), bfloat16(0.045f));
    const Row curve = hyperbolic(aie::mul(aie::add(v, cubic), bfloat16(0.8f)));
    aie::store_v(y + i, times(v, times(aie::add(curve, bfloat16(1)), bfloat16(0.5f))));
  }
}

#if __AIE_ARCH__ == 21
KERNEL(softmax) {
  const auto scaled = [&](int i) { return aie::mul(aie::load_v<32>(x + i), bfloat16(1.44f)); };
  auto peaks = aie::zeros<bfloat16, 32>();
  EACH(32, 1) peaks = aie::max(peaks, scaled(i).to_vector<bfloat16>());
  const bfloat16 peak = aie::reduce_max(peaks);
  auto sums = aie::zeros<accfloat, 32>();
  EACH(32, 1) {
    const auto powers = aie::exp2(aie::sub(scaled(i), peak).to_vector<float>());
    sums = aie::add(sums, powers);
    aie::store_v(y + i, powers);
  }
  const bfloat16 scale = aie::inv(aie::reduce_add(sums.to_vector<float>()));
  EACH(32, 1) aie::store_v(y + i, aie::mul(aie::load_v<32>(y + i), scale).to_vector<bfloat16>());
}

static float mean_of(Sums sums, int size) {
  return aie::reduce_add(sums.to_vector<float>()) / size;
}

KERNEL(rms_norm) {
  Sums squares = aie::zeros<accfloat, 16>();
  EACH(16, 1) squares = aie::add(squares, aie::mul_square(at(x + i)));
  const bfloat16 scale = aie::invsqrt(mean_of(squares, size) + 1e-5f);
  EACH(16, 1) aie::store_v(y + i, times(times(at(x + i), scale), bfloat16(2)));
}

KERNEL(layer_norm) {
  Sums sums = aie::zeros<accfloat, 16>(), squares = sums;
  EACH(16, 1) {
    sums = aie::add(sums, at(x + i));
    squares = aie::add(squares, aie::mul_square(at(x + i)));
  }
  const float mean = mean_of(sums, size);
  const bfloat16 scale = aie::invsqrt(mean_of(squares, size) - mean * mean + 1e-5f);
  EACH(16, 1) {
    const Row normal = times(aie::sub(at(x + i), bfloat16(mean)), scale);
    aie::store_v(y + i, aie::add(times(normal, bfloat16(2)), bfloat16(1)));
  }
}

KERNEL(rope) {
  using Half = aie::vector<bfloat16, 8>;
  EACH(16, 1) {
    const Half a = aie::filter_even(at(x + i)), b = aie::filter_odd(at(x + i));
    const Half cos = aie::filter_even(at(w + i)), sin = aie::filter_odd(at(w + i));
    const Half first = aie::sub(Half(aie::mul(a, cos)), Half(aie::mul(b, sin)));
    const Half second = aie::add(Half(aie::mul(a, sin)), Half(aie::mul(b, cos)));
    aie::store_v(y + i, aie::concat(aie::interleave_zip(first, second, 1)));
  }
}

// 32 rows of `size` values, each summed on its own.
KERNEL(gemv) {
  for (int row = 0; row < 32; ++row, w += size) {
    auto sums = aie::zeros<accfloat, 64>();
    EACH(64, 1) sums = aie::mac(sums, aie::load_v<64>(w + i), aie::load_v<64>(x + i));
    y[row] = aie::reduce_add(sums.to_vector<float>());
  }
}

// 64 x 32 x 64 in tiles, four accumulators at a time.
template <int M, class T, class Total>
static void matmul(const T *restrict a, const T *restrict b, Total *restrict c) {
  constexpr int tile = M * 8;
  for (int block = 0; block < 64 * 64 / (4 * tile); ++block, c += 4 * tile) {
    aie::mmul<M, 8, 8, T, T> totals[4];
    EACH_TILE totals[t] = aie::load_v<tile>(c + t * tile);
    PRAGMA(clang loop unroll(disable))
    for (int k = 0; k < 4; ++k) EACH_TILE
    totals[t].mac(aie::load_v<tile>(a + ((block / 4 * 2 + t / 2) * 4 + k) * tile),
                  aie::load_v<64>(b + (k * 8 + block % 4 * 2 + t % 2) * 64));
    EACH_TILE aie::store_v(c + t * tile, totals[t].template to_vector<Total>());
  }
}

KERNEL(matmul_bf16) { matmul<4>(x, w, reinterpret_cast<float *>(y)); }

KERNEL(matmul_int8) {
  matmul<8>(reinterpret_cast<int8 *>(x), reinterpret_cast<int8 *>(w), reinterpret_cast<int32 *>(y));
}
#endif
