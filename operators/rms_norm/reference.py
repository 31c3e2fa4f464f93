"""The definition of rms_norm, in float64."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def reference(x: ArrayLike, weight: ArrayLike, *, eps: float = 1e-5) -> NDArray[np.float64]:
    x, weight = np.asarray(x, np.float64), np.asarray(weight, np.float64)
    return np.asarray(x / np.sqrt(np.mean(x**2, -1, keepdims=True) + eps) * weight)
