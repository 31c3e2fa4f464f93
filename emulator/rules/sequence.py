"""The rules of the host's sequence: buffers, queues, totals and waiting."""

from collections import Counter

from iron_analyze.emulator.api.fifos import ObjectFifoHandle
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.statements import Finish, ParameterWrite, Transfer
from iron_analyze.emulator.devices import MAX_HOST_BUFFERS, MAX_QUEUED_TRANSFERS, SHIM
from iron_analyze.emulator.errors import DesignError, check_limit
from iron_analyze.emulator.rules.patterns import check_transfer
from iron_analyze.emulator.rules.placement import Placement

_GROUP_HINT = "put transfers in TaskGroups, and finish one before starting more"


def check_sequence(design: Design, placement: Placement) -> None:
    tensors = len(design.runtime.tensors)
    what = "the sequence takes {} host buffers"
    check_limit("host-buffers", what, tensors, MAX_HOST_BUFFERS, design.runtime.location)
    for statement in design.sequence:
        if isinstance(statement, Transfer):
            check_transfer(statement)
        elif isinstance(statement, ParameterWrite) and statement.buffer not in design.buffers:
            problem = f"the sequence writes {statement.buffer.name!r}, which no worker is given"
            raise DesignError("runtime-parameter", problem, statement.location)
    _check_queues(design, placement)
    _check_totals(design.transfers)


def _check_queues(design: Design, placement: Placement) -> None:
    unfinished: list[Transfer] = []
    queue_lengths: dict[Transfer, int] = {}
    for statement in design.sequence:
        if isinstance(statement, Finish):
            unfinished = [each for each in unfinished if each not in statement.transfers]
        elif isinstance(statement, Transfer):
            unfinished.append(statement)
            shim = placement.of(statement.handle)
            held = sum(placement.of(each.handle) == shim for each in unfinished)
            what = f"{shim} holds {{}} unfinished transfers, a descriptor each"
            check_limit(
                "descriptors", what, held, SHIM.descriptors, statement.location, _GROUP_HINT
            )
            queue_lengths[statement] = sum(each.handle is statement.handle for each in unfinished)
    for transfer, length in queue_lengths.items():
        what = f"{transfer.handle.name!r} has {{}} unfinished transfers"
        check_limit(
            "task-queue", what, length, MAX_QUEUED_TRANSFERS, transfer.location, _GROUP_HINT
        )


def _check_totals(transfers: list[Transfer]) -> None:
    totals: Counter[ObjectFifoHandle] = Counter()
    for transfer in transfers:
        totals[transfer.handle] += transfer.nbytes
    for end, last in {transfer.handle: transfer for transfer in transfers}.items():
        if totals[end] % end.type.nbytes:
            raise DesignError(
                "stream-totals",
                f"the host moves {totals[end]} bytes through {end.name!r}, "
                f"which is no multiple of its objects' {end.type.nbytes} bytes",
                last.location,
            )
        # A FIFO serves its transfers in order, so waiting for the last covers them all.
        if not end.is_producer and not last.wait:
            raise DesignError(
                "not-awaited",
                f"nothing waits for {last}, so the launch can end before the output arrives",
                last.location,
                hint="pass wait=True",
            )
