"""Matrix products of any size, with a bias: `linear` layers and `matmul`."""

import math
from typing import Any

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine
from iron_analyze.operators.common.streams import WORD
from iron_analyze.operators.common.weights import (
    Packed,
    bfloat16_array,
    checked_bias,
    padded,
    weight_tiles,
)
from iron_analyze.operators.linear.design import linear
from iron_analyze.operators.linear.tiling import Layout, plan_product


class Linear:
    """x (..., rows, K) @ w (..., K, N) + bias (N,), summed in float32 and rounded once.

    With `bfp16`, npu2 multiplies in block floating point, which is faster and less exact.
    """

    def __init__(self, *, bfp16: bool = False) -> None:
        self.bfp16 = bfp16

    def pack(self, weight: Array) -> Packed:
        """Pass the result in place of `w`, so that it goes to the device only once."""
        return Packed(weight)

    def __call__(self, x: Array, w: Array | Packed, bias: Array | None = None) -> Array:
        x, weight = bfloat16_array("x", x), Packed.of(w)
        matrices = weight.array
        if x.ndim < 1 or matrices.ndim < 2 or x.shape[-1] != matrices.shape[-2]:
            raise ValueError(
                f"x must be (..., K) and w (..., K, N), not {x.shape} and {matrices.shape}"
            )
        in_features, out_features = matrices.shape[-2:]
        bias = checked_bias(bias, out_features)
        outer = np.broadcast_shapes(x.shape[:-2], matrices.shape[:-2])
        shape = (*outer, *x.shape[-2:-1], out_features)
        batch = 1 if math.prod(matrices.shape[:-2]) == 1 else math.prod(outer)
        rows = math.prod(shape[:-1]) // max(batch, 1)
        check_limits(
            __file__, "linear", rows=rows, in_features=in_features, out_features=out_features
        )
        if batch > 1:
            x = np.broadcast_to(x, (*outer, rows, in_features))
            matrices = np.broadcast_to(matrices, (*outer, in_features, out_features))

        packed = weight is w or bias is not None or out_features % WORD > 0
        packed |= not matrices.flags.c_contiguous
        machine = Machine.current(self.bfp16)
        layout, plan = plan_product(batch, rows, in_features, out_features, packed, machine)
        weights: Any
        if not packed:
            weights = to_device(matrices, size=plan.weights.size)
        elif weight is w:
            weights = weight.on_device(
                (layout, matrices.shape), bias, lambda: _tiles(matrices, bias, layout)
            )
        else:
            weights = to_device(counted(_tiles(matrices, bias, layout)))
        inputs = to_device(x, (*x.shape[:-1], layout.in_pitch), plan.inputs.size)
        result = iron.zeros(plan.outputs.size, dtype=bfloat16)
        linear(inputs, weights, result, plan=plan)
        return from_device(result, shape, (*shape[:-1], layout.out_pitch))


def _tiles(matrices: Array, bias: Array | None, layout: Layout) -> Array:
    """As (batch, grid column, step across, step down, tile)."""
    matrices = matrices.reshape(-1, *matrices.shape[-2:])
    bias = padded(np.zeros(0, bfloat16) if bias is None else bias, (layout.out_pitch,))
    batch, down, across = len(matrices), layout.depth_steps, layout.width_steps
    tiles = np.empty((batch, layout.grid_columns, across, down, layout.tile), bfloat16)
    for column, start in enumerate(layout.starts):
        span = slice(start, start + layout.span)
        part = padded(matrices[..., span], (batch, down * layout.depth, layout.span))
        blocks = part.reshape(batch, down, layout.depth, across, layout.width)
        tiles[:, column] = weight_tiles(
            blocks.transpose(0, 3, 1, 2, 4), bias[span].reshape(across, 1, layout.width)
        )
    return tiles
