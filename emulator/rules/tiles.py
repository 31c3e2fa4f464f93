"""The channels, descriptors, locks and program memory of each tile."""

from collections import Counter, defaultdict

from iron_analyze.emulator.api.fifos import HOST, Link, ObjectFifoHandle
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.statements import Compute, walk
from iron_analyze.emulator.devices import MAX_LOCK_VALUE, MEMORY_ROW, PROGRAM_BYTES, Position
from iron_analyze.emulator.errors import DesignError, check_limit
from iron_analyze.emulator.rules.memory import MemoryMap
from iron_analyze.emulator.rules.placement import Placement

# No call, lock operation or memory access is encoded in less.
_MIN_STATEMENT_BYTES = 4


def check_tiles(design: Design, placement: Placement, memory: MemoryMap) -> None:
    channels = _assign_channels(design, placement)
    _check_descriptors(channels, placement, memory)
    _check_locks(design, placement, memory)
    for worker, body in design.bodies.items():
        statements = sum(not isinstance(each, Compute) for each in walk(body.statements))
        check_limit(
            "program-memory",
            f"the worker's {statements} unrolled statements take at least {{}} bytes",
            statements * _MIN_STATEMENT_BYTES,
            PROGRAM_BYTES,
            worker.location,
            hint="Python's range unrolls a loop: use range_",
        )


def _assign_channels(design: Design, placement: Placement) -> dict[ObjectFifoHandle, int]:
    sides: defaultdict[tuple[Position, bool], list[ObjectFifoHandle]] = defaultdict(list)
    for end in design.handles:
        if placement.uses_dma(end.fifo):
            sides[placement.of(end), end.is_producer].append(end)
    channels = {}
    for (position, is_producer), ends in sides.items():
        names = ", ".join(repr(end.name) for end in ends)
        check_limit(
            "dma-channels",
            f"{position} needs {{}} {'output' if is_producer else 'input'} channels ({names})",
            len(ends),
            position.limits.channels,
            ends[-1].location,
            hint="pack operands into one FIFO, or spread them over more tiles",
        )
        free = list(range(position.limits.channels))
        for end in sorted(ends, key=lambda end: end.channel is None):
            channels[end] = free[0] if end.channel is None else end.channel
            if channels[end] not in free:
                problem = f"{end} asks for channel {end.channel}; {position} has {free} free"
                raise DesignError("dma-channels", problem, end.location)
            free.remove(channels[end])
    return channels


def _check_descriptors(
    channels: dict[ObjectFifoHandle, int], placement: Placement, memory: MemoryMap
) -> None:
    used: Counter[str] = Counter()
    for end, channel in channels.items():
        if end.endpoint is HOST:
            continue
        position = placement.of(end)
        user, limit = f"{position} needs", position.limits.descriptors
        if position.row == MEMORY_ROW:
            parity = "odd" if channel % 2 else "even"
            user, limit = f"the {parity} channels of {position} need", limit // 2
        if isinstance(link := end.endpoint, Link):
            used[user] += memory.pools[link].count * len(link.segments_of(end))
        else:
            used[user] += memory.pools[end].count
        what = f"with {end.name!r}, {user} {{}} buffer descriptors"
        check_limit("descriptors", what, used[user], limit, end.location, "use smaller depths")


def _check_locks(design: Design, placement: Placement, memory: MemoryMap) -> None:
    used = Counter({placement.of(worker): len(worker.barriers) for worker in design.bodies})
    branches = {memory.pools[link]: len(link.branches) for link in design.links}
    plain_buffers = {memory.pools[buffer] for buffer in design.buffers}
    for pool in dict.fromkeys(memory.pools.values()):
        if pool not in plain_buffers:
            what = f"a lock of {pool.name!r} must count to {{}}"
            check_limit("locks", what, pool.count, MAX_LOCK_VALUE, pool.location)
            used[pool.position] += 2 * branches.get(pool, 1)
        what = f"with {pool.name!r}, {pool.position} needs {{}} locks"
        check_limit("locks", what, used[pool.position], pool.position.limits.locks, pool.location)
