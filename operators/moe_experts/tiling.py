"""Sorts tokens' choices into launches, and cuts up the weighted sum."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    LANES,
    Machine,
    balanced,
    ceil_div,
    in_columns,
    round_up,
)
from iron_analyze.operators.common.streams import WORD, Flow, Stream

#: A launch takes 16 tensors, of which x and the result are two.
MATRICES = 14

_STEP = 2 * LANES
_MOST_TILE, _MOST_LENGTH = 8192, 1024
# Below this many values, another column's transfers cost more than it saves.
_VALUES_PER_CORE = 2048


class Launch(NamedTuple):
    """Blocks of rows, each for one expert. A row is named by its place in the flat indices."""

    height: int
    experts: list[int]
    choices: list[Array]


def launches(indices: Array, heights: Sequence[int]) -> Iterator[Launch]:
    """Blocks of like size go together, as all in a launch are padded to the tallest."""
    order = np.argsort(indices, axis=None, kind="stable")
    experts, firsts = np.unique(indices.ravel()[order], return_index=True)
    blocks = [
        (int(expert), block)
        for expert, choices in zip(experts, np.split(order, firsts[1:]), strict=True)
        for block in np.array_split(choices, ceil_div(len(choices), heights[-1]))
    ]
    blocks.sort(key=lambda block: -len(block[1]))
    size = balanced(len(blocks), MATRICES)
    for first in range(0, len(blocks), size):
        chosen, choices = zip(*blocks[first : first + size], strict=True)
        height = next(height for height in heights if height >= len(choices[0]))
        yield Launch(height, list(chosen), list(choices))


class Weighing(NamedTuple):
    """A tile is a token's weights, and a piece of `length` from each of its `rows`."""

    tokens: int
    rows: int
    length: int
    pieces: int
    cores: int

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of(cls, tokens: int, rows: int, width: int, machine: Machine) -> "Weighing":
        length = balanced(width, min(_MOST_LENGTH, _MOST_TILE // rows // _STEP * _STEP), _STEP)
        pieces = ceil_div(width, length)
        most = min(machine.cores, ceil_div(tokens * rows * width, _VALUES_PER_CORE))
        return cls(tokens, rows, length, pieces, balanced(tokens * pieces, most))

    @property
    def head(self) -> int:
        return round_up(WORD * self.rows, LANES)

    @property
    def width(self) -> int:
        return self.pieces * self.length

    @property
    def steps(self) -> int:
        return ceil_div(self.tokens * self.pieces, self.cores)

    @property
    def flows(self) -> tuple[Flow, Flow]:
        return self._dealt(self.head + self.rows * self.length), self._dealt(self.length)

    def _dealt(self, tile: int) -> Flow:
        streams = (
            Stream(
                cores.start * self.steps * tile,
                ((len(cores) * self.steps * tile, 1),),
                tuple((core,) for core in cores),
            )
            for cores in in_columns(range(self.cores))
        )
        return Flow(tile, tuple(streams))
