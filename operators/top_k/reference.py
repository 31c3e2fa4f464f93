"""The definition of top_k. Of equal values the first wins, and NaN is above infinity."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def reference(
    x: ArrayLike, k: int, smallest: bool = False
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    x = np.asarray(x, np.float32)
    is_nan = np.isnan(x)
    numbers = np.where(is_nan, 0, x)
    order = np.lexsort((numbers, is_nan) if smallest else (-numbers, ~is_nan))[..., :k]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)
