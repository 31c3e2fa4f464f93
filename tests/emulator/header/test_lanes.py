"""Calls that move, compare and combine lanes agree with NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.emulator.header.kernels import ARCHITECTURES, build, result

A, B = np.random.default_rng(0).integers(-100, 100, (2, 32)).astype(np.int16)
BOTH = np.concatenate([A, B])
ZIPPED = np.stack([A.reshape(-1, 4), B.reshape(-1, 4)], 1).ravel()
NIBBLES = np.stack([A.view(np.int8) << 4 >> 4, A.view(np.int8) >> 4], 1).ravel()
# Expressions in the vectors a and b, and in `four`, which the compiler does not know.
CASES = {
    "aie::add(a, b)": A + B,
    "aie::sub(int16(3), b)": 3 - B,
    "aie::abs(aie::neg(a))": abs(A),
    "aie::msc(aie::mul(a, b), a, int16(2)).to_vector<int16>()": A * B - 2 * A,
    "aie::add(aie::mul(a, b), a).to_vector<int16>()": A * B + A,
    "aie::accumulate<32>(aie::zeros<acc32, 32>(), a, 1, a, b).to_vector<int16>()": A[1] * A
    + A[2] * B,
    "aie::accumulate<32>(aie::vector<int16, 8>(2, four), 0, a, b).to_vector<int16>()": 2 * A
    + 4 * B,
    "aie::max(a, b)": np.maximum(A, B),
    "aie::clamp(a, int16(-9), int16(9))": A.clip(-9, 9),
    "aie::select(a, b, aie::lt(a, int16(0)) & ~aie::ge(b, a))": np.where((A < 0) & (B < A), B, A),
    "aie::select(a, b, aie::mask<32>::from_uint32(0xFFFF0000))": np.r_[A[:16], B[16:]],
    "aie::bit_xor(a, aie::bit_and(int16(7), aie::bit_not(b)))": A ^ (7 & ~B),
    "aie::upshift(a, four)": A << 4,
    "aie::downshift(a, 2)": A >> 2,
    "aie::shuffle_down_fill(a, b, 3)": BOTH[3:35],
    "aie::shuffle_down_fill(a, b, four)": BOTH[4:36],
    "aie::shuffle_up_fill(a, b, four)": np.r_[B[-4:], A[:-4]],
    "aie::shuffle_up_rotate(a, 5)": np.roll(A, 5),
    "aie::shuffle_down_replicate(a, 2)": np.r_[A[2:], A[-1], A[-1]],
    "aie::concat(aie::interleave_zip(a, b, four))": ZIPPED,
    "aie::interleave_unzip(a, b, 2).second": BOTH.reshape(-1, 2)[1::2].ravel(),
    "aie::filter_even(a)": A[::2],
    "aie::transpose(a, 4, 8)": A.reshape(4, 8).T.ravel(),
    "a.extract<8>(four - 1)": A[24:],
    "a.insert(1, b.extract<8>(2))": np.r_[A[:8], B[16:24], A[16:]],
    "(a[four] = b[1], a)": np.r_[A[:4], B[1], A[5:]],
    "aie::load_unaligned_v<16>(x + 3)": A[3:19],
    "aie::cbegin_vector<16>(x)[2]": B[:16],
    "aie::unpack(aie::pack(a))": A,
    "a.cast_to<int4>().unpack().unpack()": NIBBLES,
    "aie::broadcast<int16, 8>(aie::reduce_add(aie::concat(a, b)))": np.full(8, BOTH.sum()),
    "aie::broadcast<int16, 8>(aie::reduce_min(a))": np.full(8, A.min()),
}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def kernels(request):
    load = "auto a = aie::load_v<32>(x), b = aie::load_v<32>(x + 32);"
    bodies = {
        f"case_{index}(int16 *x, int four, int16 *y)": f"{load} aie::store_v(y, {expression});"
        for index, expression in enumerate(CASES)
    }
    return dict(zip(CASES, build(bodies, request.param).values(), strict=True))


@pytest.mark.parametrize("expression", CASES)
def test_expression(kernels, expression):
    expected = CASES[expression]
    np.testing.assert_array_equal(
        result(kernels[expression], np.int16, len(expected), BOTH, 4), expected
    )


def test_undefined_lanes_are_not_a_number():
    body = """
        auto v = aie::load_v<16>(x);
        aie::vector<bfloat16, 16> unset;
        aie::store_v(y, v.grow<32>());
        aie::store_v(y + 32, aie::shuffle_down(v, 4));
        aie::store_v(y + 48, aie::max(v, unset));"""
    kernel = build({"undefined(bfloat16 *x, bfloat16 *y)": body})["undefined"]
    y = result(kernel, bfloat16, 64, np.ones(16, bfloat16)).astype(float)
    assert np.isnan(y).tolist() == [False] * 16 + [True] * 16 + [False] * 12 + [True] * 20


def test_tables_are_read_from_their_four_copies():
    built = build(
        {
            "fetch(int16 *table, int16 *x, int16 *y)": """
                using Table = aie::lut<4, int16>;
                aie::parallel_lookup<int16, Table> lookup(Table(32, table, table), 1, 16);
                aie::store_v(y, lookup.fetch(aie::load_v<16>(x)));""",
            "lines(float *table, bfloat16 *x, float *y)": """
                using Table = aie::lut<4, float, bfloat16>;
                aie::linear_approx<bfloat16, Table> lines(Table(4, table, table), -1, 2);
                aie::store_v(y, lines.compute(aie::load_v<16>(x)).to_vector<float>());""",
        },
        "aie2",
    )
    keys = A[:16] // 2
    y = result(built["fetch"], np.int16, 16, B.reshape(-1, 8).repeat(2, 0), keys)
    np.testing.assert_array_equal(y, B[(keys // 2 + 16).clip(0, 31)])

    table = np.float32([[1, 10], [2, 20], [3, 30], [4, 40]])
    x = np.arange(-8, 8) / 4
    slope, offset = table[(np.floor(2 * x).astype(int) + 2).clip(0, 3)].T
    y = result(
        built["lines"], np.float32, 16, table.reshape(-1, 4).repeat(2, 0), x.astype(bfloat16)
    )
    np.testing.assert_array_equal(y, slope * x + offset)
