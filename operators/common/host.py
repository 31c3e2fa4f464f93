"""Moves tensors to and from the device, and counts the copies that the host makes on the way.

Handing over a contiguous array is not counted, as every design needs it and a tensor may as
well live on the device. Padding or reordering one is.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_recordings: list[list[int]] = []


@contextmanager
def record_copies() -> Iterator[list[int]]:
    """Yields a list that gains the bytes read and written by each copy inside the block."""
    copies: list[int] = []
    _recordings.append(copies)
    try:
        yield copies
    finally:
        _recordings.pop()


def counted(copy: Array) -> Array:
    """Marks `copy` as activations that the host has just padded or reordered."""
    for recording in _recordings:
        recording.append(2 * copy.nbytes)
    return copy


def to_device(array: Array, shape: Sequence[int] = (), size: int = 0, start: int = 0) -> Any:
    """A flat tensor that holds `array`, padded to `shape`, at `start`. The rest is zeros.

    If `size` is given, it has just so many elements: the design reads no further.
    """
    from aie import iron

    shape = tuple(shape) or array.shape
    end = start + math.prod(shape)
    flat = np.zeros(max(size, end), array.dtype)
    placed = flat[start:end].reshape(shape)[tuple(map(slice, array.shape))]
    placed[...] = array
    if not (placed.flags.c_contiguous and array.flags.c_contiguous):
        counted(placed)
    return iron.tensor(flat[: size or end], dtype=array.dtype)


def from_device(tensor: Any, shape: Sequence[int], padded_shape: Sequence[int] = ()) -> Array:
    """The array of `shape` with which a flat tensor starts, without its padding."""
    padded_shape = padded_shape or shape
    padded = tensor.numpy()[: math.prod(padded_shape)].reshape(padded_shape)
    wanted: Array = padded[tuple(map(slice, shape))]
    return wanted.copy() if wanted.flags.c_contiguous else counted(wanted.copy())
