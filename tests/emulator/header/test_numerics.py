"""The header computes what the device does, rounding and coarseness included."""

import math
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.emulator.toolchain import Core
from tests.emulator.header.kernels import ARCHITECTURES, build, result

SIZE = 4096
EACH = f"for (int i = 0; i < {SIZE}; i += 16)"
HALF = Fraction(1, 2)
# Each mode's number, and how it rounds an exact value to an integer.
MODES = {
    "floor": (0, math.floor),
    "ceil": (1, math.ceil),
    "symmetric_floor": (2, math.trunc),
    "symmetric_ceil": (3, lambda x: math.ceil(x) if x > 0 else math.floor(x)),
    "negative_inf": (8, lambda x: math.ceil(x - HALF)),
    "positive_inf": (9, lambda x: math.floor(x + HALF)),
    "symmetric_zero": (10, lambda x: math.ceil(x - HALF) if x > 0 else math.floor(x + HALF)),
    "symmetric_inf": (11, lambda x: math.floor(x + HALF) if x > 0 else math.ceil(x - HALF)),
    "conv_even": (12, round),
    "conv_odd": (13, lambda x: round(x + 1) - 1),
}


def mapped(expression):
    return f"{EACH} {{ auto v = aie::load_v<16>(x + i); aie::store_v(y + i, {expression}); }}"


@pytest.fixture(scope="module")
def kernels():
    return build(
        {
            "mode(int mode)": "aie::set_rounding(aie::rounding_mode(mode));",
            "saturate(int n)": "aie::tile::current().set_saturation(aie::saturation_mode(n));",
            "narrow(float *x, bfloat16 *y)": mapped("Floats(v).to_vector<bfloat16>()"),
            "cast(float *x, bfloat16 *y)": f"for (int i = 0; i < {SIZE}; ++i) y[i] = x[i];",
            "scalar_sum(bfloat16 *x, bfloat16 *y)": "y[0] = x[0] + x[1]; y[1] = x[0] > x[1];",
            "constant(bfloat16 *y)": "y[0] = 0.7f;",
            "shift(int32 *x, int by, int16 *y)": mapped("Integers(v).to_vector<int16>(by)"),
            "plus_one(bfloat16 *x, bfloat16 *y)": mapped("aie::add(v, bfloat16(1))"),
            "square(bfloat16 *x, float *y)": mapped("aie::mul_square(v).to_vector<float>()"),
            "power(float *x, bfloat16 *y)": mapped("aie::exp2<bfloat16>(v)"),
            "hyperbolic(float *x, bfloat16 *y)": mapped("aie::tanh<bfloat16>(v)"),
            "fixed(float *x, int32 *y)": mapped("aie::to_fixed<int32>(v, 2)"),
            "unfixed(int32 *x, float *y)": mapped("aie::to_float(v, 2)"),
            "root(float *x, float *y)": "y[0] = aie::invsqrt(x[0]); y[1] = aie::inv(x[0]);",
        },
        preamble="using Floats = aie::accum<accfloat, 16>; using Integers = aie::accum<acc32, 16>;",
    )


def core_in(kernels, mode):
    core = Core()
    kernels["mode"](MODES[mode][0], core=core)
    return core


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["narrow", "cast"])
def test_narrowing_follows_the_mode_that_an_earlier_kernel_set(kernels, name, mode):
    # bfloat16 holds exactly the integers from 128 to 256; quarters give ties and near misses.
    random = np.random.default_rng(0)
    x = random.integers(512, 1024, SIZE) * random.choice([-0.25, 0.25], SIZE)
    y = result(kernels[name], bfloat16, SIZE, x.astype(np.float32), core=core_in(kernels, mode))
    assert y.astype(int).tolist() == [MODES[mode][1](Fraction(value)) for value in x]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shift", [0, 1, 3])
