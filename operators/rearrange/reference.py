"""The definition of rearrange."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def reference(*sources: ArrayLike, places: ArrayLike, fill: float = 0.0) -> NDArray[np.float32]:
    rows = np.concatenate([np.asarray(source, np.float32) for source in sources], axis=-1)
    constant = np.full((*rows.shape[:-1], 1), fill, np.float32)
    return np.concatenate([rows, constant], axis=-1)[..., np.asarray(places)]
