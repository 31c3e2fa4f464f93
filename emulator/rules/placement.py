"""Gives every worker, link and host stream a tile, in the manner of upstream's placer."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import mean

from iron_analyze.emulator.api.buffers import Buffer
from iron_analyze.emulator.api.device import Tile
from iron_analyze.emulator.api.fifos import HOST, Link, ObjectFifo, ObjectFifoHandle
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.workers import Worker
from iron_analyze.emulator.devices import CORE, CORE_ROWS, MEMORY_ROW, SHIM, SHIM_ROW, Position
from iron_analyze.emulator.errors import DesignError, Location, check_limit

_SEARCH_STEPS = 5000


class Placement:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._positions: dict[object, Position] = {}
        self._channels_used: Counter[tuple[Position, bool]] = Counter()
        self._place_workers()
        for worker in design.bodies:
            ends = [end for end in worker.handles if self.uses_dma(end.fifo)]
            self._channels_used.update((self.of(worker), end.is_producer) for end in ends)
        self._place_links()
        self._place_host_streams()

    def of(self, item: Worker | Link | Buffer | ObjectFifoHandle) -> Position:
        if isinstance(item, ObjectFifoHandle) and item.endpoint is not HOST:
            return self._positions[item.endpoint]
        return self._positions[item]

    def uses_dma(self, fifo: ObjectFifo) -> bool:
        """False if the FIFO lies in memory that its two cores share, or might once placed."""
        if not _could_share_memory(fifo):
            return True
        first, second = (self._positions.get(handle.endpoint) for handle in fifo.handles)
        return bool(first and second and not (first.reaches(second) or second.reaches(first)))

    def _candidates(self, tile: Tile, rows: Iterable[int], location: Location) -> list[Position]:
        columns = self._design.device.cols
        positions = list(itertools.starmap(Position, itertools.product(range(columns), rows)))
        limits = positions[0].limits
        fitting = [
            position
            for position in positions
            if tile.col in (None, position.column)
            and tile.row in (None, position.row)
            and tile.tile_type in (None, limits)
        ]
        if not fitting:
            raise DesignError(
                "placement",
                f"Tile({tile.col}, {tile.row}) is no {limits.name}: those have columns 0 to "
                f"{columns - 1} and rows {positions[0].row} to {positions[-1].row}",
                location,
            )
        return fitting

    def _place_workers(self) -> None:
        workers = list(self._design.bodies)
        cores = self._design.device.cols * len(CORE_ROWS)
        if workers:
            what = "the design has {} workers, each of which takes a core"
            check_limit("cores", what, len(workers), cores, workers[-1].location)
        choices = {each: self._candidates(each.tile, CORE_ROWS, each.location) for each in workers}
        workers.sort(key=lambda worker: len(choices[worker]))
        self._steps_left = _SEARCH_STEPS
        if not self._search(workers, choices):
            # Any placement now breaks a rule, and the rule says more than "no placement" would.
            for worker in workers:
                self._positions[worker] = self._first_free(worker, choices[worker])
        for worker in workers:
            for buffer in worker.buffers:
                self._place_buffer(buffer, worker)

    def _free(self, choices: list[Position]) -> list[Position]:
        taken = set(self._positions.values())
        return [position for position in choices if position not in taken]

    def _first_free(self, worker: Worker, choices: list[Position]) -> Position:
        if not (free := self._free(choices)):
            problem = f"the worker needs {choices[0]}, which is taken; the limit is 1 per core"
            raise DesignError("placement", problem, worker.location)
        return free[0]

    def _search(self, workers: list[Worker], choices: Mapping[Worker, list[Position]]) -> bool:
        """Fills columns in order, backing up where workers must be neighbours to save channels."""
        if not workers:
            return True
        worker = workers[0]
        peers = [
            handle.endpoint
            for own in worker.handles
            if _could_share_memory(own.fifo)
            for handle in own.fifo.handles
            if isinstance(handle.endpoint, Worker)
        ]
        for position in self._free(choices[worker]):
            self._steps_left -= 1
            if self._steps_left < 0:
                break
            self._positions[worker] = position
            if all(map(self._has_channels, peers)) and self._search(workers[1:], choices):
                return True
            del self._positions[worker]
        return False

    def _has_channels(self, worker: Worker) -> bool:
        used = Counter(end.is_producer for end in worker.handles if self.uses_dma(end.fifo))
        return max(used.values(), default=0) <= CORE.channels

    def _place_buffer(self, buffer: Buffer, worker: Worker) -> None:
        core = self._positions[worker]
        if buffer not in self._positions:
            choices = self._candidates(buffer.tile or Tile(), CORE_ROWS, buffer.location)
            self._positions[buffer] = core if core in choices else choices[0]
        elif buffer.tile is None:
            problem = f"workers share {buffer.name!r}, so it needs a tile="
            raise DesignError("placement", problem, buffer.location)
        if not core.reaches(self._positions[buffer]):
            raise DesignError(
                "placement",
                f"{buffer.name!r} is on {self._positions[buffer]}, out of reach of {core}",
                buffer.location,
                hint="a core reaches its own memory and that to its north, south and west",
            )

    def _place_links(self) -> None:
        for link in sorted(self._design.links, key=lambda k: (k.tile.col is None, -len(k.handles))):
            on_core = link.tile.row in CORE_ROWS or link.tile.tile_type == CORE
            rows = CORE_ROWS if on_core and len(link.branches) == 1 else [MEMORY_ROW]
            self._place_near_peers(link, link.tile, rows, link.handles)

    def _place_host_streams(self) -> None:
        ends = [handle for handle in self._design.handles if handle.endpoint is HOST]
        for is_producer, direction in ((True, "from"), (False, "to")):
            if streams := [end for end in ends if end.is_producer == is_producer]:
                check_limit(
                    "host-streams",
                    f"{{}} FIFOs stream {direction} the host",
                    len(streams),
                    self._design.device.cols * SHIM.channels,
                    streams[-1].location,
                    hint="share one stream between cores with split, join or a broadcast",
                )
        for end in sorted(ends, key=lambda end: end.tile is None or end.tile.col is None):
            self._place_near_peers(end, end.tile or Tile(), [SHIM_ROW], [end])

    def _place_near_peers(
        self,
        item: Link | ObjectFifoHandle,
        tile: Tile,
        rows: Iterable[int],
        ends: list[ObjectFifoHandle],
    ) -> None:
        """Takes the tile with free channels that is nearest to what these ends talk to."""
        peers = [self._positions.get(peer.endpoint) for end in ends for peer in end.fifo.handles]
        centre = int(mean([peer.column for peer in peers if peer] or [0]) + 0.5)
        needed = Counter(end.is_producer for end in ends)

        def rank(position: Position) -> tuple[bool, int, int]:
            used = [self._channels_used[position, side] + needed[side] for side in (False, True)]
            return max(used) > position.limits.channels, abs(position.column - centre), sum(used)

        position = min(self._candidates(tile, rows, item.location), key=rank)
        self._positions[item] = position
        self._channels_used.update((position, end.is_producer) for end in ends)


def _could_share_memory(fifo: ObjectFifo) -> bool:
    return (
        len(fifo.consumers) == 1
        and not fifo.via_dma
        and fifo.repeat_count is None
        and all(isinstance(end.endpoint, Worker) and not end.layout for end in fifo.handles)
    )
