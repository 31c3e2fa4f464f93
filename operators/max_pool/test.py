import numpy as np
import pytest

from iron_analyze.operators.common.pooling.testing import CASES
from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.max_pool.op import MaxPool
from iron_analyze.operators.max_pool.reference import reference


def check(x, **settings):
    actual = MaxPool(**settings)(x).astype(float)
    np.testing.assert_array_equal(actual, reference(x, **settings), strict=True)


@pytest.mark.parametrize(("shape", "settings"), CASES, ids=str)
def test_cases(shape, settings):
    # All negative, so that a zero for padding would show.
    check(-np.abs(normal(*shape)), **settings)


def test_dilation_may_skip_the_whole_input():
    check(normal(1, 3, 9, 2), kernel=2, stride=1, padding=1, dilation=3)


def test_infinities_stay_in_their_windows():
    x = normal(1, 4, 9, 9)
    x[0, 1, 0, -1], x[0, 2] = np.inf, -np.inf
    check(x, kernel=3, stride=2, padding=1)


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({}, normal(1, 1, 4), "give kernel or output_size"),
        ({"kernel": 5}, normal(1, 1, 4), "the kernel spans 5, but the padded input has 4"),
        ({"kernel": 2, "padding": 2}, normal(1, 1, 4), "at most half of the kernel"),
        ({"kernel": (2, 2)}, normal(1, 1, 4, 4, 4), "kernel must be 1 or 3 whole numbers"),
        ({"kernel": 2, "stride": 0}, normal(1, 1, 4), "stride must be"),
        ({"kernel": 1.5}, normal(1, 1, 4), "kernel must be"),
        ({"kernel": 1}, normal(1, 1, 2, 2, 2, 2), "rank at most 3, found 4"),
        ({"kernel": 1}, normal(1, 0, 4), "not empty"),
        ({"kernel": 1}, np.ones((1, 1, 4)), "x must be bfloat16"),
    ],
)
def test_refusals(settings, x, message):
    with pytest.raises(ValueError, match=message):
        MaxPool(**settings)(x)
