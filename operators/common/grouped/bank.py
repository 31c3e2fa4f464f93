"""Matrices that go to the device when first used, each as a tensor of its own."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.grouped.layout import Layout
from iron_analyze.operators.common.host import Array, to_device
from iron_analyze.operators.common.plan import PANEL
from iron_analyze.operators.common.quantized.matrix import Quantized
from iron_analyze.operators.common.quantized.tiles import Encoding
from iron_analyze.operators.common.weights import bfloat16_array, padded

Matrices = Array | Sequence[Quantized]


class Bank:
    """What `pack` returns. It refers to the matrices, which must not change afterwards.

    They are bfloat16 as (count, outputs, inputs), or a list of quantised ones.
    """

    def __init__(self, matrices: Matrices) -> None:
        self.quantized = isinstance(matrices, list | tuple)
        if self.quantized:
            if not matrices or not all(isinstance(each, Quantized) for each in matrices):
                raise ValueError("a list of weights must hold quantised matrices")
            if any(each.attributes != matrices[0].attributes for each in matrices):
                raise ValueError("all matrices must have the same shape and quantisation")
            self.shape = (len(matrices), *matrices[0].shape)
        else:
            self.shape = bfloat16_array("weight", matrices).shape
        self.matrices: Any = matrices
        self._tensors: dict[tuple[int, Layout], tuple[bytes | None, Any]] = {}

    @classmethod
    def of(cls, matrices: "Matrices | Bank") -> "Bank":
        return matrices if isinstance(matrices, Bank) else cls(matrices)

    @functools.cached_property
    def encoding(self) -> Encoding | None:
        """With room for the longest scales, so that one design serves all."""
        if not self.quantized:
            return None
        return Encoding(*map(max, zip(*map(Encoding.of, self.matrices), strict=True)))

    def on_device(self, index: int, layout: Layout, bias: Array | None = None) -> Any:
        """The bias travels with the matrix, so another one makes the tensor anew."""
        key, stamp = (index, layout), None if bias is None else bias.tobytes()
        if key not in self._tensors or self._tensors[key][0] != stamp:
            self._tensors[key] = stamp, to_device(_arrange(self.matrices[index], bias, layout))
        return self._tensors[key][1]


def _arrange(matrix: Array | Quantized, bias: Array | None, layout: Layout) -> Array:
    """Stream after stream, each as (step across, step down, core, tile)."""
    rows = _rows(matrix.shape[0], layout).reshape(layout.across, layout.cores, layout.width)
    result = np.zeros(layout.across * layout.down * layout.cores * layout.tile, bfloat16)
    share = result.size // layout.cores
    for cores in layout.streams:
        own = rows[:, cores.start : cores.stop]
        part = result[cores.start * share : cores.stop * share]
        tiles = part.reshape(layout.across, layout.down, len(cores), -1).swapaxes(1, 2)
        bodies = _tiles(matrix, own.reshape(-1, layout.width), layout)
        # NumPy copies integers several times faster than bfloat16.
        tiles.view(np.uint16)[..., layout.head :] = bodies.reshape(*tiles.shape[:3], -1)
        if bias is not None:
            tiles[:, :, 0, : layout.width] = np.where(own < 0, bfloat16(0), bias[own])
    return result


def _rows(count: int, layout: Layout) -> Array:
    """The row of the matrix that each column of sums comes from, or -1."""
    columns = np.arange(layout.across * layout.cores * layout.width)
    if not layout.gated:
        return np.where(columns < count, columns, -1)
    panel, lane = np.divmod(columns, PANEL)
    output = panel // 2 * PANEL + lane
    return np.where(output < count // 2, output + panel % 2 * (count // 2), -1)


def _tiles(matrix: Array | Quantized, rows: Array, layout: Layout) -> Array:
    if isinstance(matrix, Quantized):
        assert layout.encoding
        return layout.encoding.tiles(matrix, rows, layout.depth)
    taken = padded(matrix.view(np.uint16)[rows.ravel()], (rows.size, layout.inputs))
    taken[rows.ravel() < 0] = 0
    return taken.reshape(len(rows), -1, PANEL, layout.down, layout.depth).transpose(0, 3, 1, 4, 2)
