"""Deals rows to the cores, and cuts them into the blocks that a core sorts."""

import functools
from dataclasses import dataclass

from iron_analyze.operators.common.dealing import Share, deal
from iron_analyze.operators.common.plan import LANES, ceil_div, round_up
from iron_analyze.operators.common.streams import WORD, Flow, Stream

# Two lists of the longest block, and its results, fill three quarters of L1. In a list below
# the shortest, starting the loops costs more than the stages that are saved.
_SHORTEST_BLOCK, _LONGEST_BLOCK = 512, 2048
# The longest power of two of float32 that DMA moves as one run.
_LONGEST_PIECE = 512
# A core sorts about this many scores in the time that one more launch takes.
_SCORES_PER_LAUNCH = 6000


@dataclass(frozen=True)
class Tiling:
    """Flows count in bfloat16, so a score takes `halves` of their elements: one or two."""

    width: int
    k: int
    halves: int
    shares: tuple[Share, ...]

    @property
    def block(self) -> int:
        wanted = max(self.k, min(self.width, _SHORTEST_BLOCK), LANES)
        return min(1 << (wanted - 1).bit_length(), _LONGEST_BLOCK)

    @property
    def piece(self) -> int:
        return min(self.block, _LONGEST_PIECE)

    @property
    def steps(self) -> int:
        return ceil_div(self.width, self.piece)

    @property
    def passes(self) -> int:
        return ceil_div(self.k, self.block)

    @property
    def results(self) -> int:
        """Of one pass."""
        return min(round_up(self.k, LANES), self.block)

    @property
    def pitch(self) -> int:
        """The scores from one row to the next, which DMA must find at a whole word."""
        return round_up(self.width * self.halves, WORD) // self.halves

    @property
    def inputs(self) -> Flow:
        row, tile = self.pitch * self.halves, self.piece * self.halves
        return self._flow(tile, row, (self.passes, 0), (self.steps, tile))

    @property
    def outputs(self) -> Flow:
        tile = self.results * (WORD + self.halves)
        return self._flow(tile, self.passes * tile, (self.passes, tile), depth=1)

    def _flow(self, tile: int, row: int, *within_row: tuple[int, int], depth: int = 2) -> Flow:
        def stream(share: Share) -> Stream:
            cores = len(share.cores)
            loops = ((share.rounds, cores * row), *within_row, (cores, row), (tile, 1))
            return Stream(share.tiles.start * row, loops, tuple(zip(share.cores)))

        return Flow(tile, tuple(map(stream, self.shares)), depth)


def parts_of_row(rows: int, width: int, k: int, cores: int) -> int:
    """Idle cores may each take a part of a row, if choosing among their best then saves time."""

    def scores_in_turn(parts: int) -> int:
        return ceil_div(width, parts) + (parts * k + _SCORES_PER_LAUNCH) * (parts > 1)

    return min(range(1, max(cores // rows, 1) + 1), key=scores_in_turn)


@functools.lru_cache
def tile_rows(rows: int, width: int, k: int, halves: int, columns: int) -> Tiling:
    # The cores bound the time, so a spare row for some costs less than a second round for others.
    dealt = round_up(rows, min(rows, columns))
    return Tiling(width, k, halves, tuple(deal(dealt, columns)))
