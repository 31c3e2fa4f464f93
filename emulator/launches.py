"""What each launch cost, for whoever asks to be told."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from iron_analyze.emulator.timing import ModelledTime


@dataclass(frozen=True)
class CoreCost:
    """Counts of one core. Cycles are modelled, and leave out the time that it waits."""

    column: int
    row: int
    l1_bytes: int
    calls: int
    vector_ops: int
    scalar_ops: int
    macs: int
    cycles: float
    vector_cycles: float


@dataclass(frozen=True)
class Launch:
    design: str
    device: str
    cores: list[CoreCost]
    channel_bytes: dict[str, int]
    """By FIFO; one in memory that two cores share takes no channel."""
    dram_read_bytes: int
    dram_written_bytes: int
    l2_bytes: int
    """Of the fullest memory tile."""
    modelled: ModelledTime


recordings: list[list[Launch]] = []


@contextmanager
def record_launches() -> Iterator[list[Launch]]:
    """Yields a list that gains every launch inside the block. Unrecorded ones cost less."""
    launches: list[Launch] = []
    recordings.append(launches)
    try:
        yield launches
    finally:
        recordings[:] = [each for each in recordings if each is not launches]
