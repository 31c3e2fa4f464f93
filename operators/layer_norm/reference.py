"""The definition of layer_norm, in float64."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iron_analyze.operators.rms_norm.reference import reference as rms_norm


def reference(
    x: ArrayLike, weight: ArrayLike, bias: ArrayLike = 0, *, eps: float = 1e-5
) -> NDArray[np.float64]:
    x = np.asarray(x, np.float64)
    return rms_norm(x - x.mean(-1, keepdims=True), weight, eps=eps) + np.asarray(bias, np.float64)
