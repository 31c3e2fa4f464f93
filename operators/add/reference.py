"""The definition of add, in float32."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def reference(x: ArrayLike, y: ArrayLike) -> NDArray[np.float32]:
    return np.asarray(x, np.float32) + np.asarray(y, np.float32)