def test_integer_shifts_follow_the_mode(kernels, mode, shift):
    x = np.arange(SIZE, dtype=np.int32) - SIZE // 2
    y = result(kernels["shift"], np.int16, SIZE, x, shift, core=core_in(kernels, mode))
    assert y.tolist() == [MODES[mode][1](Fraction(int(value), 1 << shift)) for value in x]


@pytest.mark.parametrize(
    ("mode", "expected"), [(0, [-25536, 25536]), (1, [32767, -32768]), (3, [32767, -32767])]
)
def test_integers_wrap_unless_the_kernel_saturates(kernels, mode, expected):
    core = Core()
    kernels["saturate"](mode, core=core)
    x = np.resize(np.int32([40000, -40000]), SIZE)
    assert result(kernels["shift"], np.int16, SIZE, x, 0, core=core)[:2].tolist() == expected


def test_a_fresh_core_rounds_sums_down(kernels):
    x = np.resize(np.array([0.007, -(2.0**-10)], bfloat16), SIZE)
    assert result(kernels["plus_one"], bfloat16, SIZE, x)[:2].tolist() == [1.0, 1 - 2.0**-8]
    assert result(kernels["scalar_sum"], bfloat16, 2, np.array([1, 0.007], bfloat16)).tolist() == [
        1,
        1,
    ]


def test_nearest_even_matches_numpy_on_any_bits(kernels):
    x = np.random.default_rng(1).integers(0, 1 << 32, SIZE, np.uint32).view(np.float32)
    x[:4] = np.inf, -np.inf, np.finfo(np.float32).max, 1e-39
    y = result(kernels["narrow"], bfloat16, SIZE, x, core=core_in(kernels, "conv_even"))
    with np.errstate(invalid="ignore"):
        expected = np.where(np.abs(x) < 2.0**-126, 0, x).astype(bfloat16)
    np.testing.assert_array_equal(y.astype(np.float32), expected.astype(np.float32))


def test_constants_round_to_nearest(kernels):
    assert result(kernels["constant"], bfloat16, 1)[0] == bfloat16(0.7)


def test_subnormals_are_flushed_in_the_kernel_only(kernels):
    x = np.resize(np.array([2.0**-64, 2.0**-63], bfloat16), SIZE)
    assert result(kernels["square"], np.float32, SIZE, x)[:2].tolist() == [0, 2.0**-126]
    assert np.float32(2.0**-64) * np.float32(2.0**-64) > 0


def test_exp2_is_up_to_six_percent_high(kernels):
    x = np.linspace(-20, 20, SIZE).astype(bfloat16).astype(np.float32)
    error = result(kernels["power"], bfloat16, SIZE, x).astype(float) / np.exp2(x) - 1
    assert 0.058 < error.max() <= 0.0615
    assert error.min() > -(2.0**-7)
    extremes = np.resize(np.float32([-np.inf, -200, 0, 200, np.nan]), SIZE)
    y = result(kernels["power"], bfloat16, SIZE, extremes)[:5].astype(float)
    np.testing.assert_array_equal(y, [0, 0, 1, np.inf, np.nan])


@pytest.mark.parametrize(("lowest", "measured"), [(-1, 0.061), (-100, 0.491)])
def test_exp2_errs_within_a_point_above_what_hardware_did(kernels, lowest, measured):
    x = np.random.default_rng(4).uniform(lowest, 0, SIZE).astype(np.float32)
    error = result(kernels["power"], bfloat16, SIZE, x).astype(float) / np.exp2(x) - 1
    assert np.abs(error).max() == pytest.approx(measured + 0.005, abs=0.005)


def test_tanh_has_the_errors_measured_on_hardware(kernels):
    x = np.linspace(-4, 4, SIZE).astype(bfloat16).astype(np.float32)
    y = result(kernels["hyperbolic"], bfloat16, SIZE, x).astype(np.float32)
    error = np.abs(y - np.tanh(x))
    np.testing.assert_array_equal(y[abs(x) <= 0.5], x[abs(x) <= 0.5])
    np.testing.assert_array_equal(y[abs(x) >= 3], np.sign(x[abs(x) >= 3]))
    assert error.max() == pytest.approx(0.038, abs=0.001)
    assert error[abs(x) >= 0.8].max() <= 4 * 2.0**-8


