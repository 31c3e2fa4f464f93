"""The definition of conv1d: a convolution of any rank, and its causal form."""

from typing import Any

import numpy as np

from iron_analyze.operators.common.convolution.reference import convolution
from iron_analyze.operators.common.host import Array


def reference(
    x: Array, weight: Array, bias: Array | None = None, *, causal: bool = False, **settings: Any
) -> Array:
    if causal:
        reach = (weight.shape[-1] - 1) * np.max(settings.get("dilation", 1))
        settings |= {"padding": np.maximum(settings.get("padding", 0), reach), "padding_end": 0}
    return convolution(x, weight, bias, **settings)
