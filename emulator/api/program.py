"""Gathers workers, FIFOs and the sequence into one traced design."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from iron_analyze.emulator.api.buffers import Buffer
from iron_analyze.emulator.api.device import Device, require_device
from iron_analyze.emulator.api.fifos import HOST, Link, ObjectFifo, ObjectFifoHandle
from iron_analyze.emulator.api.runtime import Runtime
from iron_analyze.emulator.api.statements import Statement, Transfer
from iron_analyze.emulator.api.tracing import BodyTrace
from iron_analyze.emulator.api.workers import Worker
from iron_analyze.emulator.errors import DesignError, NotModelledError


@dataclass(frozen=True)
class Design:
    device: Device
    runtime: Runtime
    sequence: list[Statement]
    bodies: dict[Worker, BodyTrace]
    fifos: list[ObjectFifo]
    links: list[Link]
    buffers: list[Buffer]

    @property
    def transfers(self) -> list[Transfer]:
        return [each for each in self.sequence if isinstance(each, Transfer)]

    @property
    def handles(self) -> list[ObjectFifoHandle]:
        return [handle for fifo in self.fifos for handle in fifo.handles]


class Program:
    def __init__(self, device: Device, rt: Runtime, workers: Iterable[Worker] | None = None):
        self._device = require_device(device)
        self._runtime = rt
        self._workers = list(workers or ())

    def enable_trace(self, *_: object, **__: object) -> None:
        raise NotModelledError("hardware tracing")

    def resolve_program(self, device_name: str = "main") -> Design:
        ends = [handle for worker in self._workers for handle in worker.handles]
        fifos, links = _connected(ends + self._runtime.handles)
        for fifo in fifos:
            self._check_ends(fifo)
        buffers = list(dict.fromkeys(each for worker in self._workers for each in worker.buffers))
        named: list[ObjectFifo | Buffer] = [*fifos, *buffers]
        names = Counter(each.name for each in named)
        for each in named:
            if names[each.name] > 1:
                problem = f"{names[each.name]} FIFOs or Buffers are named {each.name!r}"
                raise DesignError("name", f"{problem}; the limit is 1", each.location)
        bodies = {worker: worker.trace_body() for worker in self._workers}
        sequence = self._runtime.trace()
        return Design(self._device, self._runtime, sequence, bodies, fifos, links, buffers)

    def _check_ends(self, fifo: ObjectFifo) -> None:
        if fifo.producer is None or not fifo.consumers:
            side = "consumer" if fifo.producer else "producer"
            raise DesignError("fifo", f"{fifo.name!r} has no {side}", fifo.location)
        for handle in fifo.handles:
            if handle.endpoint is None:
                raise DesignError(
                    "fifo",
                    f"{handle} is given to no Worker, link or Runtime",
                    handle.location,
                    hint="every call of cons() adds a consumer",
                )
            if isinstance(handle.endpoint, Worker) and handle.endpoint not in self._workers:
                raise DesignError(
                    "fifo", "the worker is not among the Program's", handle.endpoint.location
                )
        if sum(handle.endpoint is HOST for handle in fifo.handles) > 1:
            raise NotModelledError(f"two host ends on one FIFO, as {fifo.name!r} has")
        if len({each.endpoint for each in fifo.handles if isinstance(each.endpoint, Link)}) > 1:
            raise DesignError("link", f"{fifo.name!r} is in 2 links; the limit is 1", fifo.location)


def _connected(handles: list[ObjectFifoHandle]) -> tuple[list[ObjectFifo], list[Link]]:
    """The FIFOs of these ends and all that links join to them, in upstream's order."""
    fifos: dict[ObjectFifo, None] = {}
    links: dict[Link, None] = {}
    pending = [handle.fifo for handle in handles]
    while pending:
        fifo = pending.pop()
        fifos[fifo] = None
        for handle in fifo.handles:
            if isinstance(handle.endpoint, Link) and handle.endpoint not in links:
                links[handle.endpoint] = None
                pending += [each.fifo for each in handle.endpoint.handles]
    return sorted(fifos, key=lambda fifo: fifo.name), sorted(links, key=lambda k: k.trunk.name)
