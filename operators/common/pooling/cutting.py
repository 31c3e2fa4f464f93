"""The ways to cut one axis of a pool into boxes."""

from collections.abc import Iterator

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import round_up
from iron_analyze.operators.common.pooling.boxes import Cut
from iron_analyze.operators.common.pooling.windows import Windows

# How much larger boxes may grow for being evenly spaced, which spares the host a copy.
_GROWTH = 1.5


def ways_to_cut(windows: Windows, unit: int, most: int) -> Iterator[tuple[Cut, Cut]]:
    """Of the inputs and the results, at about each power of two of results up to `most`.

    Where they can, boxes start and end on multiples of `unit`. DMA moves only equal boxes, so
    those of results may overlap; what two hold is computed alike by both.
    """
    count = len(windows)
    for step in _steps(count, unit, most):
        firsts = np.arange(count // step) * step
        extent = count - int(firsts[-1])
        held = firsts[:, None] + np.arange(extent)
        starts, ends = windows.anchors[held].min(1), windows.ends[held].max(1)
        yield _inputs(windows.size, starts, ends, unit), Cut(count, firsts, extent)


def _steps(count: int, unit: int, most: int) -> Iterator[int]:
    """In each octave, the step that wastes least on overlaps; and 1, which always fits."""
    yield 1
    for power in range(1, (min(count, most) - 1).bit_length() + 1):
        octave = range(1 << power, 1 << power - 1, -unit)
        if count in range(octave.stop + 1, octave.start + 1):
            yield count
        else:
            yield min(octave, key=lambda step: (count % step + 1) / step)


def _inputs(size: int, starts: Array, ends: Array, unit: int) -> Cut:
    extent = int((ends - starts).max())
    if len(starts) == 1 and size < 2 * extent:
        return Cut(size, np.zeros(1, int), size)
    step = round((starts[-1] - starts[0]) / max(len(starts) - 1, 1) / unit) * unit
    even = np.arange(len(starts)) * step
    even += (starts - even).min()
    if (grown := int((ends - even).max())) <= _GROWTH * extent:
        starts, extent = even, grown
    return Cut(size, starts, round_up(extent, unit))
