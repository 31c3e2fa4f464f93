"""One way to run a convolution as matrix products: its streams, tables, weights and cost.

A core turns its window of the input into rows of patches, a band at a time, and multiplies them
by the weights. It does so in units of eight values, which are either eight channels at one tap,
or, when channels are few, eight neighbouring taps of one channel.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from iron_analyze.operators.common.convolution.geometry import (
    Convolution,
    Cut,
    Shape,
    Window,
    copied,
    cursor_moves,
    strides_of,
)
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    BAND,
    COLUMNS,
    LANES,
    PANEL,
    ROWS,
    Loop,
    Machine,
    Plan,
    ceil_div,
    fits_core,
    in_columns,
    round_up,
)
from iron_analyze.operators.common.streams import Flow, Loops, Stream
from iron_analyze.operators.common.weights import padded, weight_tiles

_FIXED_SETTINGS = 22


@dataclass(frozen=True)
class Spread:
    """Who makes which outputs. Cores that share positions get the same windows."""

    convolution: Convolution
    images: Cut
    cuts: tuple[Cut, ...]
    #: Streams of weights, the cores that split each, and the output channels of a core's tile.
    weight_streams: int
    sharing: int
    channels: int

    @functools.cached_property
    def positions(self) -> int:
        return self.cuts[1].computed * self.cuts[2].computed

    @functools.cached_property
    def results(self) -> int:
        """Of each channel of a tile."""
        return self.cuts[1].results * self.cuts[2].results

    @functools.cached_property
    def position_parts(self) -> int:
        return math.prod(cut.parts for cut in (self.images, *self.cuts))

    @functools.cached_property
    def position_steps(self) -> int:
        return math.prod(cut.steps for cut in (self.images, *self.cuts))

    @functools.cached_property
    def channel_parts(self) -> int:
        return self.weight_streams * self.sharing

    @functools.cached_property
    def channel_steps(self) -> int:
        return ceil_div(self.convolution.out_channels, self.channel_parts * self.channels)

    @functools.cached_property
    def tiles(self) -> int:
        return self.convolution.groups * self.channel_steps * self.position_steps

    @functools.cached_property
    def height(self) -> int:
        return round_up(self.positions, ROWS)

    @functools.cached_property
    def width(self) -> int:
        """Each panel of channels is followed by those of its other phases."""
        return round_up(round_up(self.channels, PANEL) * self.convolution.phases, COLUMNS)

    @functools.cached_property
    def output_shape(self) -> Shape:
        channels = self.channel_steps * self.channel_parts * self.channels
        outer = self.convolution.output_shape[:2]
        return *outer, channels, *(cut.covered * cut.axis.phases for cut in self.cuts)

    @functools.cached_property
    def starts(self) -> list[Shape]:
        """The first image and output of each part of the positions."""
        return list(itertools.product(*(cut.starts for cut in (self.images, *self.cuts))))

    def cores_of(self, position_part: int) -> range:
        return range(position_part * self.channel_parts, (position_part + 1) * self.channel_parts)

    def tile_loops(self, group: int, channels: int, image: int, axes: Shape) -> Loops:
        """The loops over output tiles, in a tensor that each step moves through by these."""
        pairs = zip((self.images, *self.cuts), (image, *axes), strict=True)
        outer = (self.convolution.groups, group), (self.channel_steps, channels)
        return *outer, *((cut.steps, cut.tile * stride) for cut, stride in pairs)

    @functools.cached_property
    def output_streams(self) -> tuple[Stream, ...]:
        image, group, channel, *axes = strides_of(self.output_shape)
        share = self.channels * channel
        moves = tuple(cut.axis.phases * by for cut, by in zip(self.cuts, axes, strict=True))
        outer = self.tile_loops(group, self.channel_parts * share, image, moves)
        inner = (self.cuts[1].results, axes[1]), (self.cuts[2].results, 1)
        return tuple(
            Stream(
                joined[0] * share + sum(map(int.__mul__, starts, (image, *moves))),
                (*outer, (len(joined) * self.channels, channel), *inner),
                tuple((self.cores_of(part)[index],) for index in joined),
            )
            for part, starts in enumerate(self.starts)
            for joined in in_columns(self.cores_of(part))
        )


@dataclass(frozen=True)
class Dense:
    """At each step a core takes `planes` input channels, and their weights in chunks of units."""

    spread: Spread
    window: Window
    #: Whether a unit is eight channels.
    interleaved: bool
    planes: int
    chunk: int = 1
    output_buffers: int = 1

    @property
    def input_shape(self) -> Shape:
        return self.window.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.spread.output_shape

    @property
    def _taps_in_unit(self) -> int:
        return 1 if self.interleaved or self.window.cuts[2].axis.dilation > 1 else PANEL

    @property
    def _unit_grid(self) -> Shape:
        """The units of a step, by channel, row and column of the kernel."""
        _, y, x = self.window.cuts
        channels = self.planes // PANEL if self.interleaved else self.planes
        return channels, y.taps, ceil_div(x.taps, self._taps_in_unit)

    @functools.cached_property
    def units(self) -> int:
        return math.prod(self._unit_grid)

    @property
    def _step_grid(self) -> Shape:
        """The steps of a tile, by depth and row of the kernel and by channel."""
        z, y, _ = self.window.cuts
        channels = ceil_div(self.window.convolution.in_channels, self.planes)
        return z.axis.kernel, y.axis.kernel // y.taps, channels

    @property
    def _chunks(self) -> int:
        return ceil_div(self.units, self.chunk)

    @property
    def _weight_tile(self) -> int:
        return round_up(self.spread.width, LANES) + self.chunk * PANEL * self.spread.width

    @property
    def _is_direct(self) -> bool:
        """Whether the interleaved window is itself the matrix of patches."""
        window, (_, y, x) = self.window, self.window.cuts
        is_plain = y.taps == x.taps == 1 and window.strides == (1, 1)
        return self.interleaved and is_plain and (y.computed == 1 or x.computed == window.columns)

    @property
    def _plane(self) -> int:
        """From one channel to the next in scratch memory, or from one panel, in rows."""
        if not self.interleaved:
            return self.window.size
        return round_up(max(self.window.size, self.spread.height * self._is_direct), ROWS)

    @functools.cached_property
    def _staged(self) -> int:
        """Scratch memory starts with the window. The kernel may run over by a vector or two."""
        return round_up(self.planes * self._plane, LANES) + 2 * LANES

    @property
    def _scratch(self) -> int:
        """A band of patches follows the window. In the end, the results replace both."""
        patches = 0 if self._is_direct else BAND * self.chunk * PANEL
        results = round_up(self.spread.channels, PANEL) * self.spread.results + 2 * LANES
        return max(self._staged + patches, results)

    @property
    def _sums(self) -> int:
        """The last panel is read in blocks of LANES rows."""
        return self.spread.height * self.spread.width + -self.spread.height % LANES * PANEL

    @property
    def _is_aligned(self) -> bool:
        """Whether every unit is whole, and lies at a multiple of its size."""
        window, x = self.window, self.window.cuts[2]
        sizes = (window.columns, x.axis.stride, x.taps, self._taps_in_unit)
        return self.interleaved or all(size % PANEL == 0 for size in sizes)

    @property
    def fits(self) -> bool:
        spread = self.spread
        tiles = [self.planes * self.window.size, self._weight_tile] * 2
        tiles += [spread.channels * spread.results] * self.output_buffers
        tables = _FIXED_SETTINGS + round_up(spread.height, BAND) + 2 * self.units
        tables += round_up(spread.results, LANES) * (spread.convolution.phases > 1)
        return fits_core(tiles, self._scratch, self._sums, tables)

    def cycles(self, machine: Machine) -> float:
        """Of each core, roughly."""
        spread = self.spread
        depth = self.units * PANEL / self._chunks
        chunk = machine.multiply_cycles(spread.height, depth, spread.width) + 80
        if not self._is_direct:
            per_unit = 5 if self._is_aligned else 13
            chunk += ceil_div(spread.height, PANEL) * (40 + depth / PANEL * per_unit)
        step = self._chunks * chunk + 150 + self._staging_cycles()
        blocks = ceil_div(spread.channels, PANEL) * ceil_div(spread.results, LANES)
        tile = 80 * blocks + spread.height * spread.width / 14 + 4 * spread.width + 150
        return spread.tiles * (math.prod(self._step_grid) * step + tile)

    def _staging_cycles(self) -> float:
        window = self.window
        blocks, rest = divmod(window.size, COLUMNS)
        cycles = self.planes * window.size / 14
        if self.interleaved:
            cycles = self.planes / PANEL * (blocks * 18 + 31 if rest else blocks * 9)
        edges = self._unit_grid[0] * (window.rows + window.columns / 4 + 20)
        return cycles + edges * window.convolution.reads_padding * (1.5 if self.interleaved else 6)

    def copied(self) -> int:
        convolution = self.window.convolution
        inputs = copied(convolution.input_shape, self.input_shape)
        return inputs + copied(convolution.output_shape, self.output_shape)

    def plan(self, machine: Machine, with_tables: bool = True) -> Plan:
        spread, window = self.spread, self.window
        z, y, _ = window.convolution.axes
        depths, rows, channels = self._step_grid
        repeats = window.convolution.groups * spread.channel_steps * spread.images.steps
        origins = [(0, 0, *window.origin(starts[1:])) for starts in spread.starts]
        return Plan(
            self._inputs(),
            self._weights(),
            Flow(spread.channels * spread.results, spread.output_streams, self.output_buffers),
            tile_loops=(Loop(repeats, cursor_moves(0, 0)), *window.tile_loops()),
            step_loops=(
                Loop(depths, cursor_moves(0, z.dilation, step=1)),
                Loop(rows, cursor_moves(1, y.dilation, step=1)),
                Loop(channels, (1, self.planes, 0, 0, 0)),
            ),
            chunks=self._chunks,
            cursors=tuple(origin for origin in origins for _ in range(spread.channel_parts)),
            settings=self._settings() if with_tables else (),
            scratch=self._scratch,
            sums=self._sums,
            bfp16=machine.bfp16,
        )

    def _inputs(self) -> Flow:
        spread, window = self.spread, self.window
        image, group, channel, *strides = strides_of(self.input_shape)
        z, y, _ = axes = window.convolution.axes
        moves = tuple(axis.stride * stride for axis, stride in zip(axes, strides, strict=True))
        taps = (z.dilation * strides[0], y.dilation * strides[1], self.planes * channel)
        loops = spread.tile_loops(group, 0, image, moves)
        loops += *zip(self._step_grid, taps, strict=True), (self.planes, channel), *window.loops()
        streams = (
            Stream(
                first * image + window.offset(tuple(starts)), loops, (tuple(spread.cores_of(i)),)
            )
            for i, (first, *starts) in enumerate(spread.starts)
        )
        return Flow(self.planes * window.size, tuple(streams))

    def _weights(self) -> Flow:
        spread = self.spread
        run = math.prod(self._step_grid) * self._chunks * spread.sharing * self._weight_tile
        loops = (*spread.tile_loops(spread.channel_steps * run, run, 0, (0, 0, 0)), (run, 1))
        share = spread.convolution.groups * spread.channel_steps * run
        users = list(zip(*map(spread.cores_of, range(spread.position_parts)), strict=True))
        streams = (
            Stream(i * share, loops, tuple(users[i * spread.sharing : (i + 1) * spread.sharing]))
            for i in range(spread.weight_streams)
        )
        return Flow(self._weight_tile, tuple(streams))

    def _settings(self) -> tuple[int, ...]:
        """In the order of `Dense` in dense.h, and then its tables."""
        spread, window = self.spread, self.window
        (_, y, x), (down, across) = window.cuts, window.strides
        plane, pitch, unit = self._plane, window.columns, PANEL if self.interleaved else 1
        positions = [0] * round_up(spread.height, BAND)
        for row, column in itertools.product(range(y.useful), range(x.useful)):
            positions[row * x.computed + column] = unit * (row * down * pitch + column * across)
        offsets, masks, in_unit = [], [], self._taps_in_unit
        for channel, row, column in itertools.product(*map(range, self._unit_grid)):
            tap = row * y.axis.dilation * pitch + column * in_unit * x.axis.dilation
            offsets.append(unit * (channel * plane + tap))
            masks.append((2 ** min(in_unit, x.taps - column * in_unit) - 1) * 0x01010101)
        return (
            *window.settings,
            *(window.convolution.in_channels, self.planes, plane, self._staged),
            *(
                self.interleaved,
                self._is_aligned,
                self._is_direct,
                window.convolution.reads_padding,
            ),
            *(self.units, self.chunk, spread.height, spread.width),
            *(spread.channels, spread.results, window.convolution.phases),
            *positions,
            *offsets,
            *masks,
            *self._result_offsets(),
        )

    def _result_offsets(self) -> list[int]:
        """Where each result lies among the sums of a panel of channels and its phases."""
        spread, (_, y, x) = self.spread, self.window.cuts
        if spread.convolution.phases == 1:
            return []
        rows, columns = (
            [divmod(index + cut.axis.skipped, cut.axis.phases) for index in range(cut.results)]
            for cut in (y, x)
        )
        offsets = [
            PANEL * ((down * x.axis.phases + across) * spread.height + row * x.computed + column)
            for (row, down), (column, across) in itertools.product(rows, columns)
        ]
        return offsets + [0] * (-len(offsets) % LANES)

    @property
    def weight_layout(self) -> Shape:
        spread = self.spread
        dealt = spread.convolution.groups, spread.weight_streams, spread.sharing, spread.channels
        return (
            *dealt,
            spread.convolution.phases,
            self.interleaved,
            self.planes,
            self.chunk,
            *self._unit_grid,
        )

    def arrange(self, weight: Array, bias: Array) -> Array:
        """`weight` is (groups, out * phases, in, z, y, x), and `bias` (groups, out)."""
        units = self._as_units(weight)
        *outer, steps, _ = units.shape
        units = padded(units, (*outer, steps, self._chunks * self.chunk * PANEL))
        units = self._dealt(units.reshape(*outer, steps * self._chunks, -1))
        bias = self._dealt(np.repeat(bias, self.spread.convolution.phases, axis=1)[..., None, None])
        # Stream, group, step over outputs, chunk, core.
        return weight_tiles(
            units.transpose(2, 0, 1, 5, 3, 6, 4), bias[..., 0].transpose(2, 0, 1, 5, 3, 4)
        )

    def _dealt(self, rows: Array) -> Array:
        """(groups, out * phases, ...) as (groups, step, stream, core, column of a tile, ...)."""
        spread, phases = self.spread, self.spread.convolution.phases
        groups, _, *rest = rows.shape
        dealt = (groups, spread.channel_steps, spread.weight_streams, spread.sharing)
        rows = padded(rows, (groups, spread.output_shape[2] * phases, *rest))
        rows = rows.reshape(*dealt, spread.channels, phases, *rest)
        rows = padded(rows, (*dealt, round_up(spread.channels, PANEL), phases, *rest))
        rows = rows.reshape(*dealt, -1, PANEL, phases, *rest).swapaxes(5, 6)
        return padded(rows.reshape(*dealt, -1, *rest), (*dealt, spread.width, *rest))

    def _as_units(self, weight: Array) -> Array:
        """As (groups, out, step, the values of its units)."""
        groups, outputs, _, _, _, width = weight.shape
        (depths, rows, channels), (blocks, taps, columns) = self._step_grid, self._unit_grid
        shape = (groups, outputs, channels * self.planes, depths, rows * taps)
        if self.interleaved:
            split = (groups, outputs, channels, blocks, PANEL, depths, rows, taps, width)
            units = padded(weight, (*shape, width)).reshape(split)
            units = units.transpose(0, 1, 5, 6, 2, 3, 7, 8, 4)
        else:
            split = (groups, outputs, channels, blocks, depths, rows, taps, columns)
            units = padded(weight, (*shape, columns * self._taps_in_unit)).reshape(*split, -1)
            units = padded(units, (*split, PANEL)).transpose(0, 1, 4, 5, 2, 3, 6, 7, 8)
        flat: Array = np.ascontiguousarray(units)
        return flat.reshape(groups, outputs, depths * rows * channels, -1)
