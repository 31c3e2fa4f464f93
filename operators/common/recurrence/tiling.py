"""Shares a recurrence's blocks of state among the cores, and lays out what they receive.

A block is 32 lanes of state. The blocks of a group (a head, or the channels that share B and C)
are updated by the same vectors. A job takes a column's cores through every token of some blocks.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from iron_analyze.operators.common.dealing import even_runs
from iron_analyze.operators.common.plan import (
    CORES_PER_COLUMN,
    L1_BYTES,
    LANES,
    STACK_BYTES,
    Machine,
    balanced,
    ceil_div,
    round_up,
)
from iron_analyze.operators.common.streams import WORD, Loops, Stream

#: The kernels keep a tile's numbers per token in the lanes of one vector, or in their scratch.
MAX_TILE_TOKENS = 16

_FIELDS = 6
_ALIGNMENT = 64
_SETTINGS_BYTES = 128
_TRANSFER_S = 0.7e-6
_STREAMS = 4
# Rough cycles on npu2, which only rank tilings: for each piece, and for each vector that it holds.
_PIECE_CYCLES, _COPY_CYCLES, _TRANSPOSE_CYCLES = 50, 2.2, 16


class Field(NamedTuple):
    """`size` numbers for each token of a tile, or for all of them together.

    A kernel loads a whole vector from one that has a number per token, so that is never the last.
    """

    name: str
    dtype: Any
    size: int
    per_token: bool = True


@dataclass(frozen=True)
class Recurrence:
    """What a kernel takes. It numbers the fields in this order, the shared ones first."""

    #: The fields of a group, and those of each block.
    shared: tuple[Field, ...]
    own: tuple[Field, ...]
    rows: int
    #: Whether the host keeps a block as lanes by rows.
    transposed: bool
    scratch_bytes: int
    #: Rough cycles at each token and at each tile: for a core, and for each of its blocks.
    token_cycles: tuple[float, float]
    tile_cycles: tuple[float, float]
    options: tuple[int, ...] = ()
    #: Whether each block has weights of its own shape, which all groups share.
    weighted: bool = False
    #: The lanes of a block that are in use. Only a transposed block may leave some idle.
    lanes: int = LANES


@dataclass(frozen=True)
class Tiling:
    """A job has `job_groups` groups, each on `group_cores` cores of `core_blocks` blocks."""

    recurrence: Recurrence
    groups: int
    blocks: int
    tokens: int
    columns: int
    job_groups: int
    group_cores: int
    core_blocks: int
    #: The pieces in which a block travels, and how many of them a core buffers each way.
    parts: int
    depth: int
    tile_tokens: int

    @property
    def team(self) -> int:
        return self.job_groups * self.group_cores

    @property
    def job_blocks(self) -> int:
        """Of each of a job's groups."""
        return self.group_cores * self.core_blocks

    @property
    def grid(self) -> tuple[int, int]:
        """How many shares of a team there are along the groups, and along a group's blocks."""
        return ceil_div(self.groups, self.job_groups), ceil_div(self.blocks, self.job_blocks)

    @property
    def turns(self) -> int:
        """The places in the grid that a job runs one after another, keeping their weights."""
        return self.groups if self.recurrence.weighted else 1

    @property
    def job_count(self) -> int:
        return math.prod(self.grid) // self.turns

    @property
    def padded(self) -> tuple[int, int]:
        """The groups, and the blocks of each, that the jobs cover."""
        return self.grid[0] * self.job_groups, self.grid[1] * self.job_blocks

    @property
    def steps(self) -> int:
        return ceil_div(self.tokens, self.tile_tokens)

    @property
    def block_bytes(self) -> int:
        """As it travels."""
        return 4 * self.recurrence.lanes * self.recurrence.rows

    @property
    def resident_bytes(self) -> int:
        """Of a core's weights and state."""
        return (self.recurrence.weighted + 1) * self.core_blocks * 4 * LANES * self.recurrence.rows

    @property
    def result_bytes(self) -> int:
        """Of one core at one step."""
        return 2 * LANES * self.core_blocks * self.tile_tokens

    @property
    def tile(self) -> np.dtype[Any]:
        """What every core of a job receives at a step."""
        return _tile(self.recurrence, self.tile_tokens, self.job_groups, self.job_blocks)

    @property
    def l1_bytes(self) -> int:
        pieces = (2 * self.depth + (self.team > 1)) * self.block_bytes // self.parts
        fixed = STACK_BYTES + _SETTINGS_BYTES + self.recurrence.scratch_bytes
        return fixed + self.resident_bytes + pieces + 2 * (self.tile.itemsize + self.result_bytes)

    def settings(self, member: int) -> list[int]:
        """The words of scan::Settings in state.h, for one core of a team."""
        recurrence, group = self.recurrence, self.tile["groups"].base
        block = group["blocks"].base
        offsets = [_offset(group, field.name) for field in recurrence.shared]
        offsets += [_offset(block, field.name) for field in recurrence.own]
        start = member // self.group_cores * group.itemsize
        before = member % self.group_cores * self.core_blocks * block.itemsize
        return [
            *(recurrence.rows, self.core_blocks, self.tokens, self.tile_tokens),
            *(start, start + _offset(group, "blocks") + before, block.itemsize),
            *offsets,
            *[0] * (_FIELDS - len(offsets)),
            *recurrence.options,
        ]

    def places(self) -> list[tuple[int, int]]:
        """In the grid, in the order in which they are run: one that steps evenly through DRAM."""
        places = list(itertools.product(range(self.grid[0]), range(self.grid[1])))
        is_in_order = self.recurrence.transposed and not self.recurrence.weighted
        return places if is_in_order else sorted(places, key=lambda at: at[::-1])

    def shares(self) -> list[range]:
        """The jobs of each column."""
        return even_runs(self.job_count, self.columns)

    def state_streams(self, share: range, with_weights: bool) -> Iterator[Stream]:
        """Moves these jobs' blocks where they lie. Any weights precede the state in its buffer."""
        places = self.places()[:: self.turns][share.start : share.stop]
        ways = [self._state_way(*place, with_weights) for place in places]
        first = 0
        while first < len(ways):
            (offset, loops), count = ways[first], 1
            stride = max(ways[min(first + 1, len(ways) - 1)][0] - offset, 0)
            while ways[first + count : first + count + 1] == [(offset + count * stride, loops)]:
                count += 1
            yield Stream(offset, ((count, stride), *loops), ())
            first += count

    def _state_way(self, down: int, across: int, with_weights: bool) -> tuple[int, Loops]:
        block, line = self.block_bytes // 2, LANES * WORD
        group = self.padded[1] * block
        start, first = down * self.job_groups * group, across * self.job_blocks
        groups = (with_weights + self.turns * self.job_groups, group)
        if self.recurrence.transposed:
            return start + first * block, (groups, (self.job_blocks * block, 1))
        rows = (self.recurrence.rows, self.padded[1] * line)
        return start + first * line, (groups, (self.job_blocks, line), rows, (line, 1))


