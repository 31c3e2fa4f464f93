"""The host's side of rms_norm and layer_norm, which picks one of two generated designs."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted
from iron_analyze.operators.common.layout import LongRows, Rows, widest_row
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.weights import bfloat16_array


class RowNorm:
    """Rows lie along the last axis of x, and each further operand is one row."""

    #: The kind of operation, and the statistics that a row needs before its result.
    KIND: ClassVar[str]
    STATISTICS: ClassVar[int]

    def __init__(self, *, eps: float = 1e-5) -> None:
        self.eps = eps

    def _launch(
        self, op_file: str, designs: tuple[Callable[..., Any], ...], x: Array, **rows: Array
    ) -> Array:
        """`designs` has that for rows that fit L1, and that for longer ones."""
        x = np.atleast_1d(bfloat16_array("x", x))
        width = x.shape[-1]
        check_limits(op_file, self.KIND, width=width)
        for name, row in rows.items():
            if (shape := bfloat16_array(name, row).shape) != (width,):
                raise ValueError(f"{name} must have the shape {(width,)}, not {shape}")
        layout = _layout(x.shape, len(rows), self.STATISTICS, iron.get_current_device().cols)
        tiles, shared = layout.pack([x, *rows.values()])
        results = iron.zeros(layout.total_results, dtype=bfloat16)
        inputs = (iron.tensor(each, dtype=bfloat16) for each in (tiles, shared))
        designs[isinstance(layout, LongRows)](
            *inputs, results, **layout.sizes(), eps=float(self.eps)
        )
        y = layout.unpack(results.numpy()).copy()
        reorders_x, reorders_y = _reorders(layout, x.size // width)
        if reorders_x or not x.flags.c_contiguous:
            counted(tiles)
        return counted(y) if reorders_y else y


@functools.lru_cache
def _layout(shape: tuple[int, ...], weights: int, statistics: int, columns: int) -> Rows | LongRows:
    roles, shapes = ["full", *["row"] * weights], [shape, *[shape[-1:]] * weights]
    if shape[-1] <= widest_row(roles):
        return Rows(roles, shapes, columns)
    return LongRows(roles, shapes, columns, [*[False] * statistics, True])


def _reorders(layout: Rows | LongRows, rows: int) -> tuple[bool, bool]:
    """Whether x and y lie otherwise on the device, apart from room at their ends."""
    if isinstance(layout, Rows):
        return (rows > 1 and layout.stride > layout.width,) * 2
    is_padded = rows > 1 and layout.tile_size > layout.width
    return is_padded or not layout.held, rows > 1
