"""Chooses how a matrix product is cut up and dealt to the cores.

The cores form a grid. Each row of it gets the same tiles of x, and each column the same tiles
of w, so a core makes a tile of the result from one stream of each.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from iron_analyze.operators.common.plan import (
    BAND,
    COLUMNS,
    CORES_PER_COLUMN,
    LANES,
    ROWS,
    Loop,
    Machine,
    Plan,
    balanced,
    ceil_div,
    fits_core,
    in_columns,
    round_up,
)
from iron_analyze.operators.common.streams import WORD, Flow, Loops, Stream

_WIDTHS = (16, 32, 48, 64, 80, 96, 128)
_DEPTHS = (32, 48, 64, 80, 96, 128, 192, 256)
_HEIGHTS = (4, 8, 16, 32, 48, 64, 80, 96, 128, 192, 256)
# Packed weights are ordered once, to suit both decoding and a prompt.
_USUAL_ROWS = (1, 64, 160, 512)


class Layout(NamedTuple):
    """`grid_columns` streams each bring a span of w's columns, in tiles of `depth` by `width`."""

    in_features: int
    out_features: int
    depth: int
    width: int
    grid_columns: int
    #: Whether the host has put the tiles in panels, each after its bias.
    packed: bool

    @property
    def depth_steps(self) -> int:
        return ceil_div(self.in_features, self.depth)

    @property
    def width_steps(self) -> int:
        return ceil_div(self.out_features, self.grid_columns * self.width)

    @property
    def span(self) -> int:
        return self.width_steps * self.width

    @property
    def in_pitch(self) -> int:
        return round_up(self.in_features, WORD)

    @property
    def out_pitch(self) -> int:
        return max(round_up(self.out_features, WORD), self.span)

    @property
    def starts(self) -> list[int]:
        """The last span overlaps the one before, so that it ends with the row."""
        return [min(i * self.span, self.out_pitch - self.span) for i in range(self.grid_columns)]

    @property
    def tile(self) -> int:
        return self.depth * self.width + round_up(self.width, LANES) * self.packed


class Tiling(NamedTuple):
    layout: Layout
    batch: int
    rows: int
    height: int
    grid_rows: int
    output_buffers: int

    @property
    def height_steps(self) -> int:
        return ceil_div(self.rows, self.grid_rows * self.height)

    @property
    def scratch(self) -> int:
        layout = self.layout
        return self.height * layout.depth + layout.tile * (not layout.packed)

    @property
    def fits(self) -> bool:
        layout, sums = self.layout, self.height * self.layout.width
        tiles = [self.height * layout.depth, layout.tile] * 2 + [sums] * self.output_buffers
        return fits_core(tiles, self.scratch, sums, len(self.settings))

    @property
    def settings(self) -> tuple[int, ...]:
        """In the order of `Settings` in kernel.cc."""
        layout = self.layout
        return self.height, layout.depth, layout.width, layout.in_features, layout.packed

    @property
    def _transfers_by_order(self) -> tuple[int, int]:
        """For x and w, going across first or down first. A descriptor repeats only as a whole."""
        columns, across = self.layout.grid_columns, self.layout.width_steps
        return self.grid_rows * self.height_steps + columns, (self.grid_rows + columns) * across

    def seconds(self, machine: Machine) -> float:
        layout, height, grid_rows = self.layout, self.height, self.grid_rows
        x_tile, y_tile = height * layout.depth, height * layout.width
        tiles = self.batch * self.height_steps * layout.width_steps
        steps = tiles * layout.depth_steps
        staging = self.scratch / 28 + layout.depth * 1.5 + 120
        cycles = steps * (machine.multiply_cycles(height, layout.depth, layout.width) + staging)
        cycles += tiles * (y_tile / 7 + layout.width * 5)
        x, w, y = steps * x_tile, steps * layout.tile, tiles * y_tile
        busiest = max(x, w, y * min(grid_rows, CORES_PER_COLUMN))
        moved = x * grid_rows + (w + y * grid_rows) * layout.grid_columns
        exposed = max(x_tile, layout.tile) + (y_tile if self.output_buffers > 1 else y)
        joins = layout.grid_columns * ceil_div(grid_rows, CORES_PER_COLUMN)
        transfers = self.batch * min(self._transfers_by_order) + joins
        is_padded = layout.out_pitch != layout.out_features and self.batch * self.rows > 1
        copied = self.batch * self.rows * layout.out_features * is_padded
        working_s = machine.seconds(cycles, busiest, moved, exposed)
        return working_s + machine.overhead_s(transfers, copied)

    def plan(self, machine: Machine) -> Plan:
        layout, rows = self.layout, self.grid_rows
        grid = [range(i * rows, (i + 1) * rows) for i in range(layout.grid_columns)]
        tiles = self.batch * self.height_steps * layout.width_steps
        return Plan(
            self._inputs(grid),
            self._weights(grid),
            self._outputs(grid),
            tile_loops=(Loop(tiles, (0,)),),
            step_loops=(Loop(layout.depth_steps, (layout.depth,)),),
            chunks=1,
            cursors=((0,),) * (rows * layout.grid_columns),
            settings=self.settings,
            scratch=self.scratch,
            sums=self.height * layout.width,
            bfp16=machine.bfp16,
        )

    def _over_tiles(self, matrix: int, row: int, across: int) -> Loops:
        """The loops over the tiles of the result, in a tensor that has these strides."""
        loops = (
            (self.height_steps, self.grid_rows * self.height * row),
            (self.layout.width_steps, across),
        )
        across_first, down_first = self._transfers_by_order
        return (self.batch, matrix), *(loops if across_first <= down_first else loops[::-1])

    def _inputs(self, grid: list[range]) -> Flow:
        layout, pitch = self.layout, self.layout.in_pitch
        loops = self._over_tiles(self.rows * pitch, pitch, 0)
        loops += (layout.depth_steps, layout.depth), (self.height, pitch), (layout.depth, 1)
        streams = (
            Stream(row * self.height * pitch, loops, (cores,))
            for row, cores in enumerate(zip(*grid, strict=True))
        )
        return Flow(self.height * layout.depth, tuple(streams))

    def _weights(self, grid: list[range]) -> Flow:
        layout, starts = self.layout, self.layout.starts
        if layout.packed:
            strip = layout.depth_steps * layout.tile
            share = layout.width_steps * strip
            starts = [share * column for column in range(len(grid))]
            loops = (*self._over_tiles(share * len(grid), 0, strip), (strip, 1))
        else:
            loops = self._over_tiles(layout.in_features * layout.out_features, 0, layout.width)
            loops += (layout.depth_steps * layout.depth, layout.out_features), (layout.width, 1)
        pairs = zip(starts, grid, strict=True)
        return Flow(layout.tile, tuple(Stream(at, loops, (tuple(cores),)) for at, cores in pairs))

    def _outputs(self, grid: list[range]) -> Flow:
        layout, pitch = self.layout, self.layout.out_pitch
        outer = self._over_tiles(self.rows * pitch, pitch, layout.width)
        streams = (
            Stream(
                start + joined[0] * self.height * pitch,
                (*outer, (len(joined) * self.height, pitch), (layout.width, 1)),
                tuple((cores[row],) for row in joined),
            )
            for start, cores in zip(layout.starts, grid, strict=True)
            for joined in in_columns(cores)
        )
        return Flow(self.height * layout.width, tuple(streams), self.output_buffers)


