"""The steps that a launch has come to so far, and the queue of whoever can add more."""

from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from iron_analyze.emulator.api.statements import Call
from iron_analyze.emulator.errors import DesignError
from iron_analyze.emulator.toolchain import KernelFault, Region, StepTable

# The index of the array that holds every tile's memory; host tensors follow it.
TILES = 0


class Actor(Protocol):
    is_ready: bool

    def advance(self) -> None:
        """Goes on until it has to wait."""


class Schedule:
    def __init__(self) -> None:
        self.table = StepTable()
        self.order: list[int] = []
        self.steps: dict[Hashable, int] = {}
        self.calls: dict[int, Call] = {}
        self.memories: Sequence[NDArray[Any]] = ()
        self.depends_on_data = False
        self.iterations_since_host = 0
        self._ready: deque[Actor] = deque()

    def wake(self, actor: Actor) -> None:
        if not actor.is_ready:
            actor.is_ready = True
            self._ready.append(actor)

    def settle(self) -> None:
        ready = self._ready
        while ready:
            actor = ready.popleft()
            actor.is_ready = False
            actor.advance()

    def fill(self, region: Region, word: int) -> None:
        if (step := self.steps.get((region, word))) is None:
            step = self.steps[region, word] = self.table.fill(region, word)
        self.order.append(step)

    def flush(self) -> None:
        """Carries out the steps so far, so that memory can be read."""
        if self.order:
            self.run(self.order)
            self.order.clear()

    def run(self, order: Sequence[int] | NDArray[np.int32]) -> None:
        try:
            self.table.run(order, self.memories)
        except KernelFault as fault:
            if fault.step is None:
                raise
            call = self.calls[fault.step]
            problem = fault.message
            if fault.argument is not None and (owner := call.arguments[fault.argument].owner):
                problem += f" ({owner.name!r}, {owner.type})"
            raise DesignError("kernel-fault", problem, call.location, fault.hint) from None
