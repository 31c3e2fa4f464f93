import math

import pytest

from iron_analyze.operators.common.recurrence.samples import ssd_scan as sample
from iron_analyze.operators.common.recurrence.testing import assert_continues, assert_matches
from iron_analyze.operators.common.testing import assert_close
from iron_analyze.operators.ssd_scan.op import SsdScan
from iron_analyze.operators.ssd_scan.reference import reference

# Batch, tokens, heads, groups, head size and state size.
SHAPES = {
    "one element": (1, 1, 1, 1, 1, 1),
    "odd": (3, 17, 6, 2, 33, 5),
    "Falcon-H1 prefill": (1, 9, 48, 1, 64, 256),
    "Mamba-2 decode": (1, 1, 128, 8, 64, 128),
    "half a block": (2, 3, 6, 2, 80, 128),
    "Zamba2 decode": (1, 1, 8, 1, 640, 64),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name):
    assert_matches(SsdScan(), reference, sample(*SHAPES[name]))


@pytest.mark.parametrize(
    ("given", "limit"), [("0.05 to inf", (0.05, math.inf)), ((0.02, 0.04), (0.02, 0.04))]
)
def test_a_clamped_step_and_no_first_state(given, limit):
    operands = sample(1, 20, 4, 2, 32, 16)
    del operands["state"]
    assert_matches(SsdScan(step_limit=given), reference, operands, step_limit=limit)


def test_decode_continues_a_prefill():
    axes = dict.fromkeys(["x", "dt", "b", "c"], 1)
    assert_continues(SsdScan(), sample(2, 36, 6, 2, 48, 32), axes, prompt=33)


@pytest.mark.parametrize("is_idle", [False, True])
def test_the_state_holds_for_2048_steps(is_idle):
    """An idle head's constant, slow decay adds its rounding up."""
    operands = sample(1, 2048, 4, 1, 32, 32)
    if is_idle:
        operands["x"][:], operands["dt"][:], operands["dt_bias"][:] = 0, 0, -10
    assert_close(SsdScan()(**operands)[1], reference(**operands)[1])


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((1, 1, 1, 1, 8, 257), "at most 256"),
        ((0, 1, 1, 1, 8, 8), "batch must be at least 1"),
        ((1, 1, 3, 2, 8, 8), "2 groups must divide the 3 heads"),
    ],
)
def test_refusals(sizes, message):
    with pytest.raises(ValueError, match=message):
        SsdScan()(**sample(*sizes))


@pytest.mark.parametrize("limit", ["small", (2, 1), (0, math.nan), 3, (1, 2, 3)], ids=str)
def test_a_bad_step_limit_is_refused(limit):
    with pytest.raises(ValueError, match="step_limit must be a lowest and a highest step"):
        SsdScan(step_limit=limit)
