"""The comparison that the convolutions' tests share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.testing import assert_close, normal


def assert_convolves(
    operator: Callable[..., Callable[..., Array]],
    reference: Callable[..., Array],
    x_shape: Sequence[int],
    weight_shape: Sequence[int],
    out_channels: int = 0,
    **settings: Any,
) -> None:
    """The bias is as large as the sums, so that a wrong one shows."""
    __tracebackhide__ = True
    x, weight = normal(*x_shape), normal(*weight_shape, seed=1)
    bias = normal(out_channels or weight_shape[0], scale=math.prod(weight_shape[1:]) ** 0.5)
    assert_close(operator(**settings)(x, weight, bias), reference(x, weight, bias, **settings))
