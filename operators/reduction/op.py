"""Sums, means, maxima, minima and Euclidean norms over any axes."""

import math
from collections.abc import Sequence

from aie import iron
from ml_dtypes import bfloat16
from numpy.lib.array_utils import normalize_axis_tuple

from iron_analyze.operators.common.dealing import streams_for
from iron_analyze.operators.common.host import Array, counted, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine
from iron_analyze.operators.common.weights import bfloat16_array
from iron_analyze.operators.reduction.design import reduction
from iron_analyze.operators.reduction.tiling import plan_reduction


class Reduction:
    """Takes `axis` out of x, by `function`: sum, mean, max, min or l2_norm.

    Sums are kept in float32 and rounded once. The work is spread over `columns` of the array;
    by default, over as many as its size repays.
    """

    def __init__(
        self, *, function: str = "sum", axis: int | Sequence[int] = 1, columns: int | None = None
    ) -> None:
        self.function, self.axis, self.columns = function, axis, columns

    def __call__(self, x: Array) -> Array:
        x = bfloat16_array("x", x)
        axes = sorted(normalize_axis_tuple(self.axis, x.ndim))
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        after = [axis for axis in kept if axis > max(axes, default=0)]
        shape = [x.shape[axis] for axis in kept]
        width, inner = (math.prod(x.shape[axis] for axis in each) for each in (axes, after))
        check_limits(__file__, "reduce", function=self.function, rows=math.prod(shape), width=width)
        # Axes that lie apart are brought together.
        ordered = x.transpose(*kept[: len(kept) - len(after)], *axes, *after)
        blocks = (ordered if ordered.flags.c_contiguous else counted(ordered.copy())).reshape(
            -1, width, inner
        )
        is_mean = self.function == "mean"
        function, scale = ("sum", 1 / width) if is_mean else (self.function, 1.0)
        return reduce_blocks(blocks, function, scale, self.columns).reshape(shape)


def reduce_blocks(x: Array, function: str, scale: float, columns: int | None = None) -> Array:
    """(outer, width, inner) to (outer, inner), by a function of the design. Sums are scaled."""
    machine = Machine.current()
    streams = streams_for(x.nbytes, machine.streams)
    if columns is not None:
        if not 1 <= columns <= machine.columns:
            raise ValueError(f"columns must be from 1 to {machine.columns}, not {columns}")
        machine = machine._replace(columns=columns)
        streams = machine.streams
    outer, width, inner = x.shape
    plan = plan_reduction(outer, width, inner, streams, machine)
    y = iron.zeros(plan.outputs.size, dtype=bfloat16)
    inputs = to_device(x, size=plan.inputs.size)
    reduction(inputs, y, plan=plan, function=function, scale=scale)
    return from_device(y, (outer, inner), (outer, plan.padded_inner))
