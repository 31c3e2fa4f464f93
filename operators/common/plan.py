"""What a matrix operator asks of the array, and an estimate with which to choose among plans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iron_analyze.operators.common.streams import Flow

#: Of the inputs, the weights and the outputs.
Flows = tuple[Flow, Flow, Flow]

CORES_PER_COLUMN = 4
STREAMS_PER_COLUMN = 2
#: What amd/IRON gives its own matrix kernels.
STACK_BYTES = 0xD00
L1_BYTES = 64 * 1024
#: The microkernel's panel width, and the multiples of rows and of columns that it works in.
PANEL, ROWS, COLUMNS = 8, 4, 16
#: The rows that the microkernel does best at once.
BAND = 16
#: The bfloat16 values in 64 bytes, to which a core's vectors are aligned.
LANES = 32

_ITEM_BYTES = 2
_TRANSFER_S = 0.7e-6
# Computing and moving never overlap in full, so the shorter of the two still counts a little.
_UNHIDDEN = 0.1


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def balanced(count: int, most: int, multiple: int = 1) -> int:
    """The smallest tile that covers `count` in as few steps as a tile of `most` does."""
    return round_up(ceil_div(count, ceil_div(count, most)), multiple)


def in_columns(cores: Sequence[int]) -> Iterator[range]:
    """Cuts cores into the fewest even runs that a memory tile can join; yields their indices."""
    size = balanced(len(cores), CORES_PER_COLUMN)
    return (range(first, min(first + size, len(cores))) for first in range(0, len(cores), size))


class Machine(NamedTuple):
    """The size of a device, and rough rates that only serve to rank plans."""

    columns: int
    clock_hz: float
    channel_bytes_per_s: float
    dram_bytes_per_s: float
    #: Cycles for each unit of depth of a block of 16 columns and 16, 8 or 4 rows.
    block_cycles: tuple[float, float, float]
    bfp16: bool = False

    @classmethod
    def current(cls, bfp16: bool = False) -> "Machine":
        """npu1 has no block floating point, and is as fast without."""
        from aie import iron
        from aie.utils.compile import resolve_target_arch

        device = iron.get_current_device()
        if resolve_target_arch(device) == "aie2":
            return cls(device.cols, 1e9, 4e9, 28e9, (2.2, 1.1, 0.7))
        return cls(
            device.cols, 1.8e9, 13.7e9, 56e9, (1.7, 1.4, 1.4) if bfp16 else (4.4, 2.2, 2.2), bfp16
        )

    @property
    def cores(self) -> int:
        return self.columns * CORES_PER_COLUMN

    @property
    def streams(self) -> int:
        return self.columns * STREAMS_PER_COLUMN

    def multiply_cycles(self, rows: int, depth: float, columns: int) -> float:
        counts = (rows // BAND, rows // 8 % 2, rows // 4 % 2)
        blocks = zip(counts, self.block_cycles, strict=True)
        return columns // COLUMNS * sum(count * (depth * each + 52) for count, each in blocks)

    def seconds(self, cycles: float, busiest: float, moved: float, exposed: float = 0) -> float:
        """Of elements: `busiest` go through one channel, and a core waits for `exposed`."""
        channel_s = _ITEM_BYTES / self.channel_bytes_per_s
        dram_s = _ITEM_BYTES / self.dram_bytes_per_s
        moving_s: float = ((busiest * channel_s) ** 3 + (moved * dram_s) ** 3) ** (1 / 3)
        working_s = cycles / self.clock_hz + exposed * channel_s
        return max(working_s, moving_s) + _UNHIDDEN * min(working_s, moving_s)

    def overhead_s(self, transfers: int, copied: int) -> float:
        """The host reads and writes `copied` elements."""
        return transfers * _TRANSFER_S + 2 * copied * _ITEM_BYTES / self.dram_bytes_per_s


class Loop(NamedTuple):
    """A loop of every core. Each round adds `moves` to the cursor that the kernel is given."""

    rounds: int
    moves: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """For each output tile, a core takes an input tile at each step, and `chunks` of weights.

    The first number of the cursor is zero at the first step.
    """

    inputs: Flow
    weights: Flow
    outputs: Flow
    tile_loops: tuple[Loop, ...]
    step_loops: tuple[Loop, ...]
    chunks: int
    #: Where each core's cursor starts.
    cursors: tuple[tuple[int, ...], ...]
    #: The kernel's sizes and tables, so that one build serves every shape.
    settings: tuple[int, ...]
    #: bfloat16 values of scratch memory, and float32 sums. With no sums, a tile is one call.
    scratch: int
    sums: int
    bfp16: bool = False

    @property
    def flows(self) -> Flows:
        return self.inputs, self.weights, self.outputs


def are_aligned(flows: Flows) -> bool:
    *_, outputs = flows
    # Buffers lie on 32 bytes, so a single one may push the next off its 64.
    is_odd = outputs.depth == 1 and round_up(outputs.tile, LANES // 2) % LANES
    return not is_odd and not outputs.start and all(flow.is_aligned for flow in flows)


def flow_seconds(flows: Flows, machine: Machine, cycles: float, copied: int) -> float:
    inputs, weights, outputs = flows
    streams = [stream for flow in flows for stream in flow.streams]
    busiest = max(stream.elements for stream in streams)
    # DRAM delivers 64 bytes at a time, however few of them a run wants.
    moved = sum(stream.elements * max(LANES / stream.run, 1) for stream in streams)
    first = outputs.streams[0]
    last = outputs.tile if outputs.depth > 1 else first.elements // len(first.cores)
    working_s = machine.seconds(cycles, busiest, moved, max(inputs.tile, weights.tile) + last)
    return working_s + machine.overhead_s(sum(flow.transfers for flow in flows), copied)


def fits_core(tiles: Sequence[int], scratch: int, sums: int, settings: int) -> bool:
    """`tiles` has the size of each buffer of a FIFO."""
    items = sum(round_up(size, LANES) for size in (*tiles, scratch, 2 * sums, 2 * settings))
    return STACK_BYTES + _ITEM_BYTES * items <= L1_BYTES
