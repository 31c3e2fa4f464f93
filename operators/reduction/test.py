import numpy as np
import pytest
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.reduction.op import Reduction
from iron_analyze.operators.reduction.reference import reference

FUNCTIONS = ["sum", "mean", "max", "min", "l2_norm"]
SHAPES = [
    (1, 1, 1),
    (5, 31, 1),
    (9, 32, 1),
    (3, 33, 1),
    (2048, 49, 1),
    (7, 12_545, 1),
    (1, 300_001, 1),
    (3, 5, 7),
    (70, 3, 33),
    (1, 197, 768),
    (2, 50, 1027),
    (1, 9001, 6),
    (20, 700, 34),
    (41, 119, 53),
    (3, 35, 1027),
]


def check(x, columns=None, **settings):
    actual, expected = Reduction(columns=columns, **settings)(x), reference(x, **settings)
    if settings["function"] in ("max", "min"):
        np.testing.assert_array_equal(actual.astype(float), expected, strict=True)
    else:
        assert_close(actual, expected)


@pytest.mark.parametrize("functions", [["sum", "mean", "l2_norm"], ["max", "min"]], ids="/".join)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes(shape, functions):
    # Those of a kind share their loops, so they take turns.
    function = functions[SHAPES.index(shape) % len(functions)]
    # All of one sign, so that a zero from past the end would show.
    check(np.abs(normal(*shape)) * bfloat16(-1 if function == "max" else 1), function=function)


@pytest.mark.parametrize("axis", [0, -1, (1, 2), (0, 2), (0, 1, 2, 3), ()], ids=str)
def test_any_axes(axis):
    check(normal(3, 4, 5, 6), function="mean", axis=axis)


@pytest.mark.parametrize("columns", range(1, 9))
def test_4096_values_by_64(columns):
    if columns > iron.get_current_device().cols:
        with pytest.raises(ValueError, match="columns must be from 1 to 4"):
            Reduction(columns=columns)(normal(64, 64))
    else:
        for function in FUNCTIONS[:4]:
            check(normal(64, 64), columns, function=function)


def test_sums_are_float32():
    x = np.full((2, 100_000), 1 / 128, bfloat16)
    x[:, 0], x[:, -1] = 4096, -4096
    np.testing.assert_array_equal(Reduction()(x).astype(float), [780, 780])


@pytest.mark.parametrize("shape", [(8, 33, 1), (3, 6001, 1), (4, 9, 5)], ids=str)
def test_an_infinity_stays_in_its_result(shape):
    x = normal(*shape)
    x[1, 0, 0], x[2, -1, -1] = np.inf, -np.inf
    for function in FUNCTIONS:
        check(x, function=function)


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"function": "var"}, normal(2, 3), "needs function sum or mean or max or min or l2_norm"),
        ({}, normal(2, 0), "reduced length at least 1, found 0"),
        ({"axis": 2}, normal(2, 3), "axis 2 is out of bounds"),
        ({}, np.ones((2, 3)), "x must be bfloat16, not float64"),
    ],
)
def test_refusals(settings, x, message):
    with pytest.raises(ValueError, match=message):
        Reduction(**settings)(x)
