"""The checks that every recurrence must pass."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.recurrence.samples import Operands
from iron_analyze.operators.common.testing import assert_close

Scan = Callable[..., tuple[Any, Any]]


def assert_matches(operator: Scan, reference: Scan, operands: Operands, **settings: Any) -> None:
    """Also that the operator leaves its operands as they were."""
    before = {name: each.tobytes() for name, each in operands.items()}
    (y, state), (wanted_y, wanted_state) = operator(**operands), reference(**operands, **settings)
    assert (y.dtype, state.dtype) == (bfloat16, np.float32)
    assert_close(y, wanted_y)
    assert_close(state, wanted_state)
    assert before == {name: each.tobytes() for name, each in operands.items()}


def assert_continues(
    operator: Scan, operands: Operands, axes: Mapping[str, int], prompt: int
) -> None:
    """Decode after a prompt equals one prefill, bit for bit. `axes` are the tokens', y's first."""
    y, final = operator(**operands)
    axis, state, start = next(iter(axes.values())), operands["state"], 0
    for end in range(prompt, y.shape[axis] + 1):
        part = {name: operands[name].take(range(start, end), at) for name, at in axes.items()}
        piece, state = operator(**{**operands, **part, "state": state})
        np.testing.assert_array_equal(
            piece.astype(float), y.take(range(start, end), axis).astype(float)
        )
        start = end
    np.testing.assert_array_equal(state, final)
