"""Depthwise convolutions, which have no sum over channels for the matrix unit to do.

A core takes a few channels at a time, each as one padded plane. An output is then the same sum
of shifted inputs wherever it lies, so whole vectors are made regardless of where rows end.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from iron_analyze.operators.common.convolution.geometry import (
    Convolution,
    Cut,
    Shape,
    Window,
    cursor_moves,
    cuts_within,
    strides_of,
)
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    CORES_PER_COLUMN,
    LANES,
    Flows,
    Loop,
    Machine,
    Plan,
    are_aligned,
    balanced,
    ceil_div,
    fits_core,
    flow_seconds,
    round_up,
)
from iron_analyze.operators.common.streams import WORD, Flow, Loops, Stream
from iron_analyze.operators.common.weights import padded

# The outputs that the kernel makes at once.
_BLOCK = 4 * LANES
_POSITIONS = (64, 256, 512, 1024, 1536, 2048, 2560, 3200, 4096)
_CHANNELS = (2, 4, 8, 16, 32, 64, 256)
_FIXED_SETTINGS = 21
# With more for each channel, the matrix unit has enough to do.
_MOST_FILTERS = 8


@dataclass(frozen=True)
class Depthwise:
    """Each of `streams` is split between `sharing` cores, which take `planes` channels each.

    The batch counts as more channels.
    """

    window: Window
    streams: int
    sharing: int
    planes: int

    @property
    def _channels(self) -> int:
        return self.window.convolution.batch * self.window.convolution.groups

    @property
    def _channel_steps(self) -> int:
        return ceil_div(self._channels, self.streams * self.sharing * self.planes)

    @property
    def _filters(self) -> int:
        """Of each channel."""
        return self.window.convolution.out_channels

    @property
    def _results(self) -> int:
        return self.planes * self._filters * self._positions

    @property
    def _taps(self) -> int:
        return math.prod(cut.taps for cut in self.window.cuts)

    @property
    def _positions(self) -> int:
        return math.prod(cut.tile for cut in self.window.cuts)

    @property
    def output_shape(self) -> Shape:
        outer = self.window.convolution.output_shape[:3]
        return *outer, *(cut.covered for cut in self.window.cuts)

    @property
    def _pitch(self) -> int:
        """Between whole rows, the same zeros end one and begin the next."""
        x, columns = self.window.cuts[2], self.window.extents[1]
        if self.window.is_whole(x):
            columns = max(
                columns - x.axis.before, x.axis.before + x.axis.size, x.tile * x.axis.stride
            )
        return round_up(columns, x.axis.stride)

    @property
    def _flat_pitch(self) -> int:
        """From one row of outputs to the next, when they are made as one long row."""
        down, across = self.window.strides
        return self._pitch * down // across

    @property
    def _flat(self) -> int:
        _, y, x = self.window.cuts
        return round_up((y.tile - 1) * self._flat_pitch + x.tile, _BLOCK)

    @property
    def _areas(self) -> Shape:
        """The values in scratch memory: windows, a padded plane, its outputs, and all outputs."""
        window, (_, y, x) = self.window, self.window.cuts
        reach = (y.axis.reach - 1) * self._pitch + x.axis.reach
        canvas = self._flat * window.strides[1] + reach + self._pitch
        sizes = self.planes * window.size, canvas, self._flat, self._results
        return tuple(round_up(size, LANES) + 2 * LANES for size in sizes)

    @property
    def _weight_tile(self) -> int:
        """For all the cores of a stream: each filter's bias, and then its taps."""
        return round_up(self.sharing * self.planes * self._filters * (1 + self._taps), LANES)

    @property
    def fits(self) -> bool:
        tiles = [self.planes * self.window.size, self._weight_tile, self._results]
        return fits_core(tiles * 2, sum(self._areas), 0, _FIXED_SETTINGS + self._taps)

    def cycles(self) -> float:
        """Of each core, roughly."""
        window, (_, y, x) = self.window, self.window.cuts
        blocks = self._flat / _BLOCK * (self._taps * (6, 14)[x.axis.stride - 1] + 32)
        filtering = blocks + y.tile * ceil_div(x.tile, LANES) * 7 + 50
        plane = window.rows * ceil_div(window.columns, LANES) * 7 + 30 + self._filters * filtering
        tiles = self._channel_steps * math.prod(cut.steps for cut in window.cuts)
        return tiles * (self.planes * plane + self._areas[1] / 16 + 250)

    @property
    def flows(self) -> Flows:
        window, (_, y, x) = self.window, self.window.cuts
        *_, channel, _, row, _ = strides_of(window.input_shape)
        moves = (y.axis.stride * row, x.axis.stride)
        windows = window.loops(self.sharing * self.planes)
        inputs = self._flow(
            self.planes * window.size, channel, moves, windows, window.offset((0, 0, 0))
        )
        _, channel, plane, _, row, _ = strides_of(self.output_shape)
        results = (self.sharing * self.planes * self._filters, plane), (y.tile, row), (x.tile, 1)
        outputs = self._flow(self._results, channel, (row, 1), results)
        tile, steps = self._weight_tile, self._channel_steps
        loops = ((steps, tile), (y.steps * x.steps, 0), (tile, 1))
        weights = (
            Stream(i * steps * tile, loops, (tuple(self._cores(i)),)) for i in range(self.streams)
        )
        return inputs, Flow(tile, tuple(weights)), outputs

    def plan(self, machine: Machine) -> Plan:
        window, origin = self.window, self.window.origin((0, 0, 0))
        cursors = tuple((0, core * self.planes, *origin) for core in range(self.sharing))
        return Plan(
            *self.flows,
            tile_loops=(Loop(self._channel_steps, cursor_moves(0, 0)), *window.tile_loops()),
            step_loops=(),
            chunks=1,
            cursors=cursors * self.streams,
            settings=self._settings(),
            scratch=sum(self._areas),
            sums=0,
        )

    def _cores(self, stream: int) -> range:
        return range(stream * self.sharing, (stream + 1) * self.sharing)

    def _flow(self, tile: int, channel: int, moves: Shape, inner: Loops, offset: int = 0) -> Flow:
        count, steps = self.sharing * self.planes, self._channel_steps
        pairs = zip(self.window.cuts[1:], moves, strict=True)
        across = ((cut.steps, cut.tile * move) for cut, move in pairs)
        loops = ((steps, count * channel), *across, *inner)
        streams = (
            Stream(offset + i * steps * count * channel, loops, tuple(zip(self._cores(i))))
            for i in range(self.streams)
        )
        return Flow(tile, tuple(streams))

    def _settings(self) -> tuple[int, ...]:
        """In the order of `Depthwise` in depthwise.h, and then the offset of each tap."""
        window, (_, y, x) = self.window, self.window.cuts
        taps = itertools.product(range(y.taps), range(x.taps))
        return (
            *window.settings,
            *(cut.axis.before * window.is_whole(cut) for cut in (y, x)),
            *(self.planes, self._filters, self._taps, window.strides[1], self._pitch),
            *(y.tile, x.tile, self._flat_pitch, self._flat),
            *itertools.accumulate(self._areas[:3]),
            *(row * y.axis.dilation * self._pitch + at * x.axis.dilation for row, at in taps),
        )

    @property
    def weight_layout(self) -> Shape:
        return self._channels, self._filters, self.streams, self.sharing, self.planes

    def arrange(self, weight: Array, bias: Array) -> Array:
        """`weight` is (groups, filters, 1, 1, y, x), and `bias` (groups, filters)."""
        rows = np.concatenate([bias[..., None], weight.reshape(*bias.shape, -1)], axis=2)
        rows = rows.reshape(len(rows), -1)
        rows = np.tile(rows, (self.window.convolution.batch, 1))
        tiles = self.streams * self._channel_steps
        rows = padded(rows, (tiles * self.sharing * self.planes, rows.shape[1]))
        return padded(rows.reshape(tiles, -1), (tiles, self._weight_tile))