def float_word(value: float) -> int:
    """An option that a kernel reads as a float."""
    return int(np.float32(value).view(np.int32))


def _offset(record: np.dtype[Any], name: str) -> int:
    assert record.fields is not None
    return int(record.fields[name][1])


def _record(members: list[tuple[str, Any, tuple[int, ...]]]) -> np.dtype[Any]:
    formats = [np.dtype((dtype, shape)) for _, dtype, shape in members]
    *offsets, end = 0, *itertools.accumulate(round_up(f.itemsize, _ALIGNMENT) for f in formats)
    names = [name for name, _, _ in members]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": end})


@functools.lru_cache(maxsize=4096)
def _tile(recurrence: Recurrence, tokens: int, groups: int, blocks: int) -> np.dtype[Any]:
    def members(fields: tuple[Field, ...]) -> list[tuple[str, Any, tuple[int, ...]]]:
        return [(f.name, f.dtype, (tokens if f.per_token else 1, f.size)) for f in fields]

    block = _record(members(recurrence.own))
    group = _record([*members(recurrence.shared), ("blocks", block, (blocks,))])
    return _record([("groups", group, (groups,))])


@functools.lru_cache(maxsize=256)
def plan(recurrence: Recurrence, groups: int, blocks: int, tokens: int, machine: Machine) -> Tiling:
    """The tiling with the shortest estimated time."""
    return min(
        (
            replace(tiling, columns=columns)
            for tiling in fitting(recurrence, groups, blocks, tokens)
            for columns in range(1, min(machine.columns, tiling.job_count) + 1)
        ),
        key=lambda tiling: _seconds(tiling, machine),
    )


