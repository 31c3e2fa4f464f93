"""What the host sends to each team and takes from it, and in which order."""

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from iron_analyze.operators.attention.problem import round_up
from iron_analyze.operators.attention.tiling import COLUMN_CORES, TILE_ROWS, Tiling

# A descriptor repeats its three inner dimensions at most this often.
_MAX_REPEATS = 64


class Pattern(NamedTuple):
    offset: int
    sizes: list[int]
    strides: list[int]


class Fill(NamedTuple):
    """`time` is about when the team needs it, counted in blocks."""

    time: int
    stream: str
    tensor: str
    pattern: Pattern


def tensor_sizes(tiling: Tiling) -> dict[str, int]:
    """In elements, with room for the last job and the last block to run past the end."""
    problem = tiling.problem
    key_rows = (problem.groups - 1) * problem.key_pitch + round_up(problem.key_pitch, tiling.block)
    query_rows = tiling.sheets * tiling.sheet_rows + tiling.query_blocks * tiling.block
    bias_rows = problem.bias_heads * problem.queries + tiling.job_rows
    return {
        "header": tiling.key_object,
        "q": query_rows * problem.head_dim,
        "k": key_rows * problem.head_dim,
        "v": key_rows * problem.value_dim,
        "bias": bias_rows * problem.bias_pitch + tiling.block if problem.bias_heads else 2,
        "out": tiling.sheets * tiling.sheet_jobs * tiling.job_rows * problem.value_dim,
    }


def share_jobs(tiling: Tiling) -> list[range]:
    """A run of jobs for each crew, of about equal work."""
    blocks = [len(span) for span in tiling.spans(tiling.splits - 1)]
    work = [
        1 + blocks[job // tiling.jobs_per_span] for job in range(tiling.sheet_jobs)
    ] * tiling.sheets
    middles = [done - each / 2 for done, each in zip(itertools.accumulate(work), work, strict=True)]
    cuts = [
        bisect.bisect(middles, sum(work) * crew / tiling.crews) for crew in range(tiling.crews + 1)
    ]
    return [range(start, stop) for start, stop in itertools.pairwise(cuts) if start < stop]


def fills(tiling: Tiling, jobs: range, split: int) -> Iterator[Fill]:
    problem, block = tiling.problem, tiling.block
    spans, longest_spans = tiling.spans(split), tiling.spans(tiling.splits - 1)
    head, value = (problem.head_dim, tiling.head_slice), (problem.value_dim, tiling.value_slice)
    sliced = head[0] != head[1] or value[0] != value[1]
    yield Fill(0, "keys", "header", Pattern(0, [tiling.key_object], [1]))
    time = 0
    for job in jobs:
        sheet, index = divmod(job, tiling.sheet_jobs)
        row = sheet * tiling.sheet_rows + index * tiling.job_rows
        for done in range(0, tiling.query_blocks, _MAX_REPEATS):
            count = min(tiling.query_blocks - done, _MAX_REPEATS)
            yield Fill(time, "keys", "q", _blocks(row + done * block, count, block, *head))
        span = spans[index // tiling.jobs_per_span]
        first_row = sheet * tiling.sheet_heads // problem.group_heads * problem.key_pitch
        step = _MAX_REPEATS if sliced else max(len(span), 1)
        for done in range(0, len(span), step):
            key, count = span[done] * block, min(len(span) - done, step)
            yield Fill(time + done, "keys", "k", _blocks(first_row + key, count, block, *head))
            yield Fill(time + done, "values", "v", _blocks(first_row + key, count, block, *value))
            if problem.bias_heads:
                offset = row % (problem.bias_heads * problem.queries) * problem.bias_pitch + key
                pattern = Pattern(
                    offset, [count, tiling.job_rows, block], [block, problem.bias_pitch, 1]
                )
                yield Fill(time + done, "bias", "bias", pattern)
        # The teams of a crew keep the same time, as each waits for its neighbour's sums.
        time += 1 + len(longest_spans[index // tiling.jobs_per_span])


def drain(tiling: Tiling, jobs: range, column: int) -> Pattern:
    """All the results of one column of a team."""
    width = tiling.problem.value_dim
    rows = min(tiling.cores, COLUMN_CORES) * TILE_ROWS
    offset = (jobs.start * tiling.job_rows + column * rows) * width
    sizes = [len(jobs) * tiling.tiles, rows, width]
    return Pattern(offset, sizes, [tiling.cores * TILE_ROWS * width, width, 1])


def _blocks(row: int, count: int, block: int, width: int, slice_width: int) -> Pattern:
    if slice_width == width:
        return Pattern(row * width, [count * block * width], [1])
    sizes = [count, width // slice_width, block, slice_width]
    return Pattern(row * width, sizes, [block * width, slice_width, width, 1])
