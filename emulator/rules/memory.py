"""Counts the buffers that a design really gets, and fits them into L1 and L2."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from iron_analyze.emulator.api.fifos import ObjectFifoHandle
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.statements import Acquire, walk
from iron_analyze.emulator.api.workers import Worker
from iron_analyze.emulator.devices import BUFFER_ALIGNMENT, CORE, MEMORY, MEMORY_ROW, Position
from iron_analyze.emulator.errors import DesignError, Location, check_limit
from iron_analyze.emulator.rules.placement import Placement

_TILE_ALIGNMENT = 64


@dataclass(eq=False)
class Pool:
    """The buffers of one FIFO end, link or Buffer. `offsets` lie in one array for all tiles."""

    name: str
    position: Position
    count: int
    nbytes: int
    location: Location
    offsets: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name!r} {self.count} x {self.nbytes}"


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class MemoryMap:
    """`pools` is keyed by a worker's FIFO end, a link or a Buffer."""

    def __init__(self, design: Design, placement: Placement) -> None:
        self.pools: dict[object, Pool] = {}
        self.used_bytes: Counter[Position] = Counter()
        self.total_bytes = 0
        self._gather(design, placement)
        stacks = {placement.of(worker): worker.stack_size for worker in design.bodies}
        by_tile: defaultdict[Position, list[Pool]] = defaultdict(list)
        for pool in dict.fromkeys(self.pools.values()):
            by_tile[pool.position].append(pool)
        for position, pools in by_tile.items():
            pools.sort(key=lambda pool: -pool.nbytes)
            if position.row == MEMORY_ROW:
                self._fit_memory_tile(position, pools, design.device.cols)
            else:
                self._fit_core(position, pools, stacks.get(position, 0))

    def add_statics(self, position: Position, nbytes: int, location: Location) -> None:
        """The linker puts a kernel's globals in what the stack and the buffers leave free."""
        what = (
            f"{position} needs {{}} bytes, of which its kernels' tables and globals take {nbytes}"
        )
        self.used_bytes[position] += nbytes
        check_limit("l1-memory", what, self.used_bytes[position], CORE.memory_bytes, location)

    def _gather(self, design: Design, placement: Placement) -> None:
        for buffer in design.buffers:
            position = placement.of(buffer)
            self.pools[buffer] = Pool(buffer.name, position, 1, buffer.type.nbytes, buffer.location)
        for link in design.links:
            end = link.owner
            position = placement.of(link)
            self.pools[link] = Pool(end.name, position, end.depth, end.type.nbytes, link.location)
        for fifo in design.fifos:
            size = fifo.type.nbytes
            if placement.uses_dma(fifo):
                for end in fifo.handles:
                    if isinstance(end.endpoint, Worker):
                        count = _buffer_count(end, end.endpoint, design)
                        position = placement.of(end)
                        self.pools[end] = Pool(fifo.name, position, count, size, fifo.location)
            else:
                producer, consumer = fifo.handles
                home = placement.of(producer)
                if not placement.of(consumer).reaches(home):
                    home = placement.of(consumer)
                pool = Pool(fifo.name, home, producer.depth, size, fifo.location)
                self.pools[producer] = self.pools[consumer] = pool

    def _fit_core(self, position: Position, pools: list[Pool], stack_bytes: int) -> None:
        used = stack_bytes
        for pool in pools:
            for _ in range(pool.count):
                used = _round_up(used, BUFFER_ALIGNMENT)
                pool.offsets.append(self.total_bytes + used)
                used += pool.nbytes
        if used > CORE.memory_bytes:
            raise DesignError(
                "l1-memory",
                f"{position} needs {used} bytes ({', '.join(map(str, pools))}, "
                f"stack {stack_bytes}); the limit is {CORE.memory_bytes}",
                pools[0].location,
                hint="use smaller objects; an end gets one buffer more than its largest acquire, "
                "unless its depth is 1",
            )
        self.used_bytes[position] = used
        self.total_bytes += _round_up(used, _TILE_ALIGNMENT)

    def _fit_memory_tile(self, position: Position, pools: list[Pool], columns: int) -> None:
        """A buffer that does not fit spills, whole, to the emptier neighbour."""
        neighbours = [
            Position(column, MEMORY_ROW)
            for column in (position.column - 1, position.column + 1)
            if 0 <= column < columns
        ]
        for pool in pools:
            size = _round_up(pool.nbytes, BUFFER_ALIGNMENT)
            for _ in range(pool.count):
                tiles = [position, *sorted(neighbours, key=self.used_bytes.__getitem__)]
                homes = [t for t in tiles if self.used_bytes[t] + size <= MEMORY.memory_bytes]
                if not homes:
                    raise DesignError(
                        "l2-memory",
                        f"{position} needs {sum(each.count * each.nbytes for each in pools)} bytes "
                        f"({', '.join(map(str, pools))}); the limit is {MEMORY.memory_bytes}, "
                        "and its neighbours have no room for the rest",
                        pool.location,
                    )
                self.used_bytes[homes[0]] += size
                pool.offsets.append(self.total_bytes)
                self.total_bytes += _round_up(size, _TILE_ALIGNMENT)


def _buffer_count(end: ObjectFifoHandle, worker: Worker, design: Design) -> int:
    """With equal depths, upstream sizes a core's end by its largest acquire, not by `depth`."""
    if end.depth == 1 or any(other.depth != end.depth for other in end.fifo.handles):
        return end.depth
    acquired = [
        len(statement.registers)
        for statement in walk(design.bodies[worker].statements)
        if isinstance(statement, Acquire) and statement.handle is end
    ]
    return max(acquired) + 1 if acquired else end.depth
