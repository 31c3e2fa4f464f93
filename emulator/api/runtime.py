"""The host's side of a design."""

from collections.abc import Callable, Sequence
from typing import Any

from iron_analyze.emulator.api.arrays import array_type, is_array_type, is_integer
from iron_analyze.emulator.api.fifos import HOST, ObjectFifoHandle
from iron_analyze.emulator.api.statements import Finish, Statement, Transfer
from iron_analyze.emulator.api.tracing import SequenceTrace, flatten, tracing
from iron_analyze.emulator.api.transfers import RuntimeData
from iron_analyze.emulator.api.values import Opaque
from iron_analyze.emulator.errors import DesignError, NotModelledError, caller


class Runtime:
    def __init__(
        self,
        seq_fn: Callable[..., None],
        fn_args: Sequence[Any] | None = None,
        *,
        strict_task_groups: bool = True,
    ) -> None:
        self.location = caller()
        self.tensors: list[RuntimeData] = []
        self._function = seq_fn
        self._arguments = [self._declare(argument) for argument in fn_args or ()]
        self._strict_task_groups = strict_task_groups
        self.handles = [
            each for each in flatten(self._arguments) if isinstance(each, ObjectFifoHandle)
        ]
        for handle in self.handles:
            handle.attach(HOST)

    def _declare(self, argument: object) -> object:
        if is_array_type(argument):
            self.tensors.append(RuntimeData(array_type(argument), len(self.tensors)))
            return self.tensors[-1]
        if isinstance(argument, type):
            raise NotModelledError("scalar arguments of the runtime sequence", "use CompileTime")
        # Upstream turns an int into a constant of the device's program.
        return Opaque() if is_integer(argument) and not isinstance(argument, bool) else argument

    def trace(self) -> list[Statement]:
        trace = SequenceTrace()
        with tracing(trace):
            self._function(*self._arguments)
        if trace.open_groups:
            raise DesignError(
                "task-group", "the group is never finished", trace.open_groups[0].location
            )
        transfers = [each for each in trace.statements if isinstance(each, Transfer)]
        if self._strict_task_groups and 0 < len(trace.ungrouped) < len(transfers):
            raise DesignError(
                "task-group",
                f"{trace.ungrouped[0]} is in no group, while other transfers are",
                trace.ungrouped[0].location,
            )
        for transfer in transfers:
            if transfer.handle not in self.handles:
                raise DesignError(
                    "captured",
                    f"the sequence uses {transfer.handle}, which is not among its arguments",
                    transfer.location,
                    hint="pass it in the Runtime's fn_args",
                )
        return [*trace.statements, Finish(trace.ungrouped, location=self.location)]
