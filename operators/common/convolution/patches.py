"""How a core finds, in its window of the input, the rows of patches that it multiplies.

A patch comes in units of eight values. These are either eight channels at one tap, for which
the core interleaves the channels, or, when those are few, eight neighbouring taps of one channel.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from iron_analyze.operators.common.convolution.geometry import Shape, Window
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import BAND, COLUMNS, LANES, PANEL, ROWS, ceil_div, round_up
from iron_analyze.operators.common.streams import WORD
from iron_analyze.operators.common.weights import padded


@dataclass(frozen=True)
class Patches:
    """At each step a core is sent the windows of `planes` channels."""

    window: Window
    planes: int
    interleaved: bool
    #: At a stride of one or two, the interleaved window can be multiplied where it lies.
    #: Otherwise patches are gathered, band by band.
    in_place: bool = False

    @functools.cached_property
    def sent(self) -> int:
        """Fewer than `planes` if all the channels do not fill one unit."""
        channels = round_up(self.window.convolution.in_channels, WORD)
        return channels if self.interleaved and channels < PANEL else self.planes

    @functools.cached_property
    def _is_flat(self) -> bool:
        """Whether every position of the window is a patch, even those between two rows."""
        return self.in_place and self.window.strides[1] == 1

    @functools.cached_property
    def _pitch(self) -> int:
        """From one row of outputs to the next, among the rows of patches."""
        if self._is_flat:
            return self.window.columns
        return round_up(self.window.cuts[2].computed, ROWS if self.in_place else 1)

    @functools.cached_property
    def height(self) -> int:
        _, y, x = self.window.cuts
        return round_up((y.computed - 1) * self._pitch + x.computed, ROWS)

    @functools.cached_property
    def _taps_in_unit(self) -> int:
        return 1 if self.interleaved or self.window.cuts[2].axis.dilation > 1 else PANEL

    @functools.cached_property
    def unit_grid(self) -> Shape:
        """The units of a step, by channel, row and column of the kernel."""
        _, y, x = self.window.cuts
        channels = self.planes // PANEL if self.interleaved else self.planes
        return channels, y.taps, ceil_div(x.taps, self._taps_in_unit)

    @functools.cached_property
    def units(self) -> int:
        return math.prod(self.unit_grid)

    @functools.cached_property
    def step_grid(self) -> Shape:
        """The steps of a tile, by depth and row of the kernel and by channel."""
        z, y, _ = self.window.cuts
        channels = ceil_div(self.window.convolution.in_channels, self.planes)
        return z.axis.kernel, y.axis.kernel // y.taps, channels

    @functools.cached_property
    def _plane(self) -> int:
        """From one channel to the next in scratch memory, or from one panel, in rows."""
        return round_up(self.window.size, ROWS) if self.interleaved else self.window.size

    @functools.cached_property
    def staged(self) -> int:
        """The scratch memory of the window, and of what is read past its end and not used."""
        _, y, x = self.window.cuts
        unused = self.height - (y.useful - 1) * self._pitch - x.useful if self._is_flat else 0
        return round_up(self.planes * self._plane + unused * PANEL, LANES) + 2 * LANES

    @property
    def _is_aligned(self) -> bool:
        """Whether every unit is whole, and lies at a multiple of its size."""
        x = self.window.cuts[2]
        sizes = (self.window.columns, x.axis.stride, x.taps, self._taps_in_unit)
        return self.interleaved or all(size % PANEL == 0 for size in sizes)

    @functools.cached_property
    def is_scattered(self) -> bool:
        """Whether a table must tell where among the sums each result lies."""
        _, y, x = self.window.cuts
        return self.window.convolution.phases > 1 or (y.tile > 1 and self._pitch != x.tile)

    @functools.cached_property
    def staging_cycles(self) -> float:
        window = self.window
        blocks, rest = divmod(window.size - window.is_skewed, COLUMNS)
        cycles = self.planes * window.size / 14
        if self.interleaved:
            cycles = self.planes / PANEL * (blocks * 18 + 31 if rest else blocks * 9)
        edges = self.unit_grid[0] * (window.rows + window.columns / 4 + 10)
        clearing = 100 + edges * (1.5 if self.interleaved else 6)
        return 100 + cycles + clearing * window.convolution.reads_padding

    def gathering_cycles(self, units: float) -> float:
        each = 5 if self._is_aligned else 13
        return 0 if self.in_place else ceil_div(self.height, PANEL) * (50 + units * each)

    @property
    def settings(self) -> tuple[int, ...]:
        """In the order of `Patches` in patches.h."""
        window, convolution = self.window, self.window.convolution
        sizes = (
            convolution.in_channels,
            self.planes,
            self._plane,
            self.staged,
            self.units,
            self.height,
        )
        flags = (
            self.in_place * window.strides[1],
            self.interleaved,
            self._is_aligned,
            self.is_scattered,
        )
        return *window.settings, *sizes, *flags, window.is_skewed, convolution.reads_padding

    def table_size(self, chunk: int) -> int:
        _, y, x = self.window.cuts
        gathering = self.units + round_up(self.height, BAND) + chunk
        results = round_up(y.results * x.results, LANES)
        return self.units + gathering * (not self._is_flat) + results * self.is_scattered

    def tables(self, chunk: int) -> list[int]:
        """In the order of `Tables` in dense.h, for chunks of so many units."""
        window, (_, y, x), (down, across) = self.window, self.window.cuts, self.window.strides
        size, in_unit = PANEL if self.interleaved else 1, self._taps_in_unit
        tables, masks = [], []
        for channel, row, column in itertools.product(*map(range, self.unit_grid)):
            tap = row * y.axis.dilation * window.columns + column * in_unit * x.axis.dilation
            tables.append(size * (channel * self._plane + tap))
            masks.append((2 ** min(in_unit, x.taps - column * in_unit) - 1) * 0x01010101)
        if not self._is_flat:
            positions = [0] * round_up(self.height, BAND)
            for row, column in itertools.product(range(y.useful), range(x.useful)):
                at = row * down * window.columns + column * across
                positions[row * self._pitch + column] = size * at
            tables += [*masks, *positions, *(unit * BAND * PANEL for unit in range(chunk))]
        return tables + self._result_offsets() if self.is_scattered else tables

    def _result_offsets(self) -> list[int]:
        """Where each result lies among the sums of a panel of channels and its phases."""
        _, y, x = self.window.cuts
        rows, columns = (
            [divmod(index + cut.axis.skipped, cut.axis.phases) for index in range(cut.results)]
            for cut in (y, x)
        )
        offsets = [
            PANEL * ((down * x.axis.phases + across) * self.height + row * self._pitch + column)
            for (row, down), (column, across) in itertools.product(rows, columns)
        ]
        return offsets + [0] * (-len(offsets) % LANES)

    def as_units(self, weight: Array) -> Array:
        """(groups, out, in, z, y, x) as (groups, out, step, the values of its units)."""
        groups, outputs, _, _, _, width = weight.shape
        (depths, rows, channels), (blocks, taps, columns) = self.step_grid, self.unit_grid
        shape = (groups, outputs, channels * self.planes, depths, rows * taps)
        if self.interleaved:
            split: Shape = (groups, outputs, channels, blocks, PANEL, depths, rows, taps, width)
            units = padded(weight, (*shape, width)).reshape(split)
            units = units.transpose(0, 1, 5, 6, 2, 3, 7, 8, 4)
        else:
            split = (groups, outputs, channels, blocks, depths, rows, taps, columns)
            units = padded(weight, (*shape, columns * self._taps_in_unit)).reshape(*split, -1)
            units = padded(units, (*split, PANEL)).transpose(0, 1, 4, 5, 2, 3, 6, 7, 8)
        flat: Array = np.ascontiguousarray(units)
        return flat.reshape(groups, outputs, depths * rows * channels, -1)
