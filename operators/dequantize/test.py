from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.common.quantized.formats import FORMATS
from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.dequantize.linear import QuantizedLinear
from iron_analyze.operators.dequantize.op import Dequantize
from iron_analyze.operators.dequantize.reference import reference
from iron_analyze.operators.dequantize.samples import expected_weights, sample


def assert_exact(actual, expected):
    assert actual.dtype == bfloat16
    rounded = expected.astype(bfloat16)
    np.testing.assert_array_equal(actual.astype(np.float32), rounded.astype(np.float32))


def assert_multiplies(matrix, *rows, bias=None):
    x = normal(*rows, matrix.shape[1])
    expected = x.astype(np.float32) @ expected_weights(matrix).T
    expected += 0 if bias is None else bias.astype(np.float32)
    assert_close(QuantizedLinear()(x, matrix, bias), expected)


@pytest.mark.parametrize("format", FORMATS)
def test_every_code_of_every_format(format):
    matrix = sample(format, (48, 160), (1, 32), scale_type=np.float32)
    assert_exact(Dequantize()(matrix), expected_weights(matrix))


@pytest.mark.parametrize("scale_type", [bfloat16, np.float16, np.float32])
@pytest.mark.parametrize("format", ["int4", "int8"])
def test_zeros_and_offsets(format, scale_type):
    matrix = sample(format, (64, 512), (1, 16), scale_type=scale_type, zeros=True, offsets=True)
    assert_exact(Dequantize()(matrix), expected_weights(matrix))


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 1), {}),
        ((17, 33), {"format": "int8"}),
        ((1100, 300), {"group_size": 128}),
        ((40, 2880), {"format": "mxfp4", "group_size": 32}),
        ((576, 400), {"format": "fp8_e4m3", "block": (128, 128)}),
        ((70, 200), {"block": (48, 48)}),
    ],
    ids=str,
)
def test_shapes_given_as_arrays(shape, settings):
    operator = Dequantize(**settings)
    matrix = sample(operator.format, shape, operator.block)
    arrays = matrix.codes, matrix.scales
    assert_exact(operator(*arrays), reference(*arrays, **settings))


def test_scales_of_any_size():
    matrix = sample("fp8_e4m3", (64, 64))
    scales = np.float32(1.2345678) * np.logspace(-27, 35, 64, dtype=np.float32)[:, None]
    for each in (scales, scales[:1], np.full((64, 1), 3e-7, np.float16)):
        scaled = replace(matrix, scales=each)
        assert_exact(Dequantize()(scaled), expected_weights(scaled))


def test_reordered_inputs():
    order = np.random.default_rng(0).permutation(96)
    matrix = replace(sample("int4", (20, 96), (1, 32)), order=order)
    assert_exact(Dequantize()(matrix), expected_weights(matrix))
    assert_multiplies(matrix, 3)


@pytest.mark.parametrize(
    ("rows", "format", "shape", "block"),
    [
        ((), "int4", (1, 1), None),
        ((1,), "int4", (1536, 1536), (1, 128)),
        ((2, 3), "int8", (33, 70), None),
        ((150,), "mxfp4", (530, 96), (1, 32)),
        ((17,), "mxfp6_e3m2", (100, 416), (1, 32)),
        ((5,), "fp8_e4m3", (300, 272), (128, 128)),
    ],
    ids=str,
)
def test_linear(rows, format, shape, block):
    matrix = sample(format, shape, block, zeros=format == "int4")
    assert_multiplies(matrix, *rows, bias=normal(shape[0]))


def test_linear_multiplies_by_the_same_weights():
    operator, matrix = QuantizedLinear(), sample("int4", (90, 128), (1, 64), offsets=True)
    result = operator(np.eye(128, dtype=bfloat16), operator.pack(matrix))
    assert_exact(result.T, expected_weights(matrix))


@pytest.mark.parametrize(
    ("format", "changes", "message"),
    [
        ("int4", {"format": "nf4"}, "format must be one of"),
        ("int8", {"format": "int4"}, "int4 has no code"),
        ("int8", {"format": "fp8_e5m2"}, "an infinity or a NaN of fp8_e5m2"),
        ("int4", {"block": (1, 24)}, "multiple of 16 inputs"),
        ("int4", {"block": (1, 48)}, "needs group size 16 or 32"),
        ("int4", {"block": (1, 32)}, r"scales must have the shape \(8, 3\)"),
        ("int4", {"scales": np.full((8, 2), np.inf)}, "scales hold an infinity"),
        ("int4", {"zeros": np.full((8, 2), 0.5)}, "whole numbers"),
        ("mxfp4", {"zeros": np.ones((8, 2))}, "mxfp4 has no zeros"),
        ("int4", {"order": np.zeros(96, int)}, "each input once"),
    ],
)
def test_refusals(format, changes, message):
    with pytest.raises(ValueError, match=message):
        Dequantize()(replace(sample(format, (8, 96), (1, 64)), **changes))
