"""Max pooling in one to three dimensions."""

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.pooling.operator import Pool, pooled
from iron_analyze.operators.max_pool.design import max_pool


class MaxPool(Pool):
    """The largest value of each window, exactly. It gives no indices."""

    def __call__(self, x: Array) -> Array:
        axes = self._windows(__file__, "max_pool", x)
        return pooled(np.asarray(x), axes, max_pool, averages=False)
