"""Parts of a design in which a team of neighbouring cores passes partial results along."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from aie.iron import Buffer, ExternalFunction, ObjectFifo

from iron_analyze.operators.common.plan import CORES_PER_COLUMN, LANES, round_up
from iron_analyze.operators.common.wiring import array_type, placed_worker


def declare(kernel: Path, **signatures: Sequence[Any]) -> list[Any]:
    """The functions of a kernel.cc that includes headers of this folder."""
    return [
        ExternalFunction(
            name,
            f"{kernel.parent.name}.o",
            source_file=str(kernel),
            arg_types=list(types),
            include_dirs=[str(Path(__file__).parent)],
        )
        for name, types in signatures.items()
    ]


class Settings:
    """Words that a kernel reads its sizes from, so that one build serves every shape."""

    def __init__(self, words: Sequence[int]) -> None:
        self._words = np.zeros(round_up(len(words), LANES // 2), np.int32)
        self._words[: len(words)] = np.array(words).astype(np.int32)
        self.type = array_type(self._words.size, np.int32)

    def buffer(self) -> Any:
        return Buffer(self.type, initial_value=self._words)


def team_worker(core: int, body: Callable[..., None], arguments: list[Any]) -> Any:
    """Cores are numbered up one column and down the next, so each shares memory with the next."""
    column, row = divmod(core, CORES_PER_COLUMN)
    row = CORES_PER_COLUMN - 1 - row if column % 2 else row
    return placed_worker(column * CORES_PER_COLUMN + row, body, arguments)


def chain(cores: Sequence[int], team: int, kind: Any, name: str) -> dict[int, list[Any]]:
    """For each core, its ends from the member before and to the one after; None where none is."""
    ends: dict[int, list[Any]] = {core: [None, None] for core in cores}
    for index, core in enumerate(cores):
        if index % team:
            fifo = ObjectFifo(kind, depth=1, name=f"{name}_{core}")
            ends[cores[index - 1]][1], ends[core][0] = fifo.prod(), fifo.cons()
    return ends


def with_next(end: Any, use: Callable[[Any], None]) -> None:
    """Calls `use` with the next object of a FIFO, if the core has that FIFO."""
    if end is not None:
        use(end.acquire(1))
        end.release(1)
