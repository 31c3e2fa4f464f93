"""The definition of both pools in float64, one window at a time along each axis."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def pool(
    kind: str,
    x: ArrayLike,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    **sizes: Any,
) -> NDArray[np.float64]:
    """`kind` is max or avg, and the settings are those of its operator."""
    y = np.asarray(x, np.float64)
    rank = y.ndim - 2
    for axis in range(rank):
        own = {name: int(np.resize(value, rank)[axis]) for name, value in sizes.items()}
        lines, results = np.moveaxis(y, axis + 2, 0), []
        for taps in _windows(len(lines), ceil_mode, **own):
            values = lines[taps[(taps >= 0) & (taps < len(lines))]]
            if kind == "max":
                results.append(values.max(0, initial=-np.inf))
            else:
                count = len(taps if count_include_pad else values)
                results.append(values.sum(0) / (1 if divisor else count))
        y = np.stack(results, axis + 2)
    return y / (divisor or 1)


def _windows(
    size: int,
    ceil_mode: bool,
    kernel: int = 1,
    stride: int = 0,
    padding: int = 0,
    dilation: int = 1,
    output_size: int = 0,
) -> Iterator[NDArray[Any]]:
    """The positions under each window, in the input and its padding."""
    if output_size:
        for i in range(output_size):
            yield np.arange(i * size // output_size, math.ceil((i + 1) * size / output_size))
        return
    stride = stride or kernel
    # With ceil_mode the last window may overhang the padding, but it may not start there.
    for start in range(-padding, size + padding * (not ceil_mode), stride):
        taps = start + np.arange(kernel) * dilation
        if taps[-1] < size + padding + ceil_mode * (stride - 1):
            yield taps[taps < size + padding]
