import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.avg_pool.op import AvgPool
from iron_analyze.operators.avg_pool.reference import reference
from iron_analyze.operators.common.pooling.testing import CASES
from iron_analyze.operators.common.testing import assert_close, normal


def check(x, **settings):
    assert_close(AvgPool(**settings)(x), reference(x, **settings))


@pytest.mark.parametrize(("shape", "settings"), CASES, ids=str)
def test_cases(shape, settings):
    check(normal(*shape), **settings)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("more", [{}, {"count_include_pad": False}, {"divisor": -7}], ids=str)
def test_divisors(ceil_mode, more):
    check(normal(1, 3, 10, 7), kernel=3, stride=2, padding=1, ceil_mode=ceil_mode, **more)


@pytest.mark.parametrize("value", [0.3, 3e38, -np.inf])
def test_a_constant_stays_as_it_is(value):
    x = np.full((1, 2, 9, 9), value, bfloat16)
    pool = AvgPool(kernel=(7, 3), stride=1, padding=(3, 1), count_include_pad=False)
    np.testing.assert_array_equal(pool(x).astype(float), x.astype(float))


def test_what_is_not_finite_stays_in_its_windows():
    x = normal(1, 4, 9, 9)
    x[0, 1, 0, -1], x[0, 2, -1, 0] = np.inf, np.nan
    check(x, kernel=2, stride=1, padding=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"divisor": 0}, "must not be zero"), ({"dilation": 2}, "dilation at most 1")],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        AvgPool(kernel=2, **settings)(normal(1, 1, 4))
