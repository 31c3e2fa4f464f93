"""The definition of max_pool, in float64."""

from functools import partial

from iron_analyze.operators.common.pooling.reference import pool

reference = partial(pool, "max")
