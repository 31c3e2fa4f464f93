"""Cuts x (outer, width, inner) into tiles. A block is what lies at one index of `outer`."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from iron_analyze.operators.common.dealing import deal, dealt_flow, even_runs, flows_seconds
from iron_analyze.operators.common.plan import (
    CORES_PER_COLUMN,
    LANES,
    STREAMS_PER_COLUMN,
    Machine,
    balanced,
    ceil_div,
    round_up,
)
from iron_analyze.operators.common.streams import WORD, Flow, Loops, Stream

# With two buffers each, and the results in float32, these fill L1.
_TILE, _RESULTS = 10_240, 1024
# The kernel folds the lanes of this many short rows at once.
_ROWS = 4
# Rough cycles of the kernel, to rank plans: for a vector that it reads, and for one of results.
_READ_CYCLES, _RESULT_CYCLES = 6, 60


@dataclass(frozen=True)
class Plan:
    """A core reduces `steps` tiles for each tile of results, and `team` cores merge theirs."""

    inputs: Flow
    outputs: Flow
    #: The shape of a tile, and the distance between its blocks.
    blocks: int
    length: int
    inner: int
    pitch: int
    width: int
    #: What the host pads the tensor's inner size to.
    padded_inner: int
    steps: int = 1
    team: int = 1

    def seconds(self, machine: Machine, copied: int) -> float:
        streams = self.inputs.streams
        tiles = max(stream.elements // len(stream.cores) for stream in streams) // self.inputs.tile
        per_vector = _READ_CYCLES * self.length + _RESULT_CYCLES
        cycles = tiles * self.blocks * ceil_div(self.inner, LANES) * per_vector
        return flows_seconds([self.inputs], machine, cycles) + machine.overhead_s(0, copied)


@functools.lru_cache
def plan_reduction(outer: int, width: int, inner: int, streams: int, machine: Machine) -> Plan:
    columns = min(streams, machine.columns)
    if whole := _whole_blocks(outer, width, inner, columns):
        return whole
    if inner == 1:
        return _long_rows(outer, width, streams)
    return min(
        (_strips(outer, width, inner, strip, streams) for strip in _strip_widths(inner)),
        key=lambda plan: plan.seconds(machine, (plan.padded_inner > inner) * outer * width * inner),
    )


def _whole_blocks(outer: int, width: int, inner: int, columns: int) -> Plan | None:
    """For blocks that are small, and enough for every column."""
    unit, block = _ROWS if inner == 1 else 1 + inner % WORD, width * inner
    most = min((_TILE - LANES) // block, _RESULTS // inner) // unit * unit
    if not most or ceil_div(outer, unit) < columns:
        return None
    blocks = balanced(ceil_div(outer, columns * CORES_PER_COLUMN), most, unit)
    shares = deal(ceil_div(outer, blocks), columns)
    # The last vector of a row may reach past the tile's values.
    overhang = -width % LANES if inner == 1 else max(LANES - inner, 0)
    inputs = dealt_flow(shares, blocks * block, round_up(blocks * block + overhang, LANES))
    outputs = dealt_flow(shares, blocks * inner, blocks * inner)
    return Plan(inputs, outputs, blocks, width, inner, block, width, inner)


def _long_rows(outer: int, width: int, streams: int) -> Plan:
    """Rows go in pairs, whose results make a word."""
    rows, pairs = min(outer, WORD), even_runs(ceil_div(outer, WORD), streams)
    length, steps, team = _cut(width, _TILE // rows - LANES, LANES, streams // len(pairs))
    # A row that starts within a word is sent from the start of that word.
    skew = width % WORD
    run = length + LANES * skew
    tile = ((steps, length), (rows, width - skew), (run, 1))
    parts = [(each.start * rows * width, ((len(each), rows * width), *tile)) for each in pairs]
    results = [(each.start * WORD, ((len(each) * WORD, 1),)) for each in pairs]
    inputs, outputs = _in_teams(parts, results, team, steps * length)
    flows = Flow(rows * run, inputs), Flow(WORD, outputs)
    return Plan(*flows, rows, length, 1, run + skew, width, 1, steps, team)


def _strip_widths(inner: int) -> Iterator[int]:
    """Those that need no padding, and some whole vectors."""
    yield from (size for size in range(WORD, min(inner, _RESULTS) + 1, WORD) if inner % size == 0)
    yield from {balanced(inner, most, WORD) for most in (LANES, 4 * LANES, _RESULTS)}


def _strips(outer: int, width: int, inner: int, strip: int, streams: int) -> Plan:
    """A core goes down a strip of a block."""
    inner = round_up(inner, strip)
    down = even_runs(outer, streams)
    across = even_runs(inner // strip, streams // len(down))
    # In a narrow strip, the last rows' vectors reach into further rows.
    extra = ceil_div(LANES, strip) - 1
    most = _TILE // strip - extra
    length, steps, team = _cut(width, most, 1, streams // (len(down) * len(across)))
    tile = ((steps, length * inner), (length + extra, inner), (strip, 1))
    parts, results = [], []
    for blocks, strips in itertools.product(down, across):
        first, block = strips.start * strip, width * inner
        loops = ((len(blocks), block), (len(strips), strip), *tile)
        parts.append((blocks.start * block + first, loops))
        results.append(
            (blocks.start * inner + first, ((len(blocks), inner), (len(strips) * strip, 1)))
        )
    inputs, outputs = _in_teams(parts, results, team, steps * length * inner)
    flows = Flow((length + extra) * strip, inputs), Flow(strip, outputs)
    return Plan(*flows, 1, length, strip, 0, width, inner, steps, team)


def _cut(width: int, most: int, multiple: int, cores: int) -> tuple[int, int, int]:
    """The length of a tile, the tiles for each core, and how many of `cores` that takes."""
    share = ceil_div(width, cores)
    length = balanced(share, most, multiple)
    steps = ceil_div(share, length)
    return length, steps, ceil_div(width, steps * length)


def _in_teams(
    parts: list[tuple[int, Loops]],
    results: list[tuple[int, Loops]],
    team: int,
    distance: int,
) -> tuple[tuple[Stream, ...], tuple[Stream, ...]]:
    """Each member has a stream, `distance` on from the last one's. The last has the results."""
    # A column has two streams, so the cores that take them are spread out.
    spacing = CORES_PER_COLUMN // STREAMS_PER_COLUMN
    inputs = tuple(
        Stream(offset + member * distance, loops, (((index * team + member) * spacing,),))
        for index, (offset, loops) in enumerate(parts)
        for member in range(team)
    )
    lasts = inputs[team - 1 :: team]
    return inputs, tuple(
        Stream(*each, last.cores) for each, last in zip(results, lasts, strict=True)
    )
