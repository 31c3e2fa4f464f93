"""Reads the counts of a launch from the cores and streams that ran it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.devices import MEMORY_ROW
from iron_analyze.emulator.launches import CoreCost, Launch
from iron_analyze.emulator.rules.memory import MemoryMap
from iron_analyze.emulator.simulation.cores import CoreProcess
from iron_analyze.emulator.simulation.machine import Machine
from iron_analyze.emulator.timing import RATES, Workload, model_time

# Assumed, for lack of published figures: an acquire or release, and a statement in a worker's body.
_LOCK_CYCLES = 5
_STATEMENT_CYCLES = 2


class Meter:
    """Kernels' counts only grow, so a launch's share is the difference between two readings."""

    def __init__(self, name: str, design: Design, memory: MemoryMap, machine: Machine) -> None:
        self._name = name
        self._npu = design.device.npu.name
        self._memory = memory
        self._machine = machine
        transfers = design.transfers
        self._transfers = len(transfers)
        self._read_bytes = sum(each.nbytes for each in transfers if each.handle.is_producer)
        self._written_bytes = sum(each.nbytes for each in transfers) - self._read_bytes
        tiles = memory.used_bytes.items()
        self._l2_bytes = max((used for tile, used in tiles if tile.row == MEMORY_ROW), default=0)

    def read_kernels(self) -> NDArray[np.float64]:
        counters = (process.core.counters() for process in self._machine.cores)
        rows = [
            (
                each.calls,
                each.vector_ops,
                each.scalar_ops,
                each.macs,
                each.cycles,
                each.vector_cycles,
            )
            for each in counters
        ]
        return np.array(rows, np.float64)

    def describe(self, kernel_counts: NDArray[np.float64]) -> Launch:
        """The rest of the counts are those of the sequence that was last played."""
        channels = {each.source.end.name: each.bytes_moved for each in self._machine.streams}
        rates = RATES[self._npu]
        processes = self._machine.cores
        cores = list(map(self._core_cost, processes, kernel_counts.tolist()))
        cycles, exposed = max(
            (
                (core.cycles, self._exposed_bytes(each, channels))
                for core, each in zip(cores, processes, strict=True)
            ),
            key=lambda busy: busy[0] / rates.clock_hz + busy[1] / rates.channel_bytes_per_s,
            default=(0, 0),
        )
        dram_bytes = self._read_bytes + self._written_bytes
        workload = Workload(
            cycles, max(channels.values(), default=0), dram_bytes, self._transfers, exposed
        )
        traffic = (channels, self._read_bytes, self._written_bytes)
        time = model_time(workload, rates)
        return Launch(self._name, self._npu, cores, *traffic, self._l2_bytes, time)

    def _core_cost(self, process: CoreProcess, counts: Sequence[float]) -> CoreCost:
        calls, vector_ops, scalar_ops, macs, cycles, vector_cycles = counts
        cycles += process.lock_operations * _LOCK_CYCLES
        cycles += process.scalar_operations * _STATEMENT_CYCLES
        return CoreCost(
            *process.position,
            l1_bytes=self._memory.used_bytes[process.position],
            calls=int(calls),
            vector_ops=int(vector_ops),
            scalar_ops=int(scalar_ops) + process.scalar_operations,
            macs=int(macs),
            cycles=cycles,
            vector_cycles=vector_cycles,
        )

    def _exposed_bytes(self, process: CoreProcess, channels: dict[str, int]) -> int:
        """A core waits for its first input and last output, and for all of a single buffer's."""
        waits = [0, 0]
        for end in process.worker.handles:
            moved = channels.get(end.name, 0)
            if self._memory.pools[end].count > 1:
                moved = min(moved, end.type.nbytes)
            waits[end.is_producer] = max(waits[end.is_producer], moved)
        return sum(waits)
