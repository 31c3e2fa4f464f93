"""The size and limits of each NPU. Imports nothing heavy, so estimates can use it too."""

from dataclasses import dataclass
from typing import NamedTuple

WORD_BYTES = 4
SHIM_ROW = 0
MEMORY_ROW = 1
CORE_ROWS = range(2, 6)

BUFFER_ALIGNMENT = 32
DEFAULT_STACK_BYTES = 1024
PROGRAM_BYTES = 16 * 1024
MAX_LOCK_VALUE = 63
MAX_HOST_BUFFERS = 16
MAX_HOST_REPEATS = 64
MAX_QUEUED_TRANSFERS = 4
MAX_LAYOUT_SIZE = 512


@dataclass(frozen=True)
class TileLimits:
    """What one tile has. `channels` counts one direction; sizes and strides are a descriptor's."""

    name: str
    channels: int
    memory_bytes: int
    descriptors: int
    locks: int
    dimensions: int
    max_size: int
    max_stride_words: int
    max_length_words: int


SHIM = TileLimits("shim tile", 2, 0, 16, 16, 4, 1023, 2**20, 2**32 - 1)
MEMORY = TileLimits("memory tile", 6, 512 * 1024, 48, 64, 4, 1023, 2**17, 2**17 - 1)
CORE = TileLimits("core", 2, 64 * 1024, 16, 16, 3, 255, 2**13, 2**14 - 1)


class Position(NamedTuple):
    column: int
    row: int

    @property
    def limits(self) -> TileLimits:
        return {SHIM_ROW: SHIM, MEMORY_ROW: MEMORY}.get(self.row, CORE)

    def reaches(self, other: "Position") -> bool:
        """Whether this core can address the other's memory: its own, north, south and west."""
        step = (other.column - self.column, other.row - self.row)
        return other.row in CORE_ROWS and step in ((0, 0), (0, 1), (0, -1), (-1, 0))

    def __str__(self) -> str:
        return f"{self.limits.name} ({self.column}, {self.row})"


@dataclass(frozen=True)
class Npu:
    name: str
    architecture: str
    columns: int

    @property
    def cores(self) -> int:
        return self.columns * len(CORE_ROWS)


NPUS = {"npu1": Npu("npu1", "aie2", 4), "npu2": Npu("npu2", "aie2p", 8)}
DEFAULT_NPU = "npu2"