def fitting(recurrence: Recurrence, groups: int, blocks: int, tokens: int) -> Iterator[Tiling]:
    """The tilings of one column, each with as many tokens in a tile as L1 holds."""
    most_groups = 1 if recurrence.weighted else min(groups, CORES_PER_COLUMN)
    teams = [
        (job_groups, cores)
        for job_groups in range(1, most_groups + 1)
        for cores in range(1, min(blocks, CORES_PER_COLUMN // job_groups) + 1)
    ]
    lengths = sorted({balanced(tokens, most) for most in range(1, MAX_TILE_TOKENS + 1)})
    most_parts = min(max(recurrence.rows // 8, 1), recurrence.lanes // 4)
    vectors = recurrence.rows * recurrence.lanes // LANES
    # A piece is whole vectors, and at least four lanes.
    parts = [count for count in (1, 2, 4, 8) if count <= most_parts and vectors % count == 0]
    for team, pieces, depth in itertools.product(teams, parts, (1, 2)):
        for core_blocks in range(1, ceil_div(blocks, team[1]) + 1):
            sizes = (recurrence, groups, blocks, tokens, 1, *team, core_blocks, pieces, depth)
            tilings = (Tiling(*sizes, length) for length in reversed(lengths))
            if Tiling(*sizes, 1).l1_bytes > L1_BYTES:
                break
            yield next(tiling for tiling in tilings if tiling.l1_bytes <= L1_BYTES)


def _seconds(tiling: Tiling, machine: Machine) -> float:
    recurrence, turns = tiling.recurrence, tiling.turns
    rounds, loads = ceil_div(tiling.job_count, tiling.columns), recurrence.weighted + turns
    pieces = tiling.parts * _PIECE_CYCLES
    vectors = recurrence.rows * recurrence.lanes / LANES
    moving = vectors * (_TRANSPOSE_CYCLES if recurrence.transposed else _COPY_CYCLES)
    passing = (tiling.team - 1) * (vectors * _COPY_CYCLES + pieces)
    block_cycles = (loads + turns) * (moving + pieces) + turns * passing
    per_token, per_tile = (
        shared + tiling.core_blocks * own
        for shared, own in (recurrence.token_cycles, recurrence.tile_cycles)
    )
    cycles = turns * (tiling.tokens * per_token + tiling.steps * per_tile)
    cycles += tiling.core_blocks * block_cycles
    state = tiling.team * tiling.core_blocks * tiling.block_bytes
    tiles = turns * tiling.steps * tiling.tile.itemsize
    results = turns * tiling.steps * tiling.team * tiling.result_bytes
    waited = rounds * (loads + turns) * state
    if tiling.depth > 1:
        waited = 2 * tiling.block_bytes // tiling.parts
    compute_s = rounds * cycles / machine.clock_hz + waited / machine.channel_bytes_per_s
    channel_s = rounds * max(loads * state, tiles) / machine.channel_bytes_per_s
    states_s, activations_s = (
        tiling.job_count * size / machine.dram_bytes_per_s
        for size in ((loads + turns) * state, tiles + results)
    )
    moving_s: float = (channel_s**3 + (states_s + activations_s) ** 3) ** (1 / 3)
    copying_s = 2 * (activations_s + states_s * (tiling.padded[1] != tiling.blocks))
    # A column's cores wait while another's state passes, which the rates above do not show.
    skipping_s = rounds * loads * (tiling.team - 1) * tiling.core_blocks * pieces / machine.clock_hz
    starting_s = _STREAMS * tiling.columns * _TRANSFER_S
    return starting_s + max(compute_s, moving_s) + copying_s + skipping_s
