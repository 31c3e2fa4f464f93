"""What a core does to a tile: the kernel's calls, and the tables of addresses that they follow.

Lanes cannot be combined cheaply, so an axis is pooled while something long lies inside it.
The first axes are pooled as they lie. The tile is then transposed, which makes lanes of the
planes and of those axes, and is transposed back when the rest are pooled.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import LANES, ceil_div, round_up

#: The vectors that `combine` makes at once, and the rows that a transposition takes at once.
CHAINS, BAND = 4, 8
# Rough cycles, to rank plans: of a call, of a group of `combine` and each tap of it, of a band.
_CALL, _GROUP, _TAP, _BAND = 80, 50, 12, 70


class Combine(NamedTuple):
    """Pools the middle axis of (blocks, inputs, inner), and pads `inner` to whole vectors."""

    blocks: int
    pitch: int
    inner: int
    results: int
    taps: int
    #: Whether the table has weights.
    averages: bool

    @property
    def groups(self) -> int:
        return ceil_div(self.blocks * self.results * ceil_div(self.inner, LANES), CHAINS)

    @property
    def table_size(self) -> int:
        return self.groups * CHAINS * (self.taps + 2 * self.averages)

    @property
    def read(self) -> int:
        return self.blocks * self.pitch + LANES

    @property
    def written(self) -> int:
        return self.groups * CHAINS * LANES

    @property
    def cycles(self) -> int:
        return _CALL + self.groups * (_GROUP + self.taps * _TAP)

    def table(self, inputs: Array, divisors: Array) -> Array:
        """A row for each tile. `inputs` is (tiles, results, taps), with -1 where there is none."""
        starts = np.arange(self.blocks)[:, None] * self.pitch + np.arange(0, self.inner, LANES)
        inputs = inputs[:, None, :, None]
        # Address 0 is the neutral vector with which each scratch buffer starts.
        entries = np.where(inputs < 0, 0, LANES + starts[:, None, :, None] + inputs * self.inner)
        if self.averages:
            weights = _reciprocal_parts(divisors)[:, None, :, None]
            entries = np.concatenate(
                [np.broadcast_to(weights, (*entries.shape[:-1], 2)), entries], -1
            )
        tiles, width = len(entries), entries.shape[-1]
        table = np.zeros((tiles, self.groups * CHAINS, width), np.uint16)
        table[:, : entries[0].size // width] = entries.reshape(tiles, -1, width)
        return table.reshape(tiles, -1, CHAINS, width).swapaxes(2, 3).reshape(tiles, -1)


class Transpose(NamedTuple):
    """Between (rows, columns) and its transpose. The pitches are those of the two matrices."""

    rows: int
    columns: int
    pitch: int
    transposed_pitch: int
    back: bool

    @property
    def _sizes(self) -> tuple[int, int]:
        straight = round_up(self.rows, BAND) * self.pitch + 2 * LANES
        return straight, round_up(self.columns, LANES) * self.transposed_pitch

    @property
    def read(self) -> int:
        return self._sizes[self.back]

    @property
    def written(self) -> int:
        return self._sizes[not self.back]

    @property
    def cycles(self) -> int:
        return _CALL + ceil_div(self.columns, LANES) * (ceil_div(self.rows, BAND) + 1) * _BAND


Steps = tuple[Combine | Transpose, ...]


def ways(
    planes: int, box: Sequence[int], results: Sequence[int], taps: Sequence[int], averages: bool
) -> Iterator[Steps]:
    """One for each axis before which the tile may be transposed."""
    for turn in range(len(box)):
        steps: list[Combine | Transpose] = []
        blocks, pitch, rows, lanes = planes, math.prod(box), 0, 1
        for axis, count in enumerate(results):
            if axis == turn:
                rows, lanes = blocks, round_up(blocks, BAND)
                steps.append(Transpose(rows, math.prod(box[axis:]), pitch, lanes, back=False))
                blocks, pitch = 1, math.prod(box[axis:]) * lanes
            inner = math.prod(box[axis + 1 :]) * lanes
            steps.append(Combine(blocks, pitch, inner, count, taps[axis], averages))
            blocks, pitch = blocks * count, round_up(inner, LANES)
        yield (*steps, Transpose(rows, blocks, blocks, pitch, back=True))


def scratch_sizes(steps: Steps) -> tuple[int, int]:
    """Of the two buffers. The first step reads the first, and each reads what the last wrote."""
    sizes = [0, 0]
    for index, step in enumerate(steps):
        sizes[index % 2] = max(sizes[index % 2], step.read)
        sizes[1 - index % 2] = max(sizes[1 - index % 2], step.written)
    # One vector is the neutral one, and the last may be stored out of line.
    return round_up(sizes[0], LANES) + 2 * LANES, round_up(sizes[1], LANES) + 2 * LANES


def table_size(steps: Steps) -> int:
    return round_up(sum(step.table_size for step in steps if isinstance(step, Combine)), LANES)


def _reciprocal_parts(divisors: Array) -> Array:
    """The bits of two bfloat16 that add up to 1 / divisor.

    Both have its sign and neither is zero, so that an infinite input does not give NaN.
    """
    exact = (1 / divisors).astype(np.float32)
    high = (exact.view(np.uint32) - 1) >> 16
    low = exact - (high << 16).view(np.float32)
    return np.stack([high, (low.view(np.uint32) + 0x8000) >> 16], -1)
