"""Cuts x (outer, width, inner) into tiles. A block is what lies at one index of `outer`."""

import functools
import itertools
from collections.abc import Iterator, Sequence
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
# The runs of a tile this short take one dimension of a descriptor, which can save transfers.
_SHORT_TILE = 4092
# The kernel folds the lanes of this many short rows at once.
_ROWS = 4
# A tile of rows of odd length has at most so many, as each adds to what all are sent with.
_DRIFTING_ROWS = 16
# Rough cycles of the kernel, to rank plans: for a vector that it reads, and for one of results.
_READ_CYCLES, _RESULT_CYCLES = 6, 60


@dataclass(frozen=True)
class Plan:
    """A core reduces `steps` tiles for each tile of results, and `team` cores merge theirs."""

    inputs: Flow
    outputs: Flow
    #: The shape of a tile, and the distances between its blocks and between their rows.
    blocks: int
    length: int
    inner: int
    pitch: int
    row_pitch: int
    width: int
    #: The inner size of the results, of which the host drops the excess.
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
    plans = []
    if WORD * inner <= _RESULTS:
        tiles = (_TILE, _SHORT_TILE) if outer > 1 else (_TILE,)
        plans += [_long_blocks(outer, width, inner, tile, streams) for tile in tiles]
    if inner > 1:
        plans += [_strips(outer, width, inner, strip, streams) for strip in _strip_widths(inner)]
    return min(
        plans, key=lambda plan: plan.seconds(machine, (plan.padded_inner > inner) * outer * inner)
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
    return Plan(inputs, outputs, blocks, width, inner, block, inner, width, inner)


def _long_blocks(outer: int, width: int, inner: int, size: int, streams: int) -> Plan:
    """A tile has whole rows. Blocks go in pairs if their results would not make whole words."""
    together, block = min(outer, 1 + inner % WORD), width * inner
    runs = even_runs(ceil_div(outer, together), streams)
    multiple = LANES if inner == 1 else WORD
    most = (size // together - LANES - WORD) // inner // multiple * multiple
    length, steps, team = _cut(width, most, multiple, streams // len(runs))
    # A block that starts within a word is sent from the start of that word.
    skew = block % WORD
    run = length * inner + WORD * skew + LANES * (1 < inner < LANES)
    tile = ((steps, length * inner), (together, block - skew), (run, 1))
    step, made = together * block, round_up(together * inner, WORD)
    parts = [(each.start * step, ((len(each), step), *tile)) for each in runs]
    results = [(each.start * made, ((len(each) * made, 1),)) for each in runs]
    inputs, outputs = _in_teams(parts, results, team, steps * length * inner)
    flows = Flow(together * run, inputs), Flow(made, outputs)
    return Plan(*flows, together, length, inner, run + skew, inner, width, inner, steps, team)


def _strip_widths(inner: int) -> Iterator[int]:
    """Those that need no padding, and some whole vectors."""
    most = _RESULTS // (1 + inner % WORD)
    yield from (size for size in range(LANES, min(inner, most) + 1, WORD) if inner % size == 0)
    yield from {balanced(inner, each, LANES) for each in (LANES, 4 * LANES, 8 * LANES, most)}


def _strips(outer: int, width: int, inner: int, strip: int, streams: int) -> Plan:
    """A core goes down a strip of a block, or of a pair if blocks are not whole words.

    Rows of odd length are sent as if they were one shorter, so each lies one further into its run.
    """
    block, padded, drift = width * inner, round_up(inner, strip), inner % WORD
    together = min(outer, 1 + block % WORD)
    down = even_runs(ceil_div(outer, together), streams)
    across = even_runs(padded // strip, streams // len(down))
    most = _TILE // together // (strip + drift * _DRIFTING_ROWS) // WORD * WORD
    most = min(most, _DRIFTING_ROWS) if drift else most
    length, steps, team = _cut(width, most, 1 + drift, streams // (len(down) * len(across)))
    run, skew = strip + drift * length, block % WORD
    tile = ((steps, length * inner), (together, block - skew), (length, inner - drift), (run, 1))
    parts, results = [], []
    for blocks, strips in itertools.product(down, across):
        first, walk = strips.start * strip, (len(strips), strip)
        step, made = together * block, together * padded
        parts.append((blocks.start * step + first, ((len(blocks), step), walk, *tile)))
        loops = ((len(blocks), made), walk, (together, padded), (strip, 1))
        results.append((blocks.start * made + first, loops))
    inputs, outputs = _in_teams(parts, results, team, steps * length * inner)
    flows = Flow(together * length * run, inputs), Flow(together * strip, outputs)
    pitches = length * run + skew, run + drift
    return Plan(*flows, together, length, strip, *pitches, width, padded, steps, team)


def _cut(width: int, most: int, multiple: int, cores: int) -> tuple[int, int, int]:
    """The length of a tile, the tiles for each core, and how many of `cores` that takes."""
    share = ceil_div(width, cores)
    length = balanced(share, most, multiple)
    steps = ceil_div(share, length)
    return length, steps, ceil_div(width, steps * length)


def _in_teams(
    parts: Sequence[tuple[int, Loops]],
    results: Sequence[tuple[int, Loops]],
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
