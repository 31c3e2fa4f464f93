"""Steps through one worker's traced program."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from iron_analyze.emulator import toolchain
from iron_analyze.emulator.api.buffers import Buffer
from iron_analyze.emulator.api.fifos import ObjectFifoHandle
from iron_analyze.emulator.api.kernels import Kernel
from iron_analyze.emulator.api.statements import (
    Acquire,
    BarrierRelease,
    BarrierWait,
    Branch,
    Call,
    Compute,
    ElementAccess,
    Loop,
    Operand,
    Release,
    Statement,
)
from iron_analyze.emulator.api.tracing import BodyTrace
from iron_analyze.emulator.api.values import convert
from iron_analyze.emulator.api.workers import Worker
from iron_analyze.emulator.devices import WORD_BYTES, Position
from iron_analyze.emulator.errors import DesignError, Location
from iron_analyze.emulator.rules.outputs import POISON
from iron_analyze.emulator.simulation.schedule import TILES, Schedule
from iron_analyze.emulator.simulation.streams import Ring
from iron_analyze.emulator.toolchain import Region

_FOREVER = 2**31 - 1
_MAX_ITERATIONS_WITHOUT_HOST = 2**21


@dataclass(frozen=True)
class Surroundings:
    """What all the cores of a design share. `parameters` holds the words that the host wrote."""

    schedule: Schedule
    kernels: Mapping[Kernel, toolchain.Kernel]
    rings: Mapping[object, Ring]
    buffers: Mapping[object, Region]
    parameters: dict[tuple[object, int], int]


class CoreProcess:
    def __init__(
        self, worker: Worker, body: BodyTrace, position: Position, surroundings: Surroundings
    ) -> None:
        self.worker = worker
        self.position = position
        self.core = toolchain.Core()
        self.is_ready = False
        self.waiting_at: Statement | None = None
        self.held = dict.fromkeys(worker.handles, 0)
        self.barrier_values = dict.fromkeys(worker.barriers, 0)
        self.lock_operations = 0
        self.scalar_operations = 0
        # Where the order has this pass's steps, while they could yet be left to the next launch.
        self.early_steps: list[int] | None = []
        self._surroundings = surroundings
        self._schedule = surroundings.schedule
        self._rings = surroundings.rings
        self._registers = body.registers.copy()
        self._program = self._run(body)

    def advance(self) -> None:
        self.waiting_at = next(self._program, None)

    def _run(self, body: BodyTrace) -> Iterator[Statement]:
        statements, repeats = body.statements, self.worker.while_true
        match statements:
            case [Loop() as loop] if loop.register not in body.registers_read:
                start, stop, step = (self._registers[bound] for bound in loop.bounds)
                if stop - start >= _FOREVER * step:
                    statements, repeats = loop.body, True
        while True:
            self.early_steps = None if any(self.held.values()) else []
            yield from self._execute(statements)
            if not repeats:
                self.early_steps = None
                return
            self._count_iteration(self.worker.location)

    def _count_iteration(self, location: Location) -> None:
        self._schedule.iterations_since_host += 1
        if self._schedule.iterations_since_host > _MAX_ITERATIONS_WITHOUT_HOST:
            raise DesignError(
                "spin",
                f"the workers loop over {_MAX_ITERATIONS_WITHOUT_HOST} times "
                "while no data moves to or from the host",
                location,
            )

    def _execute(self, block: list[Statement]) -> Iterator[Statement]:
        """Yields the statement at which it has to wait, each time that it does."""
        registers = self._registers
        for statement in block:
            if type(statement) is Acquire:
                while not self._acquire(statement):
                    yield statement
            elif type(statement) is Release:
                self._release(statement)
            elif type(statement) is Call:
                self._call(statement)
            elif type(statement) is Loop:
                start, stop, step = (registers[bound] for bound in statement.bounds)
                if step < 1:
                    problem = f"the step of range_ is {step}; it must be 1 or more"
                    raise DesignError("loop", problem, statement.location)
                for registers[statement.register] in range(start, stop, step):
                    yield from self._execute(statement.body)
                    self._count_iteration(statement.location)
            elif type(statement) is Compute:
                self._compute(statement)
            elif type(statement) is ElementAccess:
                self._access(statement)
            elif type(statement) is Branch:
                taken = statement.body if registers[statement.condition] else statement.otherwise
                yield from self._execute(taken)
            elif type(statement) is BarrierWait:
                while self.barrier_values[statement.barrier] != statement.value:
                    yield statement
                self.early_steps = None
            elif type(statement) is BarrierRelease:
                self.barrier_values[statement.barrier] += statement.value
                self.early_steps = None

    def _acquire(self, statement: Acquire) -> bool:
        end, count = statement.handle, len(statement.registers)
        ring = self._rings[end]
        full = ring.written - ring.read
        if count > (ring.depth - full if end.is_producer else full):
            return False
        oldest = ring.written if end.is_producer else ring.read
        for serial, register in enumerate(statement.registers, oldest):
            self._registers[register] = serial
        if count > self.held[end]:
            if end.is_producer:
                for serial in range(oldest + self.held[end], oldest + count):
                    self._note_step()
                    self._schedule.fill(ring.slots[serial % ring.depth], POISON)
            else:
                self.early_steps = None
            self.held[end] = count
        return True

    def _release(self, statement: Release) -> None:
        end, count = statement.handle, statement.count
        if count > self.held[end]:
            problem = f"release({count}) on {end.name!r}; the worker holds {self.held[end]}"
            raise DesignError("over-release", problem, statement.location)
        self.held[end] -= count
        self.early_steps = None
        self.lock_operations += 2
        ring = self._rings[end]
        if end.is_producer:
            ring.written += count
            self._schedule.wake(ring.reader)
        else:
            ring.read += count
            self._schedule.wake(ring.writer)

    def _value_of(self, operand: Operand, statement: Statement) -> Any:
        register, owner = operand
        if owner is None:
            return self._registers[register]
        if type(owner) is not ObjectFifoHandle:
            return self._surroundings.buffers[owner]
        ring, serial = self._rings[owner], self._registers[register]
        if serial < (ring.written if owner.is_producer else ring.read):
            problem = f"an object of {owner.name!r} is used after its release"
            raise DesignError("use-after-release", problem, statement.location)
        return ring.slots[serial % ring.depth]

    def _call(self, statement: Call) -> None:
        schedule = self._schedule
        arguments = [self._value_of(operand, statement) for operand in statement.arguments]
        key = (statement, *arguments)
        if (step := schedule.steps.get(key)) is None:
            kernel = self._surroundings.kernels[statement.kernel]
            step = schedule.steps[key] = schedule.table.call(kernel, self.core, arguments)
            schedule.calls[step] = statement
        self._note_step()
        schedule.order.append(step)

    def _note_step(self) -> None:
        if self.early_steps is not None:
            self.early_steps.append(len(self._schedule.order))

    def _compute(self, statement: Compute) -> None:
        self.scalar_operations += 1
        left, right = self._registers[statement.left], self._registers[statement.right]
        try:
            self._registers[statement.register] = statement.function(left, right)
        except ZeroDivisionError:
            raise DesignError("arithmetic", "division by zero", statement.location) from None

    def _access(self, statement: ElementAccess) -> None:
        self.scalar_operations += 1
        self.early_steps = None
        owner = statement.array.owner
        assert owner is not None
        dtype, schedule = owner.type.dtype, self._schedule
        indices = [self._registers[register] for register in statement.indices]
        flat = 0
        for index, size in zip(indices, owner.shape, strict=True):
            if not 0 <= index < size:
                problem = f"index {indices} is outside {owner.name!r}, which is {owner.type}"
                raise DesignError("index", problem, statement.location)
            flat = flat * size + index
        offset = self._value_of(statement.array, statement).offset + flat * dtype.itemsize
        parameters = self._surroundings.parameters
        if statement.is_store and not schedule.depends_on_data and dtype.itemsize <= WORD_BYTES:
            bits = np.array(self._registers[statement.register], dtype).tobytes()
            schedule.fill(Region(TILES, offset, dtype.itemsize), int.from_bytes(bits, "little"))
        elif isinstance(owner, Buffer) and (owner, flat) in parameters:
            self._registers[statement.register] = parameters[owner, flat]
        else:
            schedule.depends_on_data = True
            schedule.flush()
            element = schedule.memories[TILES][offset : offset + dtype.itemsize].view(dtype)
            if statement.is_store:
                element[0] = self._registers[statement.register]
            else:
                self._registers[statement.register] = convert(element[0], dtype)
