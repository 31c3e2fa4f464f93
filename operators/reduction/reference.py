"""The definition of reduction, in float64."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def reference(
    x: ArrayLike, *, function: str = "sum", axis: int | tuple[int, ...] = 1
) -> NDArray[np.float64]:
    if function == "l2_norm":
        return np.sqrt(reference(np.square(np.asarray(x, np.float64)), axis=axis))
    return np.asarray(getattr(np, function)(np.asarray(x, np.float64), axis))
