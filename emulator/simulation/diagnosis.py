"""Says why a launch hangs, or what it leaves behind."""

from collections.abc import Collection, Mapping, Sequence

from iron_analyze.emulator.api.fifos import Link, ObjectFifo
from iron_analyze.emulator.api.statements import Acquire, BarrierWait, Transfer
from iron_analyze.emulator.api.workers import Worker
from iron_analyze.emulator.errors import DesignError
from iron_analyze.emulator.simulation.cores import CoreProcess
from iron_analyze.emulator.simulation.streams import HostPort, Ring, Stream, TilePort

_MAX_LINES = 8


def _progress(port: HostPort) -> str:
    return f"{port.queue[0]} has moved {port.position} of {port.queue[0].nbytes} bytes"


def _waiting(core: CoreProcess) -> str:
    match core.waiting_at:
        case Acquire(handle=end, registers=registers, location=location):
            wanted = "room for" if end.is_producer else "data for"
            return (
                f"{core.position} waits at {location} for {wanted} "
                f"acquire({len(registers)}) on {end.name!r}"
            )
        case BarrierWait(barrier=barrier, value=value, location=location):
            found = core.barrier_values[barrier]
            return f"{core.position} waits at {location} for a barrier at {found} to be {value}"
    return f"{core.position} has ended: {core.worker} has while_true=False"


def _listed(lines: Sequence[str]) -> str:
    hidden = [f"and {len(lines) - _MAX_LINES} more"] if len(lines) > _MAX_LINES else []
    return "".join(f"\n  {line}" for line in [*lines[:_MAX_LINES], *hidden])


def explain_stall(
    awaited: Transfer, ports: Collection[HostPort], cores: Sequence[CoreProcess], launch: int
) -> DesignError:
    (port,) = (each for each in ports if each.end is awaited.handle)
    stuck_fills = [each for each in ports if each.queue and each.end.is_producer]
    hungry = [
        core
        for core in cores
        if isinstance(core.waiting_at, Acquire) and not core.waiting_at.handle.is_producer
    ]
    # Output flowed, all input is used up and every core wants more: nothing but a count is wrong.
    ran_dry = port.position and not stuck_fills and len(hungry) == len(cores)
    lines = [_waiting(core) for core in sorted(cores, key=hungry.__contains__)]
    lines[:0] = [_progress(each) for each in stuck_fills[:2] if each is not port]
    when = f"launch {launch} of this design" if launch > 1 else "the launch"
    return DesignError(
        "stream-totals" if ran_dry else "deadlock",
        f"{when} never ends: {_progress(port)}, and nothing can move{_listed(lines)}",
        awaited.location,
        hint="fills, acquires, releases and drains must add up to the same objects",
    )


def _needs_no_input(fifo: ObjectFifo) -> bool:
    """What no host data feeds runs ahead of the host, so its objects are always waiting."""
    upstream = [fifo]
    for each in upstream:
        producer = each.handles[0].endpoint
        if not isinstance(producer, Worker | Link):
            return False
        inputs = {end.fifo for end in producer.handles if not end.is_producer}
        upstream += inputs.difference(upstream)
    return True


def check_nothing_left(
    cores: Sequence[CoreProcess], streams: Sequence[Stream], core_rings: Mapping[object, Ring]
) -> None:
    """Data that stays in the array after a launch would come out in the next one."""
    unread = {ring: ring.written - ring.read for ring in core_rings.values()}
    for core in cores:
        for end, count in core.held.items():
            unread[core_rings[end]] -= 0 if end.is_producer else count
    for stream in streams:
        for port in (stream.source, *stream.destinations):
            if isinstance(port, HostPort) and port.queue:
                problem = f"the launch ends while {_progress(port)}, and nothing takes the rest"
                waits = _listed([_waiting(core) for core in cores])
                raise DesignError("stream-totals", problem + waits, port.queue[0].location)
            if isinstance(port, TilePort):
                for ring in port.rings:
                    unread.setdefault(ring, ring.written - ring.read)
    left = [
        (ring.fifo, f"{count} x {ring.slots[0].size} bytes unread")
        for ring, count in unread.items()
        if count
    ] + [
        (port.end.fifo, "an object half moved")
        for stream in streams
        for port in (stream.source, *stream.destinations)
        if isinstance(port, TilePort) and port.is_midway
    ]
    for fifo, remains in left:
        if not _needs_no_input(fifo):
            raise DesignError(
                "stream-totals",
                f"the launch ends with {remains} in {fifo.name!r}, which the next would receive",
                fifo.location,
                hint="the host must drain all that is produced, and cores take all that is filled",
            )
