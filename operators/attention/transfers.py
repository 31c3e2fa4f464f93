"""What the host sends to each team and takes from it, and in which order."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from iron_analyze.operators.attention.tiling import TILE_ROWS, Team, Tiling
from iron_analyze.operators.common.plan import CORES_PER_COLUMN, round_up
from iron_analyze.operators.common.streams import Loops, Stream

#: One descriptor holds this many blocks that are cut into slices.
SLICED_BLOCKS = 64


class Transfer(NamedTuple):
    """One descriptor. `time` is about when the team starts on it, counted in blocks."""

    time: int
    channel: str
    tensor: str
    offset: int
    loops: Loops


def tensor_sizes(tiling: Tiling) -> dict[str, int]:
    """In elements, with room for the last job and the last block to run past the end."""
    problem = tiling.problem
    key_rows = (problem.groups - 1) * problem.key_pitch + round_up(problem.key_pitch, tiling.block)
    query_rows = tiling.sheets * tiling.sheet_rows + tiling.query_blocks * tiling.block
    bias_rows = problem.bias_heads * problem.queries + tiling.job_rows
    return {
        "header": tiling.header_parts * tiling.key_object,
        "q": query_rows * problem.head_dim,
        "k": key_rows * problem.head_dim,
        "v": key_rows * problem.value_dim,
        "bias": bias_rows * problem.bias_pitch + tiling.block if problem.bias_heads else 2,
        "out": tiling.sheets * tiling.result_pitch * problem.value_dim,
    }


def teams(tiling: Tiling) -> Iterator[Team]:
    """From left to right. Each crew takes a run of jobs, and the runs are about equal work."""
    work = _job_times(tiling) * tiling.sheets
    middles = [done - each / 2 for done, each in zip(itertools.accumulate(work), work, strict=True)]
    shares = (sum(work) * crew / tiling.crews for crew in range(tiling.crews + 1))
    cuts = sorted({bisect.bisect(middles, share) for share in shares})
    for number, (bounds, split) in enumerate(
        itertools.product(itertools.pairwise(cuts), range(tiling.splits))
    ):
        yield Team(f"team{number}", number * tiling.columns, range(*bounds), split)


def transfers(tiling: Tiling, team: Team) -> list[Transfer]:
    """Starting them in order of time never waits for one that needs a later one."""
    channels: dict[str, list[Transfer]] = {}
    for transfer in _transfers(tiling, team):
        channels.setdefault(transfer.channel, []).append(transfer)
    # Results come first, so that no core is left with nowhere to put one.
    ordered = sorted(channels.values(), key=lambda each: each[0].tensor != "out")
    return [transfer for each in ordered for transfer in _descriptors(_joined(_joined(each)))]


def _job_times(tiling: Tiling) -> list[int]:
    """The teams of a crew keep the same time, as each waits for its neighbour's sums."""
    spans = tiling.spans(tiling.splits - 1)
    return [1 + len(spans[job // tiling.jobs_per_span]) for job in range(tiling.sheet_jobs)]


def _transfers(tiling: Tiling, team: Team) -> Iterator[Transfer]:
    problem, block = tiling.problem, tiling.block
    spans, job_times = tiling.spans(team.split), _job_times(tiling)
    head, value = (problem.head_dim, tiling.head_slice), (problem.value_dim, tiling.value_slice)

    def blocks(row: int, count: int, width: int, part: int) -> tuple[int, Loops]:
        return row * width, (
            (count, block * width),
            (width // part, part),
            (block, width),
            (part, 1),
        )

    yield Transfer(0, "keys", "header", 0, ((tiling.header_parts * tiling.key_object, 1),))
    time = 0
    for job in team.jobs:
        sheet, index = divmod(job, tiling.sheet_jobs)
        row = sheet * tiling.sheet_rows + tiling.first_row(index)
        if team.split + 1 == tiling.splits:
            yield from _results(tiling, time, sheet * tiling.result_pitch + tiling.first_row(index))
        yield Transfer(time, "keys", "q", *blocks(row, tiling.query_blocks, *head))
        span = spans[index // tiling.jobs_per_span]
        first_key = sheet * tiling.sheet_heads // problem.group_heads * problem.key_pitch
        step = SLICED_BLOCKS if tiling.slices > 2 else len(span) + 1
        for done in range(0, len(span), step):
            key, count = span[done] * block, min(len(span) - done, step)
            yield Transfer(time + done, "keys", "k", *blocks(first_key + key, count, *head))
            yield Transfer(time + done, "values", "v", *blocks(first_key + key, count, *value))
            if problem.bias_heads:
                offset = row % (problem.bias_heads * problem.queries) * problem.bias_pitch + key
                loops = ((count, block), (tiling.job_rows, problem.bias_pitch), (block, 1))
                yield Transfer(time + done, "bias", "bias", offset, loops)
        time += job_times[index]


def _results(tiling: Tiling, time: int, row: int) -> Iterator[Transfer]:
    width = tiling.problem.value_dim
    run = min(tiling.cores, CORES_PER_COLUMN) * TILE_ROWS * width
    loops = ((tiling.tiles, tiling.cores * TILE_ROWS * width), (run, 1))
    for column in range(tiling.columns):
        yield Transfer(time, f"out{column}", "out", row * width + column * run, loops)


def _joined(transfers: Iterable[Transfer]) -> list[Transfer]:
    """Makes a loop of each run of like transfers at even steps, if one descriptor can hold it."""
    joined: list[Transfer] = []
    for _, like in itertools.groupby(transfers, lambda each: (each.tensor, each.loops)):
        first, *rest = like
        joined.append(first)
        count, step = 1, 0
        for transfer in rest:
            step = transfer.offset - first.offset if count == 1 else step
            longer = first._replace(loops=((count + 1, step), *first.loops))
            is_next = step >= 0 and transfer.offset == first.offset + count * step
            if is_next and len(list(_descriptors([longer]))) == 1:
                joined[-1], count = longer, count + 1
            else:
                joined.append(transfer)
                first, count = transfer, 1
    return joined


def _descriptors(transfers: Iterable[Transfer]) -> Iterator[Transfer]:
    for transfer in transfers:
        for offset, loops in Stream(transfer.offset, transfer.loops, ()).descriptors():
            yield transfer._replace(offset=offset, loops=loops)
