"""The definition of `linear`, in float32."""

import numpy as np

from iron_analyze.operators.common.host import Array


def reference(x: Array, w: Array, bias: Array | None = None) -> Array:
    product: Array = x.astype(np.float32) @ w.astype(np.float32)
    return product if bias is None else product + bias.astype(np.float32)