def best_depthwise(convolution: Convolution, machine: Machine) -> Depthwise | None:
    """None for what only the matrix products can run."""
    z, _, x = convolution.axes
    is_flat = z.size == z.out == z.kernel == 1 and not z.reads_padding
    is_depthwise = convolution.in_channels == convolution.phases == 1
    if not (is_flat and is_depthwise) or x.stride > 2 or convolution.out_channels > _MOST_FILTERS:
        return None
    timed = (
        (flow_seconds(flows, machine, each.cycles(), each.window.copied(each.output_shape)), each)
        for each in _options(convolution, machine)
        if each.fits and are_aligned(flows := each.flows)
    )
    return min(timed, key=lambda pair: pair[0], default=(0, None))[1]


def _options(convolution: Convolution, machine: Machine) -> Iterator[Depthwise]:
    z, y, x = convolution.axes
    channels = convolution.batch * convolution.groups
    cuts = {
        (Cut(z, 1), rows, columns)
        for most in _POSITIONS
        for columns in cuts_within(x, most, multiple=WORD)
        for rows in cuts_within(y, max(most // columns.tile, 1))
    }
    sharing = min(channels, CORES_PER_COLUMN)
    counts = {max(machine.columns * eighths // 8, 1) for eighths in (1, 2, 4, 5, 6, 7, 8)}
    for window in (
        window
        for each in sorted(cuts)
        for window in Window(convolution, each, x.size, is_copied=True).variants()
    ):
        for streams in sorted(counts):
            share = ceil_div(channels, streams * sharing)
            sizes = {1, *(balanced(share, most, by) for most in _CHANNELS for by in (1, WORD))}
            for planes in sorted(sizes):
                used = ceil_div(channels, round_up(share, planes) * sharing)
                yield Depthwise(window, used, sharing, planes)
