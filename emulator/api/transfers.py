"""Transfers between host tensors and FIFOs, and the groups that finish them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from iron_analyze.emulator.api.arrays import ArrayType, Typed
from iron_analyze.emulator.api.statements import Finish, Transfer
from iron_analyze.emulator.api.taps import TensorAccessPattern
from iron_analyze.emulator.api.tracing import active_sequence
from iron_analyze.emulator.errors import DesignError, NotModelledError, caller, refuse_options

if TYPE_CHECKING:
    from iron_analyze.emulator.api.fifos import ObjectFifoHandle


class RuntimeData(Typed):
    """The host tensor that a launch is given at `position`."""

    def __init__(self, type: ArrayType, position: int) -> None:
        self.type = type
        self.position = position

    def default_tap(self) -> TensorAccessPattern:
        if len(self.shape) > 2:
            raise DesignError(
                "pattern",
                f"a transfer without a tap takes a tensor of 1 or 2 dimensions, not {self.type}",
                hint="declare the tensor flat, or give a tap",
            )
        return TensorAccessPattern(
            self.shape, 0, self.shape, (self.shape[-1], 1)[-len(self.shape) :]
        )


class TaskGroup:
    def __init__(self, id: int | None = None) -> None:
        self.transfers: list[Transfer] = []
        self.location = caller()
        active_sequence("TaskGroup()").open_groups.append(self)

    def finish(self) -> None:
        trace = active_sequence("finish")
        if self in trace.open_groups:
            trace.open_groups.remove(self)
        trace.statements.append(Finish(self.transfers))
        self.transfers = []


def start_transfer(
    handle: ObjectFifoHandle,
    tensor: object,
    tap: TensorAccessPattern | None = None,
    wait: bool = False,
    packet: object = None,
    offset_parameter: object = None,
    group: TaskGroup | None = None,
    sizes: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    offset: int | None = None,
    transfer_len: int | None = None,
    managed: bool = True,
) -> None:
    trace = active_sequence("a fill or drain")
    refuse_options(
        "a transfer", packet=packet, offset_parameter=offset_parameter, transfer_len=transfer_len
    )
    if not managed:
        raise NotModelledError("managed=False of a transfer")
    if not isinstance(tensor, RuntimeData):
        raise DesignError(
            "transfer", f"a {type(tensor).__name__} is given in place of the sequence's tensor"
        )
    if (sizes, strides, offset) != (None, None, None):
        if tap is not None or sizes is None or strides is None:
            raise DesignError("transfer", "give either tap, or both sizes and strides")
        tap = TensorAccessPattern(tensor.shape, offset or 0, sizes, strides)
    if not isinstance(tap, TensorAccessPattern | None):
        raise DesignError("transfer", f"tap is a {type(tap).__name__}, not a TensorAccessPattern")
    transfer = Transfer(handle, tensor, tap or tensor.default_tap(), wait)
    trace.statements.append(transfer)
    (group.transfers if group else trace.ungrouped).append(transfer)
