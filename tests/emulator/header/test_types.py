"""The header has the real one's return types, and refuses what it refuses."""

import pytest

from iron_analyze.emulator.toolchain import KernelCompileError
from tests.emulator.header.kernels import ARCHITECTURES, build

OPERANDS = """using namespace aie;
vector<bfloat16, 32> v; vector<float, 32> f; accum<accfloat, 32> a; bfloat16 *p;
vector<int8, 32> b; vector<int16, 32> h; vector<int32, 64> wide;"""
TYPES = {
    "add(v, v)": "vector<bfloat16, 32>",
    "add(a, v)": "accum<accfloat, 32>",
    "mul(v, v)": "accum<accfloat, 32>",
    "mul(h, h)": "accum<acc32, 32>",
    "zeros<accfloat, 32>()": "accum<accfloat, 32>",
    "lt(v, v)": "mask<32>",
    "reduce_add(v)": "bfloat16",
    "filter_even(v)": "vector<bfloat16, 16>",
    "unpack(b)": "vector<int16, 32>",
    "mmul<4, 2, 8, int16>().to_accum()": "accum<acc32, 32>",
    "mmul<4, 4, 8, int16>().to_accum()": "accum<acc64, 32>",
}
REFUSED_ON_BOTH = {
    "mul(mul(v, v), v)": "an accumulator was passed where a vector is needed",
    "reduce_add(a)": "an accumulator was passed where a vector is needed",
    "add(v, a)": "the accumulator must be the first operand",
    "mac(v, v, v)": "must be an accumulator",
    "mul(f, v)": "cannot be multiplied together",
    "max(v, 1.0f)": "different element types",
    "add(f, 2.0)": "2.0 is a double",
    "bit_and(v, v)": "take integer vectors",
    "zeros<bfloat16, 24>()": "a power of two of lanes",
    "vector<bfloat16, 64> narrowed = concat(a, a)": "no viable conversion",
    "accum<accfloat, 32> widened = v": "no viable conversion",
    "exp2(v)": "take a float vector",
    "f = aie::exp(f)": "no member named 'exp'",
    "load_unaligned_v<128>(p)": "at most 1024 bits",
    "interleave_zip(wide, wide, 1)": "at most 1024 bits",
    "mul<acc64>(b, b)": "8-bit products need acc32",
    "mmul<4, 16, 4, bfloat16>()": "this mmul shape",
    "mmul<4, 8, 8, int8, int8, acc64>()": "use accauto",
}
REFUSED = [
    *(("aie2p", *case) for case in REFUSED_ON_BOTH.items()),
    ("aie2", "tanh(f)", "has no exp2 or tanh"),
    ("aie2", "mul(f, f)", "may not link"),
    ("aie2", "invsqrt(1.0f)", "calls sqrtf"),
    ("aie2", "a = v", r"use \.from_vector"),
    ("aie2", "mmul<4, 16, 8, bfloat16>()", "this mmul shape"),
    ("aie2", "to_fixed(concat(f, f))", "at most 32 lanes"),
    ("aie2p", "mul(wide, wide)", "at most 32 lanes"),
    ("aie2p", "mac(zeros<acc64, 32>(), h, h)", "only to acc32"),
]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_return_types(architecture):
    checks = (f"static_assert(__is_same(decltype({call}), {to}));" for call, to in TYPES.items())
    assert build({"typed()": "\n".join(checks)}, architecture, OPERANDS)


@pytest.mark.parametrize(("architecture", "statement", "message"), REFUSED)
def test_refused(architecture, statement, message):
    with pytest.raises(KernelCompileError, match=rf"cc:5: .*{message}"):
        build({"refused()": f"{statement};"}, architecture, OPERANDS)
