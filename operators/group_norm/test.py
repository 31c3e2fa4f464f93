import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.group_norm.op import GroupNorm
from iron_analyze.operators.group_norm.reference import reference

CASES = [
    ((1, 1), 1),
    ((3, 6), 2),
    ((1, 3, 31), 3),
    ((2, 4, 32), 2),
    ((3, 5, 65), 1),
    ((2, 70, 3, 3), 70),
    ((1, 9001), 1),
    pytest.param((1, 64, 56, 56), 1, id="PoolFormer 1"),
    pytest.param((1, 512, 7, 7), 1, id="PoolFormer 4"),
    pytest.param((1, 256, 14, 14), 32, id="BiT"),
    pytest.param((1, 7, 31_999), 7, id="wav2vec2, fewer channels"),
    pytest.param((1, 9, 301, 301), 3, id="larger than every L1"),
    pytest.param((1, 1, 2_100_000), 1, id="larger than every L2"),
]


def check(x, **settings):
    affine = normal(x.shape[1], seed=1), normal(x.shape[1], seed=2)
    assert_close(GroupNorm(**settings)(x, *affine), reference(x, *affine, **settings))


@pytest.mark.parametrize(("shape", "groups"), CASES, ids=str)
def test_shapes(shape, groups):
    # Means and spreads change all along, so that a piece with the wrong statistics would show.
    ramp = np.linspace(1, 9, np.prod(shape), dtype=np.float32).reshape(shape)
    check((normal(*shape) * ramp + 3 * ramp).astype(bfloat16), groups=groups)


def test_without_affine_and_with_another_eps():
    x, settings = normal(2, 6, 50, scale=0.1), {"groups": 3, "eps": 0.01}
    assert_close(GroupNorm(**settings)(x), reference(x, **settings))


@pytest.mark.parametrize("mean", [100, 1000])
def test_a_large_mean_does_not_cancel(mean):
    check((normal(1, 4, 9001) + np.float32(mean)).astype(bfloat16), groups=2)


def test_an_outlier_at_the_start():
    x = normal(1, 4, 9001)
    x[0, 0, 0] = 1e4
    check(x, groups=2)


def test_a_constant_gives_zeros():
    assert not GroupNorm(groups=2)(np.full((1, 4, 9001), 77.5, bfloat16)).any()


def test_nan_stays_in_its_group():
    x = normal(1, 6, 7)
    x[0, 2, 0] = np.nan
    check(x, groups=3)


@pytest.mark.parametrize(
    ("groups", "operands", "message"),
    [
        (4, [normal(1, 6, 2)], "4 groups do not divide 6 channels"),
        (0, [normal(1, 6, 2)], "0 groups do not divide"),
        (1, [normal(6)], "x must be \\(batch, channels"),
        (1, [normal(1, 6), normal(5)], "weight must have the shape \\(6,\\)"),
        (1, [normal(1, 6), None, np.ones(6)], "bias must be bfloat16"),
        (1, [np.broadcast_to(normal(1), (1, 1, 2**23 + 1))], "at most 8388608"),
    ],
)
def test_refusals(groups, operands, message):
    with pytest.raises(ValueError, match=message):
        GroupNorm(groups=groups)(*operands)
