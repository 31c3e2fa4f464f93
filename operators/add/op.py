"""Sums of two tensors, in float32 where rounding to bfloat16 would add up over the layers."""

import functools

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.add.design import add
from iron_analyze.operators.common.host import Array, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import LANES, balanced, ceil_div

_TILE_BYTES = 8192
# Below this, starting another column's transfers takes longer than it saves.
_COLUMN_BYTES = 32 * 1024


class Add:
    """x + y, broadcast as in NumPy. The sum is float32 unless both operands are bfloat16."""

    def __call__(self, x: Array, y: Array) -> Array:
        x, y = np.asarray(x), np.asarray(y)
        for name, operand in (("x", x), ("y", y)):
            if operand.dtype not in (np.float32, bfloat16):
                raise ValueError(
                    f"{name} must be float32 or bfloat16, not {operand.dtype}: "
                    "convert it with .astype"
                )
        if x.dtype != y.dtype:
            x, y = x.astype(np.float32), y.astype(np.float32)
        x, y = np.broadcast_arrays(x, y)
        columns, steps, tile = _tiling(x.size, x.itemsize, iron.get_current_device().cols)
        size = columns * steps * tile
        total = iron.zeros(size, dtype=x.dtype)
        operands = (to_device(np.atleast_1d(each), size=size) for each in (x, y))
        add(*operands, total, columns=columns, steps=steps, tile=tile, wide=x.dtype != bfloat16)
        return from_device(total, (x.size,)).reshape(x.shape)


@functools.lru_cache
def _tiling(size: int, item_bytes: int, most_columns: int) -> tuple[int, int, int]:
    check_limits(__file__, "pointwise", size=size)
    columns = min(most_columns, ceil_div(size * item_bytes, _COLUMN_BYTES))
    share = ceil_div(size, columns)
    tile = balanced(share, _TILE_BYTES // item_bytes, LANES)
    return columns, ceil_div(share, tile), tile
