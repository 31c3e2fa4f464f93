"""Average pooling in one to three dimensions."""

from dataclasses import dataclass

import numpy as np

from iron_analyze.operators.avg_pool.design import avg_pool
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.pooling.operator import Pool, pooled


@dataclass(kw_only=True)
class AvgPool(Pool):
    """The mean of each window. Sums are float32, and are rounded after each axis."""

    count_include_pad: bool = True
    #: torch's `divisor_override`.
    divisor: int | None = None

    def __call__(self, x: Array) -> Array:
        if self.divisor == 0:
            raise ValueError("divisor must not be zero")
        axes = self._windows(__file__, "avg_pool", x, bool(self.count_include_pad), self.divisor)
        return pooled(np.asarray(x), axes, avg_pool, averages=True)
