"""Wires a placed design into cores and streams, and plays the host's sequence on them."""

import math
from collections.abc import Mapping

from iron_analyze.emulator import toolchain
from iron_analyze.emulator.api.fifos import HOST, ObjectFifoHandle
from iron_analyze.emulator.api.kernels import Kernel
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.statements import (
    BarrierSet,
    Call,
    ElementAccess,
    Finish,
    ParameterWrite,
    Transfer,
    walk,
)
from iron_analyze.emulator.api.values import convert
from iron_analyze.emulator.devices import SHIM, WORD_BYTES
from iron_analyze.emulator.errors import DesignError
from iron_analyze.emulator.rules.memory import MemoryMap
from iron_analyze.emulator.rules.placement import Placement
from iron_analyze.emulator.simulation.cores import CoreProcess, Surroundings
from iron_analyze.emulator.simulation.diagnosis import check_nothing_left, explain_stall
from iron_analyze.emulator.simulation.schedule import TILES, Schedule
from iron_analyze.emulator.simulation.streams import HostPort, Port, Ring, Stream, TilePort
from iron_analyze.emulator.toolchain import Region


class Machine:
    """Cores run first, then the sequence, and fills last.

    Dataflow gives the same result in any order. This one also makes the host's races come out
    badly: a core reads a parameter as early, and a fill runs as late, as the design allows.
    """

    def __init__(
        self,
        design: Design,
        placement: Placement,
        memory: MemoryMap,
        kernels: Mapping[Kernel, toolchain.Kernel],
    ) -> None:
        self.schedule = Schedule()
        self.streams: list[Stream] = []
        self._design = design
        self._rings: dict[object, Ring] = {}
        self._host_ports: dict[ObjectFifoHandle, HostPort] = {}
        self._launches = 0
        self._wire(placement, memory)
        self._fills = [stream for stream in self.streams if stream.is_fill]
        pools = {buffer: memory.pools[buffer] for buffer in design.buffers}
        self._buffers: dict[object, Region] = {
            buffer: Region(TILES, pool.offsets[0], pool.nbytes) for buffer, pool in pools.items()
        }
        self._parameters: dict[tuple[object, int], int] = {}
        self._written_by_cores = _written_by_cores(design)
        surroundings = Surroundings(
            self.schedule, kernels, self._rings, self._buffers, self._parameters
        )
        self.cores = [
            CoreProcess(worker, body, placement.of(worker), surroundings)
            for worker, body in design.bodies.items()
        ]
        for core in self.cores:
            for end in core.worker.handles:
                setattr(self._rings[end], "writer" if end.is_producer else "reader", core)
            self.schedule.wake(core)

    def _wire(self, placement: Placement, memory: MemoryMap) -> None:
        rings: dict[ObjectFifoHandle, list[Ring]] = {}
        for link in self._design.links:
            itemsize = link.owner.type.dtype.itemsize
            for branch, segment in zip(link.branches, link.segments, strict=True):
                offsets = [start + segment.start * itemsize for start in memory.pools[link].offsets]
                rings[branch] = [Ring(branch.fifo, offsets, len(segment) * itemsize)]
            rings[link.trunk] = [rings[branch][0] for branch in link.branches]
        for fifo in self._design.fifos:
            for end in fifo.handles:
                if pool := memory.pools.get(end):
                    self._rings[end] = Ring(fifo, pool.offsets, pool.nbytes)
                    rings[end] = [self._rings[end]]
            if not placement.uses_dma(fifo):
                producer, consumer = fifo.handles
                self._rings[consumer] = self._rings[producer]
                continue
            source, *destinations = (self._port(end, rings) for end in fifo.handles)
            self.streams.append(Stream(self.schedule, source, destinations))
            for end in fifo.handles:
                for ring in rings.get(end, ()):
                    setattr(ring, "reader" if end.is_producer else "writer", self.streams[-1])
        self._stream_of = {stream.source.end.fifo: stream for stream in self.streams}

    def _port(self, end: ObjectFifoHandle, rings: Mapping[ObjectFifoHandle, list[Ring]]) -> Port:
        if end.endpoint is not HOST:
            return TilePort(end, self.schedule, rings[end])
        self._host_ports[end] = HostPort(end, self.schedule)
        return self._host_ports[end]

    def play_sequence(self) -> None:
        """Adds one launch to the schedule, going on from where the last one left the cores."""
        self._launches += 1
        for core in self.cores:
            core.lock_operations = core.scalar_operations = 0
        for stream in self.streams:
            stream.bytes_moved = 0
        freed_early: list[Transfer] = []
        self.schedule.settle()
        for statement in self._design.sequence:
            if isinstance(statement, Transfer):
                self._check_descriptors_spare(freed_early, statement)
                self._host_ports[statement.handle].queue.append(statement)
                self.schedule.wake(self._stream_of[statement.handle.fifo])
            elif isinstance(statement, Finish):
                for transfer in statement.transfers:
                    self._await(transfer)
                freed_early = list(filter(self._is_pending, freed_early + statement.transfers))
            elif isinstance(statement, ParameterWrite):
                self._write_parameter(statement)
            elif isinstance(statement, BarrierSet):
                for core in self.cores:
                    if statement.barrier in core.barrier_values:
                        core.barrier_values[statement.barrier] = statement.value
                        self.schedule.wake(core)
            self.schedule.settle()
        while self._move_fills():
            pass
        check_nothing_left(self.cores, self.streams, self._rings)

    def _is_pending(self, transfer: Transfer) -> bool:
        return transfer in self._host_ports[transfer.handle].queue

    def _await(self, transfer: Transfer) -> None:
        while transfer.wait and self._is_pending(transfer):
            if not self._move_fills():
                ports = self._host_ports.values()
                raise explain_stall(transfer, ports, self.cores, self._launches)

    def _move_fills(self) -> bool:
        moved = [stream.move() for stream in self._fills]
        self.schedule.settle()
        return any(moved)

    def _check_descriptors_spare(self, freed_early: list[Transfer], later: Transfer) -> None:
        """A channel reads a descriptor when it starts on it, and again for each repeat."""
        for transfer in filter(self._is_pending, freed_early):
            repeats = math.prod(transfer.tap.sizes[: 1 - SHIM.dimensions]) > 1
            if repeats or self._host_ports[transfer.handle].queue[0] is not transfer:
                raise DesignError(
                    "freed-early",
                    f"{transfer} may still need its descriptor when its group is finished, "
                    f"and {later} at {later.location} can take that descriptor",
                    transfer.location,
                    hint="pass wait=True, or finish it with a drain that needs its data",
                )

    def _write_parameter(self, write: ParameterWrite) -> None:
        offset = self._buffers[write.buffer].offset + write.index * WORD_BYTES
        self.schedule.fill(Region(TILES, offset, WORD_BYTES), write.value % 2**32)
        if write.buffer not in self._written_by_cores:
            value = convert(write.value, write.buffer.type.dtype)
            self._parameters[write.buffer, write.index] = value

    def take_repeatable_order(self) -> list[int] | None:
        """The first launch's steps if every launch would repeat them, so that they can be replayed.

        That holds when each core is back at the top of its body. What it has done since, such as
        clearing its next output, is what the launch began with, so it is left out.
        """
        if self._launches > 1 or self.schedule.depends_on_data:
            return None
        rings = [*self._rings.values()]
        for stream in self.streams:
            ports = (stream.source, *stream.destinations)
            rings += [ring for port in ports if isinstance(port, TilePort) for ring in port.rings]
        working = [core for core in self.cores if core.worker.core_fn is not None]
        if any(core.early_steps is None for core in working) or any(
            ring.written != ring.read for ring in rings
        ):
            return None
        early = {position for core in working for position in core.early_steps or ()}
        order = [step for position, step in enumerate(self.schedule.order) if position not in early]
        self.schedule.order.clear()
        self.schedule.steps.clear()
        return order


def _written_by_cores(design: Design) -> set[object]:
    owners: set[object] = set()
    for body in design.bodies.values():
        for statement in walk(body.statements):
            if isinstance(statement, Call):
                owners.update(operand.owner for operand in statement.arguments)
            elif isinstance(statement, ElementAccess) and statement.is_store:
                owners.add(statement.array.owner)
    return owners
