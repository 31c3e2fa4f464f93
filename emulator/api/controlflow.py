"""Loops and branches that run on the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from iron_analyze.emulator.api.statements import Branch, Loop, Statement
from iron_analyze.emulator.api.tracing import active_body, in_sequence
from iron_analyze.emulator.api.values import BOOLEAN, INDEX, Scalar, index_register, register_of
from iron_analyze.emulator.errors import NotModelledError, refuse_options


@contextmanager
def _inside(block: list[Statement]) -> Iterator[None]:
    """A block that `break` or `return` leaves stays open, which the worker then reports."""
    open_blocks = active_body("control flow").open_blocks
    open_blocks.append(block)
    yield
    open_blocks[:] = [each for each in open_blocks if each is not block]


def range_(start: Any, stop: Any = None, step: Any = None, iter_args: Any = None) -> Iterator[Any]:
    if in_sequence():
        raise NotModelledError("range_ in the runtime sequence", "use Python's range")
    refuse_options("range_", iter_args=iter_args)
    trace = active_body("range_")
    bounds = [0, start] if stop is None else [start, stop]
    bounds.append(1 if step is None else step)
    loop = Loop(0, [index_register(bound, "a bound of range_") for bound in bounds])
    trace.emit(loop)
    with _inside(loop.body):
        index = Scalar(INDEX)
        loop.register = index.register
        yield index


@contextmanager
def if_(cond: Any, hasElse: bool = True) -> Iterator[Branch]:
    branch = Branch(register_of(cond, BOOLEAN, "the condition of if_"))
    active_body("if_").emit(branch)
    with _inside(branch.body):
        yield branch


@contextmanager
def else_(if_op: Branch) -> Iterator[None]:
    with _inside(if_op.otherwise):
        yield
