"""DMA: rings of buffers, the ports that read and write them, and the streams between ports."""

from collections import deque
from collections.abc import Sequence

from iron_analyze.emulator.api.fifos import ObjectFifo, ObjectFifoHandle
from iron_analyze.emulator.api.statements import Transfer
from iron_analyze.emulator.rules.patterns import Dimensions, is_contiguous
from iron_analyze.emulator.simulation.schedule import TILES, Actor, Schedule
from iron_analyze.emulator.toolchain import CONTIGUOUS, Region


class Ring:
    """Buffers that one actor writes and another reads in turn. The counts only ever grow."""

    __slots__ = ("depth", "fifo", "read", "reader", "slots", "writer", "written")
    writer: Actor
    reader: Actor

    def __init__(self, fifo: ObjectFifo, offsets: Sequence[int], nbytes: int) -> None:
        self.fifo = fifo
        self.slots = [Region(TILES, offset, nbytes) for offset in offsets]
        self.depth = len(offsets)
        self.written = 0
        self.read = 0


class Port:
    """One end of a stream. It is `position` bytes into moving `region` by `pattern`."""

    region: Region

    def __init__(self, end: ObjectFifoHandle, schedule: Schedule) -> None:
        self.end = end
        self.position = 0
        self.pattern = CONTIGUOUS
        self._schedule = schedule

    def available(self) -> int:
        """The bytes that it can move now, having chosen `region`."""
        raise NotImplementedError

    def moved(self, nbytes: int) -> None:
        raise NotImplementedError

    def _pattern_of(self, dimensions: Dimensions, itemsize: int) -> int:
        if is_contiguous(dimensions):
            return CONTIGUOUS
        key = (*dimensions, itemsize)
        if key not in self._schedule.steps:
            sizes, strides = zip(*dimensions, strict=True)
            self._schedule.steps[key] = self._schedule.table.pattern(sizes, strides, itemsize)
        return self._schedule.steps[key]


class TilePort(Port):
    """Moves one buffer of each ring in turn: a link's trunk has a ring for each branch."""

    def __init__(self, end: ObjectFifoHandle, schedule: Schedule, rings: list[Ring]) -> None:
        super().__init__(end, schedule)
        self.rings = rings
        self.pattern = self._pattern_of(end.layout, end.type.dtype.itemsize)
        self._sends = end.is_producer
        self._repeats = (end.fifo.repeat_count or 1) if end.is_producer else 1
        self._ring = rings[0]
        self._moves = 0

    @property
    def is_midway(self) -> bool:
        return bool(self.position or self._moves % (self._repeats * len(self.rings)))

    def available(self) -> int:
        ring = self._ring
        if ring.written - ring.read == (0 if self._sends else ring.depth):
            return 0
        self.region = ring.slots[(ring.read if self._sends else ring.written) % ring.depth]
        return self.region.size - self.position

    def moved(self, nbytes: int) -> None:
        self.position += nbytes
        if self.position < self.region.size:
            return
        self.position = 0
        self._moves += 1
        if self._moves % self._repeats:
            return
        ring = self._ring
        if self._sends:
            ring.read += 1
            self._schedule.wake(ring.writer)
        else:
            ring.written += 1
            self._schedule.wake(ring.reader)
        self._ring = self.rings[self._moves // self._repeats % len(self.rings)]


class HostPort(Port):
    """Serves the sequence's transfers in order."""

    def __init__(self, end: ObjectFifoHandle, schedule: Schedule) -> None:
        super().__init__(end, schedule)
        self.queue: deque[Transfer] = deque()
        self._nbytes = 0

    def available(self) -> int:
        if self.queue and not self._nbytes:
            transfer = self.queue[0]
            tensor = transfer.tensor.type
            start = transfer.tap.offset * tensor.dtype.itemsize
            self.region = Region(TILES + 1 + transfer.tensor.position, start, tensor.nbytes - start)
            self.pattern = self._pattern_of(transfer.tap.transformation_dims, tensor.dtype.itemsize)
            self._nbytes = transfer.nbytes
        return self._nbytes - self.position

    def moved(self, nbytes: int) -> None:
        self._schedule.iterations_since_host = 0
        self.position += nbytes
        if self.position == self._nbytes:
            self.queue.popleft()
            self.position = self._nbytes = 0


class Stream:
    """Carries bytes, with no object boundaries, from one port to all the others at once."""

    def __init__(self, schedule: Schedule, source: Port, destinations: list[Port]) -> None:
        self.source = source
        self.destinations = destinations
        self.is_ready = False
        self.bytes_moved = 0
        self.is_fill = isinstance(source, HostPort)
        self._schedule = schedule

    def advance(self) -> None:
        # Fills move only when the machine asks, which is when nothing else can.
        while not self.is_fill and self.move():
            pass

    def move(self) -> bool:
        source, schedule = self.source, self._schedule
        nbytes = source.available()
        for port in self.destinations:
            if not (nbytes := nbytes and min(nbytes, port.available())):
                return False
        for port in self.destinations:
            copy = (
                port.region,
                source.region,
                nbytes,
                port.pattern,
                port.position,
                source.pattern,
                source.position,
            )
            if (step := schedule.steps.get(copy)) is None:
                step = schedule.steps[copy] = schedule.table.copy(*copy)
            schedule.order.append(step)
            port.moved(nbytes)
        source.moved(nbytes)
        self.bytes_moved += nbytes
        return True
