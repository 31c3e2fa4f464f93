"""What tracing records: a core's program on numbered registers, and the host's sequence."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from iron_analyze.emulator.errors import Location, caller

if TYPE_CHECKING:
    from iron_analyze.emulator.api.buffers import Buffer, WorkerRuntimeBarrier
    from iron_analyze.emulator.api.fifos import ObjectFifoHandle
    from iron_analyze.emulator.api.kernels import Kernel
    from iron_analyze.emulator.api.taps import TensorAccessPattern
    from iron_analyze.emulator.api.transfers import RuntimeData


class Operand(NamedTuple):
    """A scalar in `register`, a Buffer, or a FIFO object whose serial number is in `register`."""

    register: int
    owner: ObjectFifoHandle | Buffer | None = None


@dataclass(eq=False, slots=True)
class Statement:
    location: Location = field(default_factory=caller, kw_only=True)


@dataclass(eq=False, slots=True)
class Acquire(Statement):
    handle: ObjectFifoHandle
    registers: list[int]


@dataclass(eq=False, slots=True)
class Release(Statement):
    handle: ObjectFifoHandle
    count: int


@dataclass(eq=False, slots=True)
class Call(Statement):
    kernel: Kernel
    arguments: list[Operand]


@dataclass(eq=False, slots=True)
class Compute(Statement):
    register: int
    function: Callable[[Any, Any], Any]
    left: int
    right: int


@dataclass(eq=False, slots=True)
class ElementAccess(Statement):
    """Reads an element into `register`, or stores it from there."""

    array: Operand
    indices: list[int]
    register: int
    is_store: bool


@dataclass(eq=False, slots=True)
class Loop(Statement):
    register: int
    bounds: list[int]
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Branch(Statement):
    condition: int
    body: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class BarrierWait(Statement):
    barrier: WorkerRuntimeBarrier
    value: int


@dataclass(eq=False, slots=True)
class BarrierRelease(Statement):
    barrier: WorkerRuntimeBarrier
    value: int


@dataclass(eq=False, slots=True)
class BarrierSet(Statement):
    barrier: WorkerRuntimeBarrier
    value: int


@dataclass(eq=False, slots=True)
class ParameterWrite(Statement):
    buffer: Buffer
    index: int
    value: int


@dataclass(eq=False, slots=True)
class Transfer(Statement):
    handle: ObjectFifoHandle
    tensor: RuntimeData
    tap: TensorAccessPattern
    wait: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.tap.sizes) * self.tensor.type.dtype.itemsize

    def __str__(self) -> str:
        return f"the {'fill' if self.handle.is_producer else 'drain'} of {self.handle.name!r}"


@dataclass(eq=False, slots=True)
class Finish(Statement):
    transfers: list[Transfer]


def walk(block: list[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, Loop | Branch):
            yield from walk(statement.body)
        if isinstance(statement, Branch):
            yield from walk(statement.otherwise)
