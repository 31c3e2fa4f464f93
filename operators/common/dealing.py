"""Deals the tiles of a flat tensor to the cores, for operators that memory bounds."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from iron_analyze.operators.common.plan import CORES_PER_COLUMN, LANES, Machine, ceil_div
from iron_analyze.operators.common.streams import Flow, Stream

# Below this, starting another stream takes about as long as it saves.
_BYTES_PER_STREAM = 8 * 1024


class Share(NamedTuple):
    """Consecutive tiles, of which the cores of one column take one each in every round."""

    tiles: range
    cores: tuple[int, ...]

    @property
    def rounds(self) -> int:
        return len(self.tiles) // len(self.cores)

    def stream(self, offset: int, step: int, tile: int) -> Stream:
        """Tile i of the tensor starts at `offset + i * step`."""
        loops = ((len(self.tiles), step), (tile, 1))
        return Stream(offset + self.tiles.start * step, loops, tuple(zip(self.cores)))


def streams_for(nbytes: int, most: int) -> int:
    return min(most, ceil_div(nbytes, _BYTES_PER_STREAM))


def even_runs(count: int, parts: int) -> list[range]:
    """At most `parts` runs, whose lengths differ by one at most."""
    parts = min(parts, count)
    return list(
        itertools.starmap(range, itertools.pairwise(count * i // parts for i in range(parts + 1)))
    )


def deal(tiles: int, columns: int) -> list[Share]:
    """The last round is filled up with tiles past the end."""
    cores = min(CORES_PER_COLUMN, max(tiles // columns, 1))
    return [
        Share(
            range(rounds.start * cores, rounds.stop * cores),
            tuple(column * CORES_PER_COLUMN + row for row in range(cores)),
        )
        for column, rounds in enumerate(even_runs(ceil_div(tiles, cores), columns))
    ]


def dealt_flow(shares: Sequence[Share], step: int, tile: int) -> Flow:
    return Flow(tile, tuple(share.stream(0, step, tile) for share in shares))


def flows_seconds(flows: Sequence[Flow], machine: Machine, cycles: float) -> float:
    """A rough time, to rank plans."""
    streams = [stream for flow in flows for stream in flow.streams]
    busiest = max(stream.elements for stream in streams)
    # DRAM delivers 64 bytes at a time, however few of them a run wants.
    moved = sum(stream.elements * max(LANES / stream.run, 1) for stream in streams)
    working_s = machine.seconds(cycles, busiest, moved, sum(flow.tile for flow in flows))
    return working_s + machine.overhead_s(sum(flow.transfers for flow in flows), 0)
