"""Chooses the tiling that fits the device and has the shortest estimated time."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from iron_analyze.operators.attention.problem import Problem
from iron_analyze.operators.attention.tiling import MAX_TILES, TILE_ROWS, Tiling
from iron_analyze.operators.attention.transfers import SLICED_BLOCKS
from iron_analyze.operators.common.plan import BAND, COLUMNS, L1_BYTES, Machine, ceil_div

_BLOCKS = (64, 32, 16)
_WIDEST_SLICES = (128, 64, 32)
# A descriptor counts no more rows than this.
_MAX_BIAS_ROWS = 1023

# Core cycles, read off the emulator's cost model for npu2. They only rank tilings.
_ISSUE_CYCLES = 1.1
_SCORE_CYCLES, _CAP_CYCLES, _BIAS_CYCLES = 0.6, 2.1, 0.12
_TILE_CYCLES, _BLOCK_CYCLES, _SLICE_CYCLES, _SKIP_CYCLES = 40, 250, 150, 50
_JOB_TILE_CYCLES = 900
# Among tilings that all wait for DRAM, prefer the one that leaves the cores most slack.
_SLACK_WORTH = 0.1


@functools.lru_cache(maxsize=256)
def plan(problem: Problem, machine: Machine) -> Tiling:
    sample = [problem.queries * (2 * i + 1) // 32 for i in range(16)]
    seen = fmean(len(problem.span(query, query)) for query in sample)
    return min(_tilings(problem, machine), key=lambda tiling: _seconds(tiling, seen, machine))


def _tilings(problem: Problem, machine: Machine) -> Iterator[Tiling]:
    team_streams = 3 if problem.bias_heads else 2
    for team in _single_teams(problem, machine):
        most = min(machine.columns // team.columns, machine.streams // team_streams)
        # Partial sums pass between neighbouring cores, so split teams are one column wide.
        may_split = team.columns == 1 and team.jobs_per_span == team.sheet_jobs
        for splits in range(1, most + 1 if may_split and team.jobs < 2 * most else 2):
            for crews in {most // splits, ceil_div(most // splits, 2)}:
                yield replace(
                    team, crews=ceil_div(team.jobs, ceil_div(team.jobs, crews)), splits=splits
                )


def _single_teams(problem: Problem, machine: Machine) -> Iterator[Tiling]:
    team_sizes = [2**bits for bits in range(machine.cores.bit_length())]
    for heads, cores, block in itertools.product({1, problem.group_heads}, team_sizes, _BLOCKS):
        sheet_tiles = ceil_div(heads * problem.queries, TILE_ROWS)
        most = min(ceil_div(sheet_tiles, cores), MAX_TILES) if cores < 2 * sheet_tiles else 0
        for tiles in range(1, most + 1):
            teams = (
                Tiling(problem, heads, cores, tiles, block, *_slices(problem, widest), depth)
                for depth, widest in itertools.product((2, 1), _WIDEST_SLICES)
            )
            yield from itertools.islice(filter(_fits, teams), 1)


def _slices(problem: Problem, widest: int) -> tuple[int, int]:
    head, value = (
        next(width for width in range(widest, 0, -16) if size % width == 0)
        for size in (problem.head_dim, problem.value_dim)
    )
    # Values that are joined with a bias arrive whole.
    return head, problem.value_dim if problem.bias_heads else value


def _fits(team: Tiling) -> bool:
    bias_rows = team.job_rows if team.problem.bias_heads else 0
    return team.l1_bytes <= L1_BYTES and bias_rows <= _MAX_BIAS_ROWS


def _seconds(tiling: Tiling, seen: float, machine: Machine) -> float:
    """`seen` is the count of keys that an average query sees."""
    problem, block = tiling.problem, tiling.block
    streamed, computed = _blocks_per_job(tiling, seen)
    queries = tiling.query_blocks * block * problem.head_dim
    keys = queries + streamed * block * problem.head_dim
    values = streamed * tiling.value_object * (problem.value_dim // tiling.value_slice)
    results = tiling.job_rows * problem.value_dim
    rounds, teams = ceil_div(tiling.jobs, tiling.crews), tiling.crews * tiling.splits

    cycles = rounds * _job_cycles(tiling, streamed, computed, machine)
    moved = teams * tiling.key_object + tiling.jobs * (tiling.splits * (keys + values) + results)
    # Cores have nothing to do while a job's queries arrive.
    exposed = rounds * (queries + (values if tiling.depth == 1 else 0))
    busy_s = machine.seconds(cycles, rounds * max(keys, values), moved, exposed)

    pieces = ceil_div(streamed, SLICED_BLOCKS) if tiling.slices > 2 else 1
    fills = tiling.crews + tiling.jobs * (1 + pieces * (2 + bool(problem.bias_heads)))
    # A crew's first teams are at work while the host starts the others, which so count half.
    transfers = fills * (tiling.splits + 1) // 2 + tiling.crews * tiling.columns
    is_padded = tiling.result_pitch > tiling.sheet_rows
    copied = is_padded * tiling.sheets * tiling.sheet_rows * problem.value_dim
    return busy_s + machine.overhead_s(transfers, copied) + _SLACK_WORTH * cycles / machine.clock_hz


def _blocks_per_job(tiling: Tiling, seen: float) -> tuple[int, float]:
    """Those that a team receives, and those that each of its tiles works on."""
    problem, mask = tiling.problem, tiling.problem.mask
    every = len(problem.span(0, problem.queries - 1))
    edges = (mask.ahead < every) + (mask.behind < every or mask.chunk > 0)

    def blocks(rows: int) -> float:
        """That hold the keys of `rows` neighbouring queries."""
        keys = seen + edges * (rows + tiling.block) / 2
        return min(keys / tiling.block, ceil_div(every, tiling.block)) / tiling.splits

    is_one_head = tiling.sheet_heads == 1
    streamed = blocks(tiling.job_rows * tiling.jobs_per_span if is_one_head else 2 * every)
    # A core does every tile between its first and its last that see a block.
    in_order = is_one_head or problem.queries >= 4 * tiling.job_rows
    computed = blocks(TILE_ROWS * tiling.cores if in_order else 2 * every)
    return math.ceil(streamed), max(computed, 1)


def _job_cycles(tiling: Tiling, streamed: int, computed: float, machine: Machine) -> float:
    problem = tiling.problem
    mac_cycles = _ISSUE_CYCLES * machine.block_cycles[0] / (BAND * COLUMNS)
    per_score = (problem.head_dim + problem.value_dim) * mac_cycles
    per_score += (
        _SCORE_CYCLES + _CAP_CYCLES * problem.capped + _BIAS_CYCLES * bool(problem.bias_heads)
    )
    per_tile = _JOB_TILE_CYCLES + computed * (TILE_ROWS * tiling.block * per_score + _TILE_CYCLES)
    return (
        tiling.tiles * per_tile
        + streamed * (_BLOCK_CYCLES + tiling.slices * _SLICE_CYCLES)
        + tiling.query_blocks * problem.head_dim // tiling.head_slice * _SKIP_CYCLES
    )
