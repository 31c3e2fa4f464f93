import numpy as np
import pytest

from iron_analyze.operators.common.recurrence.samples import selective_scan as sample
from iron_analyze.operators.common.recurrence.testing import assert_continues, assert_matches
from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.selective_scan.op import SelectiveScan
from iron_analyze.operators.selective_scan.reference import reference

# Batch, tokens, channels, state size, and whether there is a gate.
SHAPES = {
    "one element": (1, 1, 1, 1),
    "odd": (3, 17, 97, 5),
    "largest state, no gate": (2, 3, 65, 128, False),
    "Mamba 130M prefill": (1, 33, 1536, 16),
    "Jamba decode": (2, 1, 8192, 16),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name):
    assert_matches(SelectiveScan(), reference, sample(*SHAPES[name]))


def test_without_a_first_state():
    operands = sample(2, 5, 32, 16)
    del operands["state"]
    assert_matches(SelectiveScan(), reference, operands)


def test_decode_continues_a_prefill():
    axes = dict.fromkeys(["x", "dt", "b", "c", "z"], 2)
    assert_continues(SelectiveScan(), sample(2, 22, 160, 16), axes, prompt=19)


@pytest.mark.parametrize("is_idle", [False, True])
def test_the_state_holds_for_2048_steps(is_idle):
    """An idle channel's constant, slow decay adds its rounding up."""
    operands = sample(1, 2048, 32, 16)
    if is_idle:
        operands["x"][:], operands["dt"][:], operands["dt_bias"][:] = 0, 0, -10
    assert_close(SelectiveScan()(**operands)[1], reference(**operands)[1], 0.001)


@pytest.mark.parametrize("dt", [-1e4, 1e4])
def test_extreme_steps(dt):
    operands = sample(1, 2, 32, 16)
    operands["dt"][:] = dt
    operands["state"] *= 1e9
    assert_matches(SelectiveScan(), reference, operands)


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        (sample(1, 1, 1, 129), "at most 128"),
        (sample(1, 1, 0, 4), "channels must be at least 1"),
        (sample(1, 2, 8, 4) | {"z": normal(1, 8, 3)}, "z has tokens 3, not 2"),
        (sample(1, 2, 8, 4) | {"a": np.ones((8, 4))}, "a must be bfloat16 or float32, not float64"),
    ],
)
def test_refusals(operands, message):
    with pytest.raises(ValueError, match=message):
        SelectiveScan()(**operands)
