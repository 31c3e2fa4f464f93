"""Moves between positions in a tensor and offsets in its storage.

An index is an array with a row per axis and a column per element.
"""

import numpy as np
from numpy.typing import NDArray

from iron_analyze.scan.trace.graph import Layout

Integers = NDArray[np.int64]


def offsets_of(layout: Layout, index: Integers) -> Integers:
    """Storage offsets of `index`, which may belong to a tensor that `layout` broadcasts to."""
    strides = [stride if n > 1 else 0 for n, stride in zip(*layout[:2], strict=True)]
    trailing = index[len(index) - len(strides) :]
    offsets: Integers = layout.offset + np.array(strides, dtype=np.int64) @ trailing
    return offsets


def index_of(layout: Layout, offsets: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """The index of each offset, and whether `layout` covers that offset at all."""
    index = np.zeros((len(layout.shape), len(offsets)), dtype=np.int64)
    rest = offsets - layout.offset
    covered = rest >= 0
    for axis in sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis]):
        if layout.shape[axis] > 1 and layout.strides[axis]:
            index[axis], rest = np.divmod(rest, layout.strides[axis])
            covered &= index[axis] < layout.shape[axis]
    return index, covered & (rest == 0)


def flat_index(shape: tuple[int, ...], positions: Integers) -> Integers:
    """The index of the elements at `positions` in row-major order."""
    if not shape:
        return np.zeros((0, len(positions)), dtype=np.int64)
    return np.array(np.unravel_index(positions, shape), dtype=np.int64)


def split_by_piece(
    shapes: list[tuple[int, ...]], axis: int, index: Integers
) -> list[tuple[int, NDArray[np.bool_], Integers]]:
    """For a concatenation: each piece that `index` reads, which columns, and where in the piece."""
    found, start = [], 0
    for piece, shape in enumerate(shapes):
        length = shape[axis] if len(shape) == len(index) else 0
        inside = (index[axis] >= start) & (index[axis] < start + length)
        if inside.any():
            local = index[:, inside]
            local[axis] -= start
            found.append((piece, inside, local))
        start += length
    return found
