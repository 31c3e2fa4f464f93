"""Group and instance normalisation."""

import math

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine
from iron_analyze.operators.common.weights import bfloat16_array
from iron_analyze.operators.group_norm.design import group_norm
from iron_analyze.operators.group_norm.tables import tables
from iron_analyze.operators.group_norm.tiling import plan_group_norm


class GroupNorm:
    """Normalises each of `groups` runs of channels in each sample, with float32 statistics."""

    def __init__(self, *, groups: int, eps: float = 1e-5) -> None:
        self.groups, self.eps = groups, eps

    def __call__(self, x: Array, weight: Array | None = None, bias: Array | None = None) -> Array:
        """x is (batch, channels, ...). The weight and the bias have a value for each channel."""
        x = bfloat16_array("x", x)
        if x.ndim < 2 or not x.size:
            raise ValueError(f"x must be (batch, channels, ...) and not empty, not {x.shape}")
        batch, channels, *sizes = x.shape
        if self.groups < 1 or channels % self.groups:
            raise ValueError(f"{self.groups} groups do not divide {channels} channels")
        group_size = x.size // batch // self.groups
        check_limits(__file__, "group_norm", channels=channels, group_size=group_size)
        weight, bias = (
            _per_channel("weight", weight, channels, 1),
            _per_channel("bias", bias, channels, 0),
        )
        plan = plan_group_norm(batch * self.groups, group_size, math.prod(sizes), Machine.current())
        _, inputs, outputs = plan.flows()
        y = iron.zeros(outputs.size, dtype=bfloat16)
        operands = to_device(tables(plan, weight, bias)), to_device(x, size=inputs.size)
        group_norm(*operands, y, plan=plan, eps=float(self.eps))
        return from_device(y, x.shape)


def _per_channel(name: str, operand: Array | None, channels: int, default: int) -> Array:
    array = (
        np.full(channels, default, bfloat16) if operand is None else bfloat16_array(name, operand)
    )
    if array.shape != (channels,):
        raise ValueError(f"{name} must have the shape {(channels,)}, not {array.shape}")
    return array
