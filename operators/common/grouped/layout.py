"""Deals the columns of a matrix to the cores. All cores get the same rows of x.

Rows travel in blocks of `height`, as the panels of matmul.h, and so does the result. One
product's result is therefore the next one's input as it stands.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from iron_analyze.operators.common.plan import (
    COLUMNS,
    LANES,
    ROWS,
    Machine,
    balanced,
    ceil_div,
    fits_core,
    in_columns,
    round_up,
)
from iron_analyze.operators.common.quantized.tiles import Encoding

#: Few, so that whatever the rows, a design that was built before will serve.
HEIGHTS = (4, 8, 16, 32, 48, 64, 80, 96, 112, 128)

_WIDTHS = (16, 32, 48, 64, 96, 128)
_DEPTHS = (32, 48, 64, 96, 128, 192)
_STEP_CYCLES = 80
_UNPACK_CYCLES_PER_WEIGHT = 0.3


class Layout(NamedTuple):
    """At each of `across` steps, each core makes `width` sums from `down` tiles of weights."""

    cores: int
    width: int
    across: int
    depth: int
    down: int
    has_bias: bool
    #: Whether each two panels of sums become one of the result.
    gated: bool
    encoding: Encoding | None

    @property
    def inputs(self) -> int:
        return self.down * self.depth

    @property
    def result_width(self) -> int:
        return self.width // (1 + self.gated)

    @property
    def outputs(self) -> int:
        return self.across * self.cores * self.result_width

    @property
    def streams(self) -> list[range]:
        """The cores that each stream of weights, and of results, serves."""
        return list(in_columns(range(self.cores)))

    @property
    def head(self) -> int:
        return round_up(self.width, LANES) * self.has_bias

    @property
    def tile(self) -> int:
        if self.encoding:
            return self.head + self.encoding.size(self.depth, self.width)
        return self.head + self.depth * self.width

    @property
    def scratch(self) -> int:
        return self.encoding.scratch(self.depth, self.width) if self.encoding else LANES

    @property
    def heights(self) -> list[int]:
        return [height for height in HEIGHTS if self._fits(height)]

    def settings(self, height: int, activates: bool = False) -> tuple[int, ...]:
        """In the order of `Settings` in product.h."""
        unpacking = self.encoding.settings(self.depth, self.width) if self.encoding else ()
        return height, self.depth, self.width, self.head, activates, *unpacking

    def seconds(self, height: int, machine: Machine) -> float:
        """An estimate for one block of rows."""
        steps, x_tile = self.across * self.down, height * self.depth
        cycles = machine.multiply_cycles(height, self.depth, self.width) + _STEP_CYCLES
        if self.encoding:
            cycles += _UNPACK_CYCLES_PER_WEIGHT * self.depth * self.width + 2 * _STEP_CYCLES
        busiest = max(x_tile, self.tile * len(self.streams[0]))
        moved = steps * (x_tile + self.cores * self.tile) + height * self.outputs
        working_s = machine.seconds(steps * cycles, steps * busiest, moved, self.tile)
        return working_s + machine.overhead_s(len(self.streams), 0)

    def _fits(self, height: int) -> bool:
        tiles = [height * self.depth, self.tile, height * self.result_width] * 2
        return fits_core(tiles, self.scratch, height * self.width, LANES // 2)


@functools.lru_cache(maxsize=256)
def choose_layout(
    inputs: int,
    columns: int,
    machine: Machine,
    *,
    has_bias: bool = False,
    gated: bool = False,
    encoding: Encoding | None = None,
) -> Layout:
    """Weights are ordered once, to suit both decoding and a prompt."""

    def cost(layout: Layout) -> float:
        tallest = layout.heights[-1]
        return layout.seconds(ROWS, machine) ** 2 * layout.seconds(tallest, machine) / tallest

    depths = sorted({balanced(inputs, most, COLUMNS) for most in _DEPTHS})
    layouts = (
        Layout(*dealt, depth, ceil_div(inputs, depth), has_bias, gated, encoding)
        for dealt in sorted(set(_dealings(columns, machine)))
        for depth in depths
    )
    return min((layout for layout in layouts if layout.heights), key=cost)


def _dealings(columns: int, machine: Machine) -> Iterator[tuple[int, int, int]]:
    for most_cores in range(machine.cores // 2, machine.cores + 1, 2):
        share = ceil_div(columns, most_cores)
        for width in (balanced(share, most, COLUMNS) for most in _WIDTHS):
            across = ceil_div(share, width)
            yield ceil_div(columns, across * width), width, across
