"""Cuts blocks of whole groups into pieces, one for each core of a team at each step."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from iron_analyze.operators.common.dealing import even_runs, flows_seconds, streams_for
from iron_analyze.operators.common.plan import (
    CORES_PER_COLUMN,
    LANES,
    Machine,
    ceil_div,
    fits_core,
    round_up,
)
from iron_analyze.operators.common.streams import WORD, Flow, Stream

#: The float32 values of a block's statistics: counts, means and variances.
STATE = 3 * LANES
#: The bfloat16 values that a table's heading takes, and its entry for a group and for a strip.
HEADING, GROUP_ENTRY, STRIP_ENTRY = 4, 6, 4
#: Results are made in strips of so many values of one channel.
STRIP = 2 * LANES

# A core has two states, and may hold both objects to each neighbour. The rest is for constants.
_FLOATS = 7 * STATE
# L1 holds a piece four times.
_LONGEST_PIECE = 7680
_L2_VALUES = 256 * 1024
# With more, the host would wait for results before it had started the second pass.
_MOST_STEPS = 256
# Rough cycles of the kernel, to rank plans.
_VECTOR_CYCLES, _STRIP_CYCLES, _GROUP_CYCLES, _MERGE_CYCLES = 25, 35, 450, 350


@dataclass(frozen=True)
class Plan:
    """A block of `together` groups is cut into `steps * team` pieces.

    DMA moves whole words and equal pieces, so a piece may start before the last one ends. With
    one step, a piece stays in L1 while the team agrees on the statistics. Otherwise it is sent
    twice: from the memory tile if that holds a column's pieces, or else from DRAM.
    """

    groups: int
    group_size: int
    channel_size: int
    together: int
    team: int
    steps: int
    columns: int

    @property
    def block(self) -> int:
        return self.together * self.group_size

    @property
    def stride(self) -> int:
        return self.block // (self.steps * self.team * WORD) * WORD

    @property
    def piece(self) -> int:
        return self.block - (self.steps * self.team - 1) * self.stride

    @property
    def padded_piece(self) -> int:
        """The last strip may reach past the piece, unless all are full."""
        is_whole = self.channel_size % STRIP == self.stride % STRIP == self.piece % STRIP == 0
        return self.piece if is_whole else round_up(self.piece + STRIP - 1, LANES)

    @property
    def entries(self) -> tuple[int, int]:
        """The most groups and channels that a piece touches."""
        groups, channels = (
            min(ceil_div(self.piece - 1, size) + 1, self.block // size)
            for size in (self.group_size, self.channel_size)
        )
        return groups, channels

    @property
    def strips(self) -> int:
        """The most in a piece. Only the last of each channel is short."""
        _, channels = self.entries
        each = ceil_div(self.channel_size, STRIP)
        return min(channels * each, (self.piece - channels) // STRIP + channels)

    @property
    def table_size(self) -> int:
        size = HEADING + self.entries[0] * GROUP_ENTRY + self.strips * STRIP_ENTRY
        return round_up(size, LANES // CORES_PER_COLUMN)

    @property
    def scratch(self) -> int:
        return round_up(self.piece, LANES) + STRIP + LANES

    @property
    def fits(self) -> bool:
        tiles = [self.padded_piece, self.piece, self.piece, CORES_PER_COLUMN * self.table_size]
        return self.stride > 0 and fits_core(tiles, self.scratch, _FLOATS, 0)

    @property
    def kept(self) -> int:
        """How many blocks the memory tiles hold, to send them twice."""
        room = _L2_VALUES // CORES_PER_COLUMN - 2 * round_up(self.piece, LANES)
        return min(room // (self.steps * self.padded_piece), 2) if self.steps > 1 else 0

    @property
    def blocks_per_round(self) -> int:
        """Of a column."""
        return ceil_div(CORES_PER_COLUMN, self.team)

    def shares(self) -> list[tuple[range, int]]:
        """For each column, its blocks and the place of its first core in the team."""
        members, each = range(0, self.team, CORES_PER_COLUMN), self.blocks_per_round
        runs = even_runs(ceil_div(self.groups, self.together * each), self.columns // len(members))
        return [(range(run.start * each, run.stop * each), m) for run in runs for m in members]

    def flows(self) -> tuple[Flow, Flow, Flow]:
        """Of the tables, the inputs and the results. A column's cores all get its four tables."""
        tables, inputs, outputs, at = [], [], [], 0
        passes, size = min(self.steps, 2), CORES_PER_COLUMN * self.table_size
        for column, (blocks, member) in enumerate(self.shares()):
            cores = tuple(column * CORES_PER_COLUMN + row for row in range(CORES_PER_COLUMN))
            offset, outer = (
                blocks.start * self.block + member * self.stride,
                (len(blocks), self.block),
            )
            pieces = (
                (self.steps, self.team * self.stride),
                (min(self.team, len(cores)), self.stride),
            )
            order = pieces[::-1] if self.kept else ((passes, 0), *pieces)
            loops = outer, *order, (self.padded_piece, 1)
            inputs.append(Stream(offset, loops, tuple(zip(cores))))
            outputs.append(Stream(offset, (outer, *pieces, (self.piece, 1)), tuple(zip(cores))))
            rounds, one_round = len(blocks) // self.blocks_per_round, self.steps * size
            tables.append(Stream(at, ((rounds, one_round), (passes, 0), (one_round, 1)), (cores,)))
            at += rounds * one_round
        return (
            Flow(size, tuple(tables), depth=1),
            Flow(self.padded_piece * (self.steps if self.kept else 1), tuple(inputs), depth=1),
            Flow(self.piece, tuple(outputs)),
        )

    def seconds(self, machine: Machine) -> float:
        groups, _ = self.entries
        rounds = max(len(blocks) for blocks, _ in self.shares()) // self.blocks_per_round
        piece = _VECTOR_CYCLES * self.piece / LANES + _STRIP_CYCLES * self.strips
        # A team's merges follow one another.
        merges = self.steps + self.team - 2
        cycles = self.steps * (piece + _GROUP_CYCLES * groups) + _MERGE_CYCLES * merges
        return flows_seconds(self.flows(), machine, rounds * cycles)


@functools.lru_cache
def plan_group_norm(groups: int, group_size: int, channel_size: int, machine: Machine) -> Plan:
    """`groups` counts those of every sample."""
    plans = _plans(groups, group_size, channel_size, machine)
    return min(plans, key=lambda plan: plan.seconds(machine))


def _plans(groups: int, group_size: int, channel_size: int, machine: Machine) -> Iterator[Plan]:
    columns = streams_for(4 * groups * group_size, machine.columns)
    # A block is whole words.
    least = 1 + group_size % WORD

    def plan(together: int, team: int, steps: int) -> Plan:
        used = max(columns, team // CORES_PER_COLUMN)
        return Plan(groups, group_size, channel_size, together, team, steps, used)

    teams = [1 << power for power in range(machine.cores.bit_length())]
    counts = range(least, min(round_up(groups, least), LANES) + 1, least)
    held = [each for count in counts for team in teams if (each := plan(count, team, 1)).fits]
    yield from held
    if not held:
        for team in teams[teams.index(CORES_PER_COLUMN) :]:
            fewest = ceil_div(least * group_size, team * _LONGEST_PIECE)
            streamed = (plan(least, team, steps) for steps in range(fewest, _MOST_STEPS + 1))
            yield from itertools.islice((each for each in streamed if each.fits), 8)
