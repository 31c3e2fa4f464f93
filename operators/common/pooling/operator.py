"""The host's side of both pools: their settings, and the launches that a pool takes."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine
from iron_analyze.operators.common.pooling.tiling import Tiling, choose_tiling
from iron_analyze.operators.common.pooling.windows import Windows, adaptive, in_pieces, sliding
from iron_analyze.operators.common.weights import bfloat16_array
from iron_analyze.operators.reduction.op import reduce_blocks

Sizes = int | Sequence[int]

# A window of this span along one axis always fits a core.
_SHORT_SPAN = 256


@dataclass(kw_only=True)
class Pool:
    """Settings mean what they do in torch. x is (batch, channels, *sizes)."""

    kernel: Sizes | None = None
    #: By default, the kernel.
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    ceil_mode: bool = False
    #: Makes the pool adaptive, and the other settings count for nothing. 1 is a global pool.
    output_size: Sizes | None = None

    def _windows(
        self,
        op_file: str,
        kind: str,
        x: Array,
        include_pad: bool = False,
        divisor: int | None = None,
    ) -> tuple[Windows, ...]:
        shape = bfloat16_array("x", x).shape
        sizes, rank = shape[2:], len(shape) - 2
        if rank < 1 or 0 in shape:
            raise ValueError(f"x must be (batch, channels, *sizes) and not empty, not {shape}")
        if self.output_size is not None:
            check_limits(op_file, kind, rank=rank, dilation=[1], adaptive=True)
            return tuple(map(adaptive, sizes, _each("output_size", self.output_size, rank)))
        if self.kernel is None:
            raise ValueError("give kernel or output_size")
        kernel = _each("kernel", self.kernel, rank)
        stride = kernel if self.stride is None else _each("stride", self.stride, rank)
        padding = _each("padding", self.padding, rank, least=0)
        dilation = _each("dilation", self.dilation, rank)
        check_limits(op_file, kind, rank=rank, dilation=dilation, ceil_mode=self.ceil_mode)
        if any(2 * pad > size for pad, size in zip(padding, kernel, strict=True)):
            raise ValueError(f"padding {padding} must be at most half of the kernel {kernel}")
        # The last axis divides for all.
        divisors = [None if divisor is None else 1] * (rank - 1) + [divisor]
        axes = zip(sizes, kernel, stride, padding, dilation, strict=True)
        return tuple(
            sliding(*axis, bool(self.ceil_mode), include_pad, each)
            for axis, each in zip(axes, divisors, strict=True)
        )


def pooled(
    x: Array, axes: tuple[Windows, ...], design: Callable[..., Any], averages: bool
) -> Array:
    """One launch, unless a window is too large for a core and is not the whole plane."""
    planes, shape = math.prod(x.shape[:2]), (*x.shape[:2], *map(len, axes))
    if all(each.is_global for each in axes):
        scale = 1 / math.prod(float(each.divisors[0]) for each in axes)
        blocks = (x if x.flags.c_contiguous else counted(x.copy())).reshape(planes, -1, 1)
        return reduce_blocks(blocks, "sum" if averages else "max", scale).reshape(shape)
    if tiling := choose_tiling(planes, axes, averages, Machine.current()):
        return _launch(x, tiling, design, shape)
    for simpler in _in_two(axes):
        x = pooled(x, simpler, design, averages)
    return x


def _in_two(axes: tuple[Windows, ...]) -> list[tuple[Windows, ...]]:
    """Takes out the axis with the widest windows. If it is the only one pooled, cuts those."""
    spans = [int((each.ends - each.anchors).max()) for each in axes]
    axis = spans.index(max(spans))

    def with_axis(others: Sequence[Windows], windows: Windows) -> tuple[Windows, ...]:
        return (*others[:axis], windows, *others[axis + 1 :])

    if sum(span > 1 for span in spans) > 1:
        first, second = axes[axis], sliding(len(axes[axis]))
    else:
        first, second = in_pieces(axes[axis], _SHORT_SPAN)
    return [with_axis([sliding(each.size) for each in axes], first), with_axis(axes, second)]


def _launch(x: Array, tiling: Tiling, design: Callable[..., Any], shape: tuple[int, ...]) -> Array:
    plan, planes = tiling.plan(), math.prod(x.shape[:2])
    if tiling.inputs.copied:
        x = tiling.inputs.gathered(x.reshape(planes, *x.shape[2:]))
    inputs = to_device(x, size=plan.inputs.size, start=plan.inputs.start)
    y = iron.zeros(plan.outputs.size, dtype=bfloat16)
    design(to_device(tiling.tables().view(bfloat16)), inputs, y, plan=plan)
    if tiling.outputs.copied:
        return tiling.outputs.scattered(y.numpy(), planes).reshape(shape)
    return from_device(y, shape)


def _each(name: str, setting: Sizes, rank: int, least: int = 1) -> list[int]:
    values = np.ravel(setting)
    if values.dtype.kind not in "iu" or len(values) not in (1, rank) or values.min() < least:
        raise ValueError(f"{name} must be 1 or {rank} whole numbers from {least}, not {setting}")
    return list(map(operator.index, np.resize(values, rank)))
