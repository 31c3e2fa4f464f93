"""What the convolutions' op.py files share: settings, checks, and the launch."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.convolution.dense import Dense
from iron_analyze.operators.common.convolution.depthwise import Depthwise, best_depthwise
from iron_analyze.operators.common.convolution.geometry import Axis, Convolution, Shape
from iron_analyze.operators.common.convolution.search import best_dense
from iron_analyze.operators.common.host import Array, counted, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine, Plan
from iron_analyze.operators.common.weights import Packed, bfloat16_array, checked_bias
from iron_analyze.operators.linear.op import Linear

#: One number for every axis, or one for each.
Setting = int | Sequence[int]


def each_axis(name: str, setting: Setting, rank: int, least: int) -> Shape:
    values = np.atleast_1d(setting)
    if values.dtype.kind not in "iu" or values.shape not in ((1,), (rank,)) or values.min() < least:
        raise ValueError(
            f"{name} must be one number, or one for each axis, of at least {least}, not {setting!r}"
        )
    return tuple(np.broadcast_to(values, rank).tolist())


class ConvolutionOperator:
    """x (batch, in, ...) convolved with weight (out, in / groups, ...), as torch does it.

    `padding` is added at both ends of each axis, unless `padding_end` differs. With `bfp16`,
    npu2 multiplies in block floating point, which is faster and less exact.
    """

    kind: str
    #: None if it goes by the operands.
    rank: int | None
    op_file: str
    design: Any

    def __init__(
        self,
        *,
        stride: Setting = 1,
        padding: Setting = 0,
        padding_end: Setting | None = None,
        dilation: Setting = 1,
        groups: int = 1,
        bfp16: bool = False,
    ) -> None:
        self.stride, self.dilation, self.groups, self.bfp16 = stride, dilation, groups, bfp16
        self.padding = padding
        self.padding_end = padding if padding_end is None else padding_end

    def pack(self, weight: Array) -> Packed:
        """Pass the result in place of `weight`, so that it goes to the device only once."""
        return Packed(weight)

    def __call__(self, x: Array, weight: Array | Packed, bias: Array | None = None) -> Array:
        x, weight = bfloat16_array("x", x), Packed.of(weight)
        return self._convolve(x, weight, bias, self._checked_axes(x, weight.array))

    def _checked_axes(self, x: Array, weight: Array, transposed: bool = False) -> list[Axis]:
        rank, groups = self.rank or max(x.ndim - 2, 1), self.groups
        if not x.ndim == weight.ndim == rank + 2:
            raise ValueError(
                f"x and weight must have {rank + 2} axes, not {x.shape} and {weight.shape}"
            )
        in_channels = len(weight) if transposed else weight.shape[1] * groups
        if groups < 1 or len(weight) % groups or x.shape[1] != in_channels:
            raise ValueError(
                f"x {x.shape} and weight {weight.shape} do not fit in {groups} group(s)"
            )
        if 0 in x.shape or 0 in weight.shape:
            raise ValueError(f"an operand is empty: x is {x.shape}, and weight {weight.shape}")
        settings = {
            "kernel": weight.shape[2:],
            "stride": each_axis("stride", self.stride, rank, 1),
            "dilation": each_axis("dilation", self.dilation, rank, 1),
            "padding": each_axis("padding", self.padding, rank, 0),
            "padding_end": each_axis("padding_end", self.padding_end, rank, 0),
        }
        check_limits(self.op_file, self.kind, rank=rank, **settings)
        return list(map(Axis, x.shape[2:], *settings.values()))

    def _convolve(self, x: Array, weight: Packed, bias: Any, axes: Sequence[Axis]) -> Array:
        (batch, *_), (outputs, inputs, *_) = x.shape, weight.array.shape
        outputs //= math.prod(axis.phases for axis in axes)
        bias = checked_bias(bias, outputs)
        shape = (batch, outputs, *(axis.results for axis in axes))
        if min(shape) < 1:
            reach, sizes = zip(*((a.reach, a.before + a.size + a.after) for a in axes), strict=True)
            raise ValueError(f"the kernel spans {reach}, more than the padded input's {sizes}")
        if not x.flags.c_contiguous:
            x = counted(np.ascontiguousarray(x))
        if self.groups == 1 and all(axis.is_one_patch for axis in axes):
            matrix = weight.derived("matrix", lambda array: array.reshape(outputs, -1).T)
            return Linear(bfp16=self.bfp16)(x.reshape(batch, -1), matrix, bias).reshape(shape)

        in_three = (*[Axis(1)] * (3 - len(axes)), *axes)
        convolution = Convolution(batch, self.groups, inputs, outputs // self.groups, in_three)
        convolution = convolution.flattened()
        tiling, plan = plan_convolution(convolution, Machine.current(self.bfp16))
        convolution = tiling.window.convolution

        def arrange() -> Array:
            kernel = (axis.kernel for axis in in_three)
            biases = np.zeros(outputs, bfloat16) if bias is None else bias
            grouped = weight.array.reshape(convolution.groups, -1, inputs, *kernel)
            return tiling.arrange(grouped, biases.reshape(convolution.groups, -1))

        x = x.reshape(convolution.input_shape)
        result = iron.zeros(plan.outputs.size, dtype=bfloat16)
        self.design(
            to_device(x, tiling.window.input_shape, plan.inputs.size, plan.inputs.start),
            weight.on_device(tiling.weight_layout, bias, arrange),
            result,
            plan=plan,
        )
        return from_device(result, convolution.output_shape, tiling.output_shape).reshape(shape)


@functools.lru_cache(maxsize=1024)
def plan_convolution(convolution: Convolution, machine: Machine) -> tuple[Dense | Depthwise, Plan]:
    tiling = best_depthwise(convolution, machine) or best_dense(convolution, machine)
    return tiling, tiling.plan(machine)
