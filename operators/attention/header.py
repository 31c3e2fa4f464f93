"""The settings that reach the cores at each launch, laid out as `Header` in state.h."""

import math
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from iron_analyze.operators.attention.tiling import Tiling
from iron_analyze.operators.common.plan import round_up

_WORDS = 16
# A weight may reach 2^14 before the kernel rescales what it has gathered.
_HEADROOM_BITS = 14
_LOWEST_TOP = -1e29


def header_words(sinks: int) -> int:
    return round_up(_WORDS + sinks, _WORDS)


def pack_header(
    tiling: Tiling,
    heads: int,
    keys: int,
    scale: float,
    cap: float | None,
    sinks: NDArray[Any] | None,
) -> NDArray[Any]:
    """Returns bfloat16, as it travels ahead of the keys."""
    problem, mask = tiling.problem, tiling.problem.mask
    unit = cap or scale
    to_exponent = unit * math.log2(math.e)
    sizes = [problem.queries, keys, mask.behind, mask.ahead, mask.chunk, heads]
    cuts = [tiling.sheet_heads, tiling.sheet_jobs, tiling.tiles, tiling.cores.bit_length() - 1]
    factors = [*_parts(to_exponent), *_parts(1 / unit), _HEADROOM_BITS / to_exponent]
    fields = [
        np.array(sizes + cuts, np.int32),
        np.array([unit, scale / unit], np.float32),
        np.array(factors, bfloat16),
        np.array([sinks is not None], np.uint16),
    ]
    if sinks is not None:
        fields.append(np.maximum(sinks.astype(np.float64) / unit, _LOWEST_TOP).astype(np.float32))
    return np.concatenate([field.view(bfloat16) for field in fields])


def _parts(number: float) -> list[float]:
    """Three bfloat16 that add up to `number`, as a core multiplies nothing wider."""
    parts: list[float] = []
    for _ in range(3):
        parts.append(float(bfloat16(number - sum(parts))))
    return parts