def test_fixed_point_rounds_to_even_and_back(kernels):
    x = (np.arange(SIZE, dtype=np.float32) - 2000) / 8
    fixed = result(kernels["fixed"], np.int32, SIZE, x)
    np.testing.assert_array_equal(fixed, np.rint(x * 4))
    np.testing.assert_array_equal(result(kernels["unfixed"], np.float32, SIZE, fixed), fixed / 4)


def test_inverse_roots(kernels):
    assert result(kernels["root"], np.float32, 2, np.float32([4])).tolist() == [0.5, 0.25]
    coarse = build({"root(float *x, float *y)": mapped("aie::invsqrt(v)")}, "aie2")["root"]
    x = np.geomspace(1e-6, 1e6, SIZE, dtype=np.float32)
    error = np.abs(result(coarse, np.float32, SIZE, x) * np.sqrt(x) - 1)
    assert error.max() == pytest.approx(6.5e-4, rel=0.02)


PRODUCT = """
template <int M, int K, int N, class T, class Out> void product(T *a, T *b, int steps, Out *c) {
  aie::mmul<M, K, N, T, T> total;
  for (int i = 0; i < steps; ++i)
    total.mac(aie::load_v<M * K>(a + i * M * K), aie::load_v<K * N>(b + i * K * N));
  aie::store_v(c, total.template to_vector<Out>());
}"""


def product_kernel(m, k, n, element, output):
    head = f"{element}_{m}_{k}_{n}({element} *a, {element} *b, int steps, {output} *c)"
    return head, f"product<{m}, {k}, {n}>(a, b, steps, c);"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_mmul_multiplies_row_major_tiles(architecture):
    cases = [
        (*shape, "bfloat16", "float") for shape in ((4, 8, 4), (4, 8, 8), (8, 8, 8), (8, 1, 8))
    ]
    cases += [(4, 8, 8, "int8", "int32"), (4, 4, 8, "int16", "int32")]
    built = build(dict(product_kernel(*case) for case in cases), architecture, PRODUCT)
    random = np.random.default_rng(2)
    for (m, k, n, element, output), kernel in zip(cases, built.values(), strict=True):
        a, b = random.integers(-100, 100, (5, m, k)), random.integers(-100, 100, (5, k, n))
        c = np.zeros((m, n), "float32" if output == "float" else output)
        counters = kernel(a.astype(element), b.astype(element), 5, c)
        np.testing.assert_array_equal(c, (a @ b).sum(0))
        assert counters.macs == 5 * m * k * n


@pytest.mark.parametrize(("mode", "rounded"), [("floor", np.floor), ("conv_even", np.rint)])
def test_bfp16_shares_an_exponent_along_k(kernels, mode, rounded):
    def quantised(x, axis):
        step = 2.0 ** (np.floor(np.log2(np.abs(x).max(axis, keepdims=True))) - 6)
        return rounded(x / step) * step

    flags = ["-DAIE_API_EMULATE_BFLOAT16_MMUL_WITH_BFP16"]
    (kernel,) = build(
        dict([product_kernel(8, 8, 8, "bfloat16", "float")]), "aie2p", PRODUCT, flags
    ).values()
    a, b = np.random.default_rng(3).normal(size=(2, 128, 8, 8)).astype(bfloat16)
    c = result(kernel, np.float32, (8, 8), a, b, 128, core=core_in(kernels, mode))
    expected = (quantised(a.astype(float), 2) @ quantised(b.astype(float), 1)).sum(0)
    np.testing.assert_allclose(c, expected, atol=1e-4)
