import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.add.op import Add
from iron_analyze.operators.add.reference import reference
from iron_analyze.operators.common.testing import normal

SHAPES = [(), (1,), (31,), (1, 576), (2048,), (2049,), (8193,), (3, 197, 385)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_float32_is_not_rounded(shape):
    x, y = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    np.testing.assert_array_equal(Add()(x, y), reference(x, y), strict=True)


@pytest.mark.parametrize("size", [1, 4097, 200_001])
def test_bfloat16_is_rounded_to_nearest(size):
    x, y = normal(size), normal(size, seed=1)
    total = Add()(x, y)
    assert total.dtype == bfloat16
    np.testing.assert_array_equal(
        total.astype(float), reference(x, y).astype(bfloat16).astype(float)
    )


def test_operands_broadcast_and_widen():
    x, y = normal(5, 1, 7).astype(np.float32) / 3, normal(3, 7)
    np.testing.assert_array_equal(Add()(x, y), reference(x, y), strict=True)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (normal(0), normal(0), "size at least 1, found 0"),
        (normal(3), np.ones(3), "y must be float32 or bfloat16, not float64"),
        (normal(3), normal(4), "cannot be broadcast"),
    ],
)
def test_refusals(x, y, message):
    with pytest.raises(ValueError, match=message):
        Add()(x, y)
