"""One way to run a convolution as matrix products: its streams, weights and cost."""

import math
from dataclasses import dataclass

import numpy as np

from iron_analyze.operators.common.convolution.geometry import (
    Shape,
    Window,
    cursor_moves,
    strides_of,
)
from iron_analyze.operators.common.convolution.patches import Patches
from iron_analyze.operators.common.convolution.spread import Spread
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    BAND,
    COLUMNS,
    LANES,
    PANEL,
    Flows,
    Loop,
    Machine,
    Plan,
    ceil_div,
    fits_core,
    round_up,
)
from iron_analyze.operators.common.streams import Flow, Stream
from iron_analyze.operators.common.weights import padded, weight_tiles

_FIXED_SETTINGS = 24


@dataclass(frozen=True)
class Dense:
    """The weights of each step come in chunks of so many units."""

    spread: Spread
    patches: Patches
    chunk: int = 1
    output_buffers: int = 1

    @property
    def window(self) -> Window:
        return self.patches.window

    @property
    def output_shape(self) -> Shape:
        return self.spread.output_shape

    @property
    def _chunks(self) -> int:
        return ceil_div(self.patches.units, self.chunk)

    @property
    def _weight_tile(self) -> int:
        return round_up(self.spread.width, LANES) + self.chunk * PANEL * self.spread.width

    @property
    def _scratch(self) -> int:
        """A band of patches follows the window. In the end, the results replace both."""
        band = 0 if self.patches.in_place else BAND * self.chunk * PANEL
        results = round_up(self.spread.channels, PANEL) * self.spread.results + 2 * LANES
        return max(self.patches.staged + band, results)

    @property
    def _sums(self) -> int:
        """The last panel is read in blocks of LANES rows."""
        height = self.patches.height
        return height * self.spread.width + -height % LANES * PANEL

    @property
    def fits(self) -> bool:
        spread, patches = self.spread, self.patches
        tiles = [patches.sent * patches.window.size, self._weight_tile] * 2
        tiles += [spread.channels * spread.results] * self.output_buffers
        settings = _FIXED_SETTINGS + patches.table_size(self.chunk)
        return fits_core(tiles, self._scratch, self._sums, settings)

    def cycles(self, machine: Machine) -> float:
        """Of each core, roughly."""
        spread, patches = self.spread, self.patches
        units = patches.units / self._chunks
        chunk = machine.multiply_cycles(patches.height, units * PANEL, spread.width) + 70
        # Reading offsets from a table makes each block start later.
        chunk += ceil_div(patches.height, BAND) * (spread.width // COLUMNS * 12 + 10)
        step = self._chunks * (chunk + patches.gathering_cycles(units)) + patches.staging_cycles
        blocks = ceil_div(spread.channels, PANEL) * ceil_div(spread.results, LANES)
        finishing = 80 * blocks + 80 * ceil_div(spread.channels, PANEL) * patches.is_scattered
        tile = finishing + patches.height * spread.width / 14 + 2 * spread.width + 150
        return spread.tiles * (math.prod(patches.step_grid) * step + tile)

    @property
    def elements(self) -> int:
        """All that cross DRAM."""
        spread, patches = self.spread, self.patches
        readers = spread.position_parts * spread.convolution.bundle
        inputs = patches.sent * self.window.size * readers
        weights = self._chunks * self._weight_tile * spread.channel_parts
        outputs = spread.channels * spread.results * spread.position_parts * spread.channel_parts
        return spread.tiles * (math.prod(patches.step_grid) * (inputs + weights) + outputs)

    @property
    def flows(self) -> Flows:
        spread = self.spread
        outputs = Flow(spread.channels * spread.results, spread.output_streams, self.output_buffers)
        return self._inputs(), self._weights(), outputs

    def plan(self, machine: Machine) -> Plan:
        spread, patches, window = self.spread, self.patches, self.window
        z, y, _ = window.convolution.axes
        depths, rows, channels = patches.step_grid
        repeats = window.convolution.groups * spread.channel_steps * spread.images.steps
        origins = [(0, 0, *window.origin(starts[1:])) for starts in spread.starts]
        # In the order of `Dense` in dense.h.
        sizes = self.chunk, spread.width, spread.channels, spread.results, window.convolution.phases
        return Plan(
            *self.flows,
            tile_loops=(Loop(repeats, cursor_moves(0, 0)), *window.tile_loops()),
            step_loops=(
                Loop(depths, cursor_moves(0, z.dilation, step=1)),
                Loop(rows, cursor_moves(1, y.dilation, step=1)),
                Loop(channels, (1, patches.planes, 0, 0, 0)),
            ),
            chunks=self._chunks,
            cursors=tuple(origin for origin in origins for _ in range(spread.channel_parts)),
            settings=(*patches.settings, *sizes, *patches.tables(self.chunk)),
            scratch=self._scratch,
            sums=self._sums,
            bfp16=machine.bfp16,
        )

    def _inputs(self) -> Flow:
        spread, window = self.spread, self.window
        image, group, channel, *strides = strides_of(window.input_shape)
        z, y, _ = axes = window.convolution.axes
        moves = tuple(axis.stride * stride for axis, stride in zip(axes, strides, strict=True))
        taps = (z.dilation * strides[0], y.dilation * strides[1], self.patches.planes * channel)
        loops = spread.tile_loops(group, 0, image, moves)
        loops += tuple(zip(self.patches.step_grid, taps, strict=True))
        bundle = window.convolution.bundle, window.convolution.in_channels * channel
        loops += bundle, *window.loops(self.patches.sent)
        streams = (
            Stream(first * image + window.offset(tuple(starts)), loops, spread.readers_of(i))
            for i, (first, *starts) in enumerate(spread.starts)
        )
        return Flow(self.patches.sent * window.size, tuple(streams))

    def _weights(self) -> Flow:
        spread = self.spread
        run = math.prod(self.patches.step_grid) * self._chunks * spread.sharing * self._weight_tile
        loops = (*spread.tile_loops(spread.channel_steps * run, run, 0, (0, 0, 0)), (run, 1))
        share = spread.convolution.groups * spread.channel_steps * run
        users = list(zip(*map(spread.cores_of, range(spread.position_parts)), strict=True))
        streams = (
            Stream(i * share, loops, tuple(users[i * spread.sharing : (i + 1) * spread.sharing]))
            for i in range(spread.weight_streams)
        )
        return Flow(self._weight_tile, tuple(streams))

    @property
    def weight_layout(self) -> Shape:
        spread, convolution = self.spread, self.spread.convolution
        dealt = convolution.groups, spread.weight_streams, spread.sharing, spread.channels
        units = self.patches.interleaved, self.chunk, *self.patches.unit_grid
        return *dealt, convolution.phases, *units

    def arrange(self, weight: Array, bias: Array) -> Array:
        """`weight` is (groups, out * phases, in, z, y, x), and `bias` (groups, out)."""
        units = self.patches.as_units(weight)
        *outer, steps, _ = units.shape
        units = padded(units, (*outer, steps, self._chunks * self.chunk * PANEL))
        units = self.spread.dealt(units.reshape(*outer, steps * self._chunks, -1))
        bias = self.spread.dealt(
            np.repeat(bias, self.spread.convolution.phases, axis=1)[..., None, None]
        )
        # Stream, group, step over outputs, chunk, core.
        return weight_tiles(
            units.transpose(2, 0, 1, 5, 3, 6, 4), bias[..., 0].transpose(2, 0, 1, 5, 3, 4)
        )
