import numpy as np
import pytest

from iron_analyze.operators.common.recurrence.samples import delta_rule as sample
from iron_analyze.operators.common.recurrence.testing import assert_continues, assert_matches
from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.gated_delta_rule.op import GatedDeltaRule
from iron_analyze.operators.gated_delta_rule.reference import reference

# Batch, tokens, heads, key heads, key size, value size, and whether each channel has a decay.
SHAPES = {
    "one element": (1, 1, 1, 1, 1, 1),
    "odd": (3, 17, 6, 2, 33, 31),
    "largest keys": (1, 5, 2, 1, 256, 65, True),
    "Qwen3.5 prefill": (1, 40, 16, 16, 128, 128),
    "Qwen3-Next decode": (1, 1, 32, 16, 128, 128),
    "OLMo Hybrid decode": (1, 1, 30, 30, 96, 192),
    "Kimi Linear decode": (1, 1, 32, 32, 128, 128, True),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name):
    assert_matches(GatedDeltaRule(), reference, sample(*SHAPES[name]))


def test_without_norms_or_a_first_state():
    operands = sample(1, 20, 3, 3, 32, 32)
    del operands["state"]
    assert_matches(GatedDeltaRule(l2_norm=False), reference, operands, l2_norm=False)


@pytest.mark.parametrize("channel_decay", [False, True])
def test_decode_continues_a_prefill(channel_decay):
    operands = sample(2, 22, 4, 2, 64, 64, channel_decay)
    axes = dict.fromkeys(["v", "q", "k", "g", "beta"], 1)
    assert_continues(GatedDeltaRule(), operands, axes, prompt=19)


@pytest.mark.parametrize(("g", "beta"), [(0, 1), (0, 1.9), (-5e-6, 0), (-1e-3, 0.002), (-0.7, 1)])
def test_the_state_holds_for_2048_steps(g, beta):
    """Constant gates add their rounding up, and the slowest decay is lost below 18 bits."""
    operands = sample(1, 2048, 1, 1, 128, 32)
    operands["g"][:], operands["beta"][:] = g, beta
    assert_close(GatedDeltaRule()(**operands)[1], reference(**operands)[1], 0.01)


@pytest.mark.parametrize("channel_decay", [False, True])
@pytest.mark.parametrize("g", [-60, -1e30, -np.inf])
def test_a_strong_decay_leaves_nothing_of_a_large_state(g, channel_decay):
    operands = sample(1, 1, 2, 2, 32, 32, channel_decay)
    operands["g"][:] = g
    operands["state"] *= 1e6
    assert_matches(GatedDeltaRule(), reference, operands)


def test_a_query_nearly_at_right_angles_to_its_key():
    operands = sample(1, 1, 1, 1, 128, 32)
    q, k = (operands[name].astype(float) for name in "qk")
    operands["q"][:] = q - k * (np.vdot(q, k) / np.vdot(k, k) - 1e-3)
    del operands["state"]
    assert_matches(GatedDeltaRule(), reference, operands)


def test_zero_keys_write_nothing():
    operands = sample(1, 3, 1, 1, 32, 32)
    operands["k"][:], operands["g"][:] = 0, 0
    np.testing.assert_array_equal(GatedDeltaRule()(**operands)[1], operands["state"])


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        (sample(1, 1, 1, 1, 257, 1), "at most 256"),
        (sample(1, 0, 1, 1, 8, 8), "tokens must be at least 1"),
        (sample(1, 1, 3, 2, 8, 8), "2 key heads must divide the 3 heads"),
        (sample(1, 1, 1, 1, 8, 8) | {"v": np.ones((1, 1, 1, 8))}, "v must be bfloat16, not"),
        (sample(1, 1, 1, 1, 8, 8) | {"state": normal(1, 1, 8, 9)}, "state has value_dim 9, not 8"),
        (sample(1, 1, 1, 1, 8, 8) | {"beta": normal(1)}, "beta must have the axes"),
    ],
)
def test_refusals(operands, message):
    with pytest.raises(ValueError, match=message):
        GatedDeltaRule()(**operands)
