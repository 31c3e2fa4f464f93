"""The worker body or runtime sequence that is being traced."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from iron_analyze.emulator.api.statements import Statement, Transfer
from iron_analyze.emulator.errors import DesignError


class BodyTrace:
    """One worker's program. `registers` holds their first values, which is where constants live."""

    def __init__(self, arguments: Iterable[object]) -> None:
        self.statements: list[Statement] = []
        self.open_blocks = [self.statements]
        self.registers: list[Any] = []
        self.registers_read: set[int] = set()
        self._arguments = {id(argument) for argument in arguments}

    def emit(self, statement: Statement) -> None:
        self.open_blocks[-1].append(statement)

    def new_register(self, value: Any = None) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def require_argument(self, argument: object, description: str) -> None:
        if id(argument) not in self._arguments:
            raise DesignError(
                "captured",
                f"the worker uses {description}, which is not among its arguments",
                hint="pass it in the Worker's fn_args",
            )


class SequenceTrace:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.ungrouped: list[Transfer] = []
        self.open_groups: list[Any] = []


_active: ContextVar[BodyTrace | SequenceTrace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(trace: BodyTrace | SequenceTrace) -> Iterator[None]:
    token = _active.set(trace)
    try:
        yield
    finally:
        _active.reset(token)


def in_sequence() -> bool:
    return isinstance(_active.get(), SequenceTrace)


def active_body(action: str) -> BodyTrace:
    if not isinstance(trace := _active.get(), BodyTrace):
        raise DesignError("context", f"{action} is valid only in a Worker's body")
    return trace


def active_sequence(action: str) -> SequenceTrace:
    if not isinstance(trace := _active.get(), SequenceTrace):
        raise DesignError("context", f"{action} is valid only in the Runtime's sequence")
    return trace


def flatten(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from flatten(argument)
        else:
            yield argument
