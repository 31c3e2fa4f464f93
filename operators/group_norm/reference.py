"""The definition of group_norm, in float64."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def reference(
    x: ArrayLike, weight: ArrayLike = 1, bias: ArrayLike = 0, *, groups: int, eps: float = 1e-5
) -> NDArray[np.float64]:
    x = np.asarray(x, np.float64)
    rows = x.reshape(len(x) * groups, -1)
    normal = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + eps)
    scale, shift = (np.asarray(each, np.float64).reshape(-1, 1) for each in (weight, bias))
    return np.asarray(normal.reshape(*x.shape[:2], -1) * scale + shift).reshape(x.shape)
