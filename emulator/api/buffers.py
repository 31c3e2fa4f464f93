"""A core's own buffers, and the runtime parameters and barriers that the host sets."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iron_analyze.emulator.api.arrays import ArrayType, array_type, is_integer, scalar_type
from iron_analyze.emulator.api.device import Tile
from iron_analyze.emulator.api.statements import (
    BarrierRelease,
    BarrierSet,
    BarrierWait,
    Operand,
    ParameterWrite,
)
from iron_analyze.emulator.api.tracing import BodyTrace, active_body, active_sequence, in_sequence
from iron_analyze.emulator.api.values import LocalArray
from iron_analyze.emulator.devices import MAX_LOCK_VALUE
from iron_analyze.emulator.errors import DesignError, caller, check_limit, refuse_options

_serial_numbers = itertools.count()


class Buffer(LocalArray):
    def __init__(
        self,
        type: object = None,
        initial_value: NDArray[Any] | None = None,
        name: str | None = None,
        tile: Tile | None = None,
        use_write_rtp: bool = False,
        address: int | None = None,
    ) -> None:
        refuse_options("Buffer", address=address)
        if type is None and initial_value is not None:
            self.type = ArrayType(initial_value.shape, scalar_type(initial_value.dtype.type))
        else:
            self.type = array_type(type)
        self.initial_value = None if initial_value is None else np.array(initial_value, order="C")
        if self.initial_value is not None:
            given = ArrayType(self.initial_value.shape, self.initial_value.dtype)
            # As upstream, a shorter value leaves the rest unwritten.
            if given.size > self.type.size or given.dtype != self.type.dtype:
                raise DesignError("type", f"the initial value is {given}; the Buffer, {self.type}")
        self.name = name or f"buf_{next(_serial_numbers)}"
        self.tile = tile
        self.use_write_rtp = use_write_rtp
        self.location = caller()

    def operand(self, trace: BodyTrace) -> Operand:
        trace.require_argument(self, f"the Buffer {self.name!r}")
        return Operand(trace.new_register(), self)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not in_sequence():
            super().__setitem__(index, value)
        elif not (self.use_write_rtp and len(self.shape) == 1 and self.dtype is np.int32):
            raise DesignError(
                "runtime-parameter",
                f"the sequence writes {self.name!r}, which is {self.type}",
                hint="it needs one dimension of int32 and use_write_rtp=True",
            )
        elif not (is_integer(index) and 0 <= index < self.type.size and is_integer(value)):
            raise DesignError(
                "runtime-parameter",
                f"{self.name}[{index!r}] = {value!r} needs an integer value, "
                f"and an index below {self.type.size}",
            )
        else:
            write = ParameterWrite(self, int(index), int(value))
            active_sequence("a parameter").statements.append(write)


class WorkerRuntimeBarrier:
    def __init__(self, initial_value: int = 0) -> None:
        self.initial_value = initial_value  # Upstream never applies it either.

    def set(self, value: int) -> None:
        active_sequence("barrier.set").statements.append(BarrierSet(self, _lock_value(value)))

    def wait_for_value(self, value: int) -> None:
        self._body().emit(BarrierWait(self, _lock_value(value)))

    def release_with_value(self, value: int) -> None:
        self._body().emit(BarrierRelease(self, _lock_value(value)))

    def _body(self) -> BodyTrace:
        trace = active_body("using a barrier")
        trace.require_argument(self, "a barrier")
        return trace


def _lock_value(value: int) -> int:
    check_limit("locks", "the barrier's value is {}", int(value), MAX_LOCK_VALUE, caller())
    return value
