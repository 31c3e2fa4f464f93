"""The host's transfers, of which only a few may be unfinished on any one FIFO."""

from collections import defaultdict, deque
from typing import Any

from aie.helpers.taplib import TensorAccessPattern
from aie.iron import TaskGroup

from iron_analyze.operators.common.streams import Loops

#: One at work, and enough behind it to hide the host.
_QUEUED = 3


class TransferQueues:
    def __init__(self, depth: int = _QUEUED) -> None:
        self._depth = depth
        self._queues: defaultdict[int, deque[Any]] = defaultdict(deque)

    def start(
        self, end: Any, tensor: Any, size: int, offset: int, loops: Loops, *, drains: bool
    ) -> None:
        """If the end's queue is full, first waits for its oldest transfer."""
        queue = self._queues[id(end)]
        if len(queue) == self._depth:
            queue.popleft().finish()
        queue.append(TaskGroup())
        tap = TensorAccessPattern((size,), offset, *map(list, zip(*loops, strict=True)))
        (end.drain if drains else end.fill)(tensor, tap, wait=True, group=queue[-1])

    def finish(self) -> None:
        for queue in self._queues.values():
            for group in queue:
                group.finish()