@functools.lru_cache(maxsize=1024)
def plan_product(
    batch: int, rows: int, in_features: int, out_features: int, packed: bool, machine: Machine
) -> tuple[Layout, Plan]:
    """Weights that are not `packed` come row by row, and need an even `out_features`."""
    sizes = _USUAL_ROWS if packed else (rows,)
    layout = _best_layout(batch, sizes, in_features, out_features, packed, machine)
    return layout, _best_tiling(layout, batch, rows, machine)[1].plan(machine)


@functools.lru_cache(maxsize=1024)
def _best_layout(
    batch: int,
    row_counts: tuple[int, ...],
    in_features: int,
    out_features: int,
    packed: bool,
    machine: Machine,
) -> Layout:
    layouts = set()
    for columns in range(1, machine.columns + 1):
        for most in _WIDTHS:
            width = balanced(ceil_div(out_features, columns), most, COLUMNS)
            used = ceil_div(out_features, round_up(ceil_div(out_features, columns), width))
            for depth in (balanced(in_features, most, COLUMNS) for most in _DEPTHS):
                layout = Layout(in_features, out_features, depth, width, used, packed)
                if Tiling(layout, 1, 1, ROWS, 1, 2).fits:
                    layouts.add(layout)
    return min(
        sorted(layouts),
        key=lambda layout: math.prod(
            _best_tiling(layout, batch, rows, machine)[0] for rows in row_counts
        ),
    )


def _best_tiling(layout: Layout, batch: int, rows: int, machine: Machine) -> tuple[float, Tiling]:
    return min((each.seconds(machine), each) for each in _tilings(layout, batch, rows, machine))


def _tilings(layout: Layout, batch: int, rows: int, machine: Machine) -> Iterator[Tiling]:
    columns = layout.grid_columns
    grid_rows = min(machine.cores // columns, machine.streams - columns)
    # A tile may run on into the next matrix, which only the same stream is sure to write later.
    if batch > 1:
        grid_rows = min(grid_rows, CORES_PER_COLUMN)
    share = ceil_div(rows, grid_rows)
    heights = {balanced(share, most, min(most, by)) for most in _HEIGHTS for by in (ROWS, BAND)}
    for height in sorted(heights):
        used = ceil_div(rows, round_up(share, height))
        for buffers in (1, 2):
            if not (tiling := Tiling(layout, batch, rows, height, used, buffers)).fits:
                break
            yield tiling
