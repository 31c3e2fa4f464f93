"""The program of one core."""

from collections.abc import Callable, Sequence
from typing import Any

from iron_analyze.emulator.api.buffers import Buffer, WorkerRuntimeBarrier
from iron_analyze.emulator.api.device import AnyComputeTile, Tile
from iron_analyze.emulator.api.fifos import ObjectFifo, ObjectFifoHandle
from iron_analyze.emulator.api.kernels import Kernel
from iron_analyze.emulator.api.statements import Loop, walk
from iron_analyze.emulator.api.tracing import BodyTrace, flatten, tracing
from iron_analyze.emulator.devices import DEFAULT_STACK_BYTES
from iron_analyze.emulator.errors import DesignError, caller


class Worker:
    """Tracing options and the choice of lowering change no result, so they are ignored."""

    def __init__(
        self,
        core_fn: Callable[..., None] | None,
        fn_args: Sequence[Any] | None = None,
        tile: Tile | None = AnyComputeTile,
        while_true: bool = True,
        stack_size: int | None = None,
        allocation_scheme: str | None = None,
        trace: int | None = None,
        trace_events: object = None,
        dynamic_objfifo_lowering: bool | None = None,
    ) -> None:
        self.core_fn = core_fn
        self.fn_args = list(fn_args or ())
        self.tile = tile or AnyComputeTile
        self.while_true = while_true and core_fn is not None
        self.stack_size = stack_size or DEFAULT_STACK_BYTES
        self.location = caller()
        self.handles: list[ObjectFifoHandle] = self._arguments_of(ObjectFifoHandle)
        self.buffers: list[Buffer] = self._arguments_of(Buffer)
        self.kernels: list[Kernel] = self._arguments_of(Kernel)
        self.barriers: list[WorkerRuntimeBarrier] = self._arguments_of(WorkerRuntimeBarrier)
        for fifo in self._arguments_of(ObjectFifo):
            raise DesignError(
                "fifo", f"the worker is given all of {fifo.name!r}; it needs prod() or cons()"
            )
        for handle in self.handles:
            handle.attach(self)

    @staticmethod
    def grid(rows: int, cols: int, factory: Callable[[int, int], "Worker"]) -> list[list["Worker"]]:
        return [[factory(row, col) for col in range(cols)] for row in range(rows)]

    def _arguments_of(self, kind: type) -> list[Any]:
        return list(dict.fromkeys(each for each in flatten(self.fn_args) if isinstance(each, kind)))

    def trace_body(self) -> BodyTrace:
        trace = BodyTrace(flatten(self.fn_args))
        if self.core_fn is not None:
            with tracing(trace):
                self.core_fn(*self.fn_args)
        for loop in walk(trace.statements):
            if isinstance(loop, Loop) and any(loop.body is block for block in trace.open_blocks):
                raise DesignError(
                    "traced-value",
                    "break or return leaves this range_, which the device cannot do",
                    loop.location,
                )
        return trace

    def __str__(self) -> str:
        return f"the worker at {self.location}"
