"""Chooses the tiling that fits the device and has the shortest estimated time."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from iron_analyze.operators.attention.problem import Problem, ceil_div
from iron_analyze.operators.attention.tiling import COLUMN_CORES, TILE_ROWS, Tiling

_L1_BYTES = 64 * 1024
_BLOCKS = (64, 32, 16)
_WIDEST_SLICES = (128, 64, 32)
_MAX_TILES = 8
_STREAMS_PER_COLUMN = 2

# Core cycles, read off the emulator's cost model for npu2. They only rank tilings.
_MACS_PER_CYCLE = 58
_CHANNEL_BYTES_PER_CYCLE = 7.6
_DRAM_BYTES_PER_CYCLE = 31
_TRANSFER_CYCLES = 1260
_SCORE_CYCLES, _CAP_CYCLES, _BIAS_CYCLES = 0.6, 3.5, 0.12
_TILE_CYCLES, _BLOCK_CYCLES, _SLICE_CYCLES, _SKIP_CYCLES = 90, 220, 180, 50
_JOB_TILE_CYCLES = 1200


@functools.lru_cache(maxsize=256)
def plan(problem: Problem, columns: int) -> Tiling:
    positions = [problem.queries * (2 * i + 1) // 32 for i in range(16)]
    seen = fmean(len(problem.span(query, query)) for query in positions)
    return min(_tilings(problem, columns), key=lambda tiling: _cycles(tiling, seen))


def _tilings(problem: Problem, columns: int) -> Iterator[Tiling]:
    streams = 3 if problem.bias_heads else 2
    team_sizes = [2**bits for bits in range((columns * COLUMN_CORES).bit_length())]
    for sheet_heads, cores in itertools.product({1, problem.group_heads}, team_sizes):
        sheet_tiles = ceil_div(sheet_heads * problem.queries, TILE_ROWS)
        if cores >= 2 * sheet_tiles:
            continue
        for tiles in range(1, min(ceil_div(sheet_tiles, cores), _MAX_TILES) + 1):
            for team in _teams(problem, sheet_heads, cores, tiles):
                most = min(columns // team.columns, columns * _STREAMS_PER_COLUMN // streams)
                jobs = team.sheets * team.sheet_jobs
                # Partial sums pass between neighbouring cores, so split teams are one column wide.
                for splits in range(1, most + 1 if team.columns == 1 and jobs < 2 * most else 2):
                    rounds = ceil_div(jobs, most // splits)
                    yield replace(team, crews=ceil_div(jobs, rounds), splits=splits)


def _teams(problem: Problem, sheet_heads: int, cores: int, tiles: int) -> Iterator[Tiling]:
    """For each size of block, the widest slices that fit L1."""
    for block in _BLOCKS:
        for depth, widest in itertools.product((2, 1), _WIDEST_SLICES):
            head_slice = _slice(problem.head_dim, widest)
            value_slice = (
                problem.value_dim if problem.bias_heads else _slice(problem.value_dim, widest)
            )
            team = Tiling(
                problem, sheet_heads, cores, tiles, 1, 1, block, head_slice, value_slice, depth
            )
            if (
                team.l1_bytes <= _L1_BYTES
                and team.key_object >= 2 * problem.header_words
                and team.job_rows < 1024 + 9999 * (not problem.bias_heads)
            ):
                yield team
                break


@functools.cache
def _slice(size: int, widest: int) -> int:
    return max(width for width in range(16, widest + 1, 16) if size % width == 0)


def _cycles(tiling: Tiling, seen: float) -> float:
    """`seen` is the count of keys that an average query sees."""
    problem, block, rows = tiling.problem, tiling.block, tiling.job_rows
    every_key = len(problem.span(0, problem.queries - 1))
    edges = (problem.mask.ahead < every_key) + (
        problem.mask.behind < every_key or bool(problem.mask.chunk)
    )
    streamed = computed = every_key
    if tiling.sheet_heads == 1:
        streamed = min(every_key, seen + edges * (rows * tiling.jobs_per_span + block) / 2)
    if tiling.sheet_heads == 1 or problem.queries >= 4 * rows:
        computed = min(every_key, seen + edges * (TILE_ROWS * tiling.cores + block) / 2)
    streamed, computed = (-(-keys // (block * tiling.splits)) for keys in (streamed, computed))

    head_slices = problem.head_dim // tiling.head_slice
    slices = head_slices + problem.value_dim // tiling.value_slice
    per_score = (problem.head_dim + problem.value_dim) / _MACS_PER_CYCLE + _SCORE_CYCLES
    per_score += _CAP_CYCLES * problem.capped + _BIAS_CYCLES * bool(problem.bias_heads)
    tiles = tiling.sheet_rows / (tiling.sheet_jobs * rows) * tiling.tiles
    tiles = tiles if tiling.sheet_jobs > 1 else tiling.tiles
    query_bytes = 2 * tiling.query_blocks * block * problem.head_dim
    working = (
        computed * tiles * (TILE_ROWS * block * per_score + _TILE_CYCLES)
        + streamed * (_BLOCK_CYCLES + slices * _SLICE_CYCLES)
        + tiling.tiles * _JOB_TILE_CYCLES
        + tiling.query_blocks * head_slices * _SKIP_CYCLES
        + query_bytes / _CHANNEL_BYTES_PER_CYCLE
    )
    key_bytes = query_bytes + 2 * streamed * block * problem.head_dim
    value_bytes = 2 * streamed * tiling.value_object * (slices - head_slices)
    if tiling.depth == 1:
        working += value_bytes / _CHANNEL_BYTES_PER_CYCLE

    jobs = tiling.sheets * tiling.sheet_jobs
    rounds, teams = ceil_div(jobs, tiling.crews), tiling.crews * tiling.splits
    dram_bytes = 2 * teams * tiling.key_object + jobs * (
        tiling.splits * (key_bytes + value_bytes) + 2 * rows * problem.value_dim
    )
    channel = rounds * max(key_bytes, value_bytes) / _CHANNEL_BYTES_PER_CYCLE
    moving = (channel**3 + (dram_bytes / _DRAM_BYTES_PER_CYCLE) ** 3) ** (1 / 3)
    transfers = (
        jobs * tiling.splits * (3 + bool(problem.bias_heads))
        + teams
        + tiling.crews * tiling.columns
    )
    copied = (
        0
        if tiling.sheet_rows % rows == 0
        else 4 * tiling.sheets * tiling.sheet_rows * problem.value_dim
    )
    return float(
        max(rounds * working, moving)
        + transfers * _TRANSFER_CYCLES
        + copied / _DRAM_BYTES_PER_CYCLE
    )
