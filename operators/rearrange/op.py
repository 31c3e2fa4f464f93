"""Copies of single bfloat16 elements, which DMA cannot make as it moves whole words."""

import math

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine
from iron_analyze.operators.common.weights import bfloat16_array
from iron_analyze.operators.rearrange.design import rearrange
from iron_analyze.operators.rearrange.planning import plan_copy, source_starts
from iron_analyze.operators.rearrange.segments import FILL, Rows


class Rearrange:
    """result[..., i] = concatenate(sources, -1)[..., places[i]], or `fill` where that place is -1.

    The sources differ only in their last axis. Flatten the axes along which the places vary.
    """

    def __init__(self, *, fill: float = 0.0) -> None:
        self._fill_bits = int(np.array(fill, bfloat16).view(np.int16))

    def __call__(self, *sources: Array, places: Array) -> Array:
        arrays = [np.atleast_1d(bfloat16_array("a source", source)) for source in sources]
        if len({array.shape[:-1] for array in arrays}) != 1:
            shapes = [array.shape for array in arrays]
            raise ValueError(f"give sources that differ only in their last axis, not {shapes}")
        leading, places = arrays[0].shape[:-1], np.asarray(places)
        rows = Rows(math.prod(leading), tuple(array.shape[-1] for array in arrays))
        _check(places, rows)
        plan, tables = plan_copy(places.astype(np.int64).tobytes(), rows, Machine.current())
        result = iron.zeros(plan.result.size, dtype=bfloat16)
        rearrange(
            to_device(_in_one_buffer(arrays, rows), size=plan.sources.size),
            to_device(tables),
            result,
            plan=plan,
            fill=self._fill_bits,
        )
        return from_device(result, (*leading, *places.shape))


def _check(places: Array, rows: Rows) -> None:
    check_limits(__file__, "copy", function="gather", whole=rows.number * places.size)
    if places.dtype.kind not in "iu":
        raise ValueError(f"places must be integers, not {places.dtype}")
    if places.min() < FILL or places.max() >= sum(rows.widths):
        raise ValueError(
            f"places must be from {FILL} to {sum(rows.widths) - 1}, "
            f"not from {places.min()} to {places.max()}"
        )


def _in_one_buffer(arrays: list[Array], rows: Rows) -> Array:
    """Each source is handed over whole and as it is, so that one channel can read them all."""
    *starts, end = source_starts(rows)
    buffer = np.zeros(end, bfloat16)
    for start, array in zip(starts, arrays, strict=True):
        placed = buffer[start : start + array.size].reshape(array.shape)
        placed[...] = array
        if not array.flags.c_contiguous:
            counted(placed)
    return buffer
