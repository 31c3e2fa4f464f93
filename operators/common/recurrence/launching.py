"""Checks a recurrence's operands, packs its tokens into tiles and launches its design."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted, from_device
from iron_analyze.operators.common.plan import LANES, Machine, ceil_div
from iron_analyze.operators.common.recurrence.design import tensor_sizes
from iron_analyze.operators.common.recurrence.tiling import Recurrence, Tiling, plan
from iron_analyze.operators.common.weights import padded


def measure(wide: str, **operands: tuple[Array | None, str]) -> dict[str, int]:
    """The length of each named axis. Operands are bfloat16; those in `wide` may be float32."""
    sizes: dict[str, int] = {}
    for name, (array, names) in operands.items():
        if array is None:
            continue
        allowed = ["bfloat16", *["float32"] * (name in wide.split())]
        if (dtype := np.asarray(array).dtype.name) not in allowed:
            raise ValueError(
                f"{name} must be {' or '.join(allowed)}, not {dtype}: convert it with .astype"
            )
        axes = names.split()
        if array.ndim != len(axes):
            raise ValueError(f"{name} must have the axes ({', '.join(axes)}), not {array.shape}")
        for axis, length in zip(axes, array.shape, strict=True):
            if not length:
                raise ValueError(f"{name} is empty: its {axis} must be at least 1")
            if sizes.setdefault(axis, length) != length:
                raise ValueError(f"{name} has {axis} {length}, not {sizes[axis]}")
    return sizes


def by_group(array: Array) -> Array:
    """From (batch, tokens, groups, ...) to (batch * groups, tokens, ...)."""
    return array.swapaxes(1, 2).reshape(-1, array.shape[1], *array.shape[3:])


def in_blocks(array: Array, width: int = LANES) -> Array:
    """Cuts the last axis into blocks of lanes."""
    *outer, lanes = array.shape
    blocks = ceil_div(lanes, width)
    return padded(array, (*outer, blocks * width)).reshape(*outer, blocks, width)


def launch(
    design: Callable[..., Any],
    recurrence: Recurrence,
    fields: Mapping[str, Array],
    state: Array,
    weights: Array | None = None,
) -> tuple[Array, Array]:
    """Returns the results, as (groups, tokens, lanes), and the new state.

    A shared field is (groups, tokens, size) and a block's is (groups, tokens, blocks, size),
    where one that all tokens share has one token. The state is (groups, rows, lanes), or its
    last two axes are swapped if it is transposed. Weights are like one group of it.
    """
    groups, lanes = len(state), state.shape[1 if recurrence.transposed else 2]
    tokens = max(field.shape[1] for field in fields.values())
    width = recurrence.lanes
    tiling = plan(recurrence, groups, ceil_div(lanes, width), tokens, Machine.current())
    group_shape = [recurrence.rows, tiling.padded[1] * width][:: -1 if recurrence.transposed else 1]
    planes = [state] if weights is None else [weights[None], state]
    old = np.zeros((len(planes) - 1 + tiling.padded[0], *group_shape), np.float32)
    for first, plane in enumerate(planes):
        placed = old[first:][tuple(map(slice, plane.shape))]
        placed[...] = plane
        if not (placed.flags.c_contiguous and plane.flags.c_contiguous):
            counted(placed)
    inputs = (old, counted(_tiles(tiling, fields)))
    results, new = (iron.zeros(size, dtype=bfloat16) for size in tensor_sizes(tiling)[2:])
    tensors = (iron.tensor(each.ravel().view(bfloat16), dtype=bfloat16) for each in inputs)
    design(*tensors, results, new, tiling=tiling)
    # The device sees each float32 as two bfloat16.
    pairs = from_device(new, (*state.shape, 2), (tiling.padded[0], *group_shape, 2))
    y = _untiled(tiling, results.numpy())[:groups, :tokens, :lanes]
    return y, pairs.view(np.float32)[..., 0]


def _tiles(tiling: Tiling, fields: Mapping[str, Array]) -> Array:
    """One for each place in the grid and each step."""
    (down, across), (groups, blocks) = tiling.grid, tiling.padded
    size = tiling.tile.itemsize
    raw = np.zeros((down, across, tiling.steps, size), np.uint8)
    records = raw.view(tiling.tile)[..., 0]["groups"]
    for field in (*tiling.recurrence.shared, *tiling.recurrence.own):
        steps, tokens = (tiling.steps, tiling.tile_tokens) if field.per_token else (1, 1)
        array, outer = fields[field.name], (down, tiling.job_groups, steps, tokens)
        if field in tiling.recurrence.shared:
            whole = padded(array, (groups, steps * tokens, field.size)).reshape(*outer, -1)
            records[field.name] = whole.transpose(0, 2, 1, 3, 4)[:, None]
        else:
            whole = padded(array, (groups, steps * tokens, blocks, field.size))
            cut = whole.reshape(*outer, across, tiling.job_blocks, -1)
            records["blocks"][field.name] = cut.transpose(0, 4, 2, 1, 5, 3, 6)
    in_order: Array = raw[tuple(np.transpose(tiling.places()))]
    return in_order


def _untiled(tiling: Tiling, results: Array) -> Array:
    tile = (tiling.job_groups, tiling.job_blocks, tiling.tile_tokens, LANES)
    grid = np.empty((*tiling.grid, tiling.steps, *tile), bfloat16)
    grid[tuple(np.transpose(tiling.places()))] = results.reshape(-1, tiling.steps, *tile)
    ordered = counted(grid)[..., : tiling.recurrence.lanes].transpose(0, 3, 2, 5, 1, 4, 6)
    return ordered.reshape(tiling.padded[0], tiling.steps * tiling.tile_tokens, -1)
