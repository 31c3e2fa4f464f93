"""Builds the FIFOs and the host's sequence that carry flows to and from the cores."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from aie import iron
from aie.iron import ObjectFifo, Program, Runtime, Worker
from aie.iron.device import Tile
from ml_dtypes import bfloat16

from iron_analyze.operators.common.plan import CORES_PER_COLUMN, STACK_BYTES
from iron_analyze.operators.common.queues import TransferQueues
from iron_analyze.operators.common.streams import Flow

_FIRST_CORE_ROW = 2


def array_type(size: int, dtype: Any = bfloat16) -> Any:
    return np.ndarray[(size,), np.dtype[dtype]]  # type: ignore[misc]


def placed_worker(core: int, body: Callable[..., None], arguments: list[Any]) -> Any:
    """Cores are numbered column by column."""
    column, row = divmod(core, CORES_PER_COLUMN)
    tile = Tile(column, _FIRST_CORE_ROW + row)
    return Worker(body, arguments, tile=tile, stack_size=STACK_BYTES)


def build_program(
    inputs: Sequence[Flow],
    output: Flow,
    make_worker: Callable[[int, list[Any]], Any],
    connect_input: Callable[..., list[Any]] | None = None,
) -> Any:
    """`make_worker` is given each core's number, and its ends of the inputs and the output.

    Each core must use its inputs evenly, in the order given, and write a tile of output when
    it has used a like share of them. `connect_input` takes the place of `connect`.
    """
    flows = [*inputs, output]
    core_ends: dict[int, list[Any]] = {}
    join = connect_input or connect
    host_ends = [join(flow, f"in{i}", False, core_ends) for i, flow in enumerate(inputs)]
    host_ends.append(connect(output, "out", True, core_ends))
    workers = [make_worker(core, core_ends[core]) for core in sorted(core_ends)]

    def sequence(*arguments: Any) -> None:
        _play(flows, arguments[:-1], arguments[-1])

    runtime = Runtime(sequence, [*(array_type(flow.size) for flow in flows), host_ends])
    return Program(iron.get_current_device(), runtime, workers=workers).resolve_program()


def connect(flow: Flow, name: str, is_output: bool, core_ends: dict[int, list[Any]]) -> list[Any]:
    """Adds the cores' ends to `core_ends`, and returns the host's."""
    host_ends = []
    for index, stream in enumerate(flow.streams):
        count = len(stream.cores)
        depth = flow.depth if count == 1 else 2
        trunk = ObjectFifo(array_type(count * flow.tile), depth=depth, name=f"{name}_{index}")
        branches = [trunk]
        if count > 1:
            link = trunk.prod().join if is_output else trunk.cons().split
            branches = link(
                [part * flow.tile for part in range(count)],
                obj_types=[array_type(flow.tile)] * count,
                depths=[flow.depth] * count,
            )
        for branch, cores in zip(branches, stream.cores, strict=True):
            for core in cores:
                core_ends.setdefault(core, []).append(branch.prod() if is_output else branch.cons())
        host_ends.append(trunk.cons() if is_output else trunk.prod())
    return host_ends


def _play(flows: Sequence[Flow], tensors: Sequence[Any], ends: Sequence[Sequence[Any]]) -> None:
    """Starts transfers in the order in which the cores need them, so that no wait is for ever."""
    transfers = []
    for position, flow in enumerate(flows):
        is_fill = position < len(flows) - 1
        for index, stream in enumerate(flow.streams):
            tiles, done = flow.tile * len(stream.cores), 0
            for offset, loops in stream.descriptors():
                # An input is due when its first tile is begun, and an output when that is finished.
                due = (done // tiles + (not is_fill)) / (stream.elements // tiles)
                transfers.append((due, is_fill, position, index, done, offset, loops))
                done += math.prod(count for count, _ in loops)
    queues = TransferQueues()
    for _, is_fill, position, index, _, offset, loops in sorted(transfers):
        flow, end = flows[position], ends[position][index]
        start = flow.start + offset
        queues.start(end, tensors[position], flow.size, start, loops, drains=not is_fill)
    queues.finish()
