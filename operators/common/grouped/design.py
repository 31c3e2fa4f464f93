"""The design that the experts and the quantised linear share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from aie import iron
from aie.iron import Buffer, Program, Runtime
from aie.iron.controlflow import range_

from iron_analyze.operators.common.grouped.layout import Layout
from iron_analyze.operators.common.plan import LANES
from iron_analyze.operators.common.product import kernel_function
from iron_analyze.operators.common.queues import TransferQueues
from iron_analyze.operators.common.streams import Flow, Stream
from iron_analyze.operators.common.weights import padded
from iron_analyze.operators.common.wiring import array_type, connect, placed_worker

_PRODUCT = Path(__file__).with_name("product.cc")


class Job(NamedTuple):
    """Each of the first `matrices` tensors of weights multiplies `rounds` blocks of x."""

    layout: Layout
    height: int
    matrices: int
    rounds: int
    #: The columns of a block of x, of which the product reads `layout.inputs`.
    pitch: int
    activates: bool = False

    @property
    def blocks(self) -> int:
        return self.matrices * self.rounds

    @property
    def results(self) -> int:
        return self.blocks * self.height * self.layout.outputs


def settings_buffer(settings: Sequence[int]) -> Any:
    values = padded(np.array(settings, np.int32), (LANES // 2,))
    return Buffer(settings_type(), initial_value=values)


def settings_type() -> Any:
    return array_type(LANES // 2, np.int32)


def dealt_weights(layout: Layout) -> Flow:
    share = layout.across * layout.down * layout.tile
    streams = (
        Stream(cores.start * share, ((len(cores) * share, 1),), tuple((core,) for core in cores))
        for cores in layout.streams
    )
    return Flow(layout.tile, tuple(streams))


def build_product(job: Job, kernel: Path, flags: Sequence[str] = (), tensors: int = 1) -> Any:
    """Takes x, `tensors` tensors of weights and the result. `kernel` defines `finish`."""
    layout = job.layout
    flows = _one_block(job), dealt_weights(layout), _results(job)
    core_ends: dict[int, list[Any]] = {}
    host_ends = [
        connect(flow, name, name == "y", core_ends) for flow, name in zip(flows, "xwy", strict=True)
    ]
    x, w, y = (array_type(flow.tile) for flow in flows)
    scratch, sums = array_type(layout.scratch), array_type(job.height * layout.width, np.float32)
    functions = [
        kernel_function(
            _PRODUCT,
            "multiply",
            [settings_type(), scratch, sums, x, w, np.int32],
            ["-DQUANTIZED"] if layout.encoding else [],
        ),
        kernel_function(kernel, "finish", [settings_type(), sums, y], flags),
    ]

    def body(ends: list[Any], settings: Any, scratch: Any, sums: Any, functions: list[Any]) -> None:
        (inputs, weights, outputs), (multiply, finish) = ends, functions
        for _ in range_(job.blocks * layout.across):
            for step in range_(layout.down):
                multiply(settings, scratch, sums, inputs.acquire(1), weights.acquire(1), step)
                inputs.release(1)
                weights.release(1)
            finish(settings, sums, outputs.acquire(1))
            outputs.release(1)

    def worker(core: int) -> Any:
        settings = settings_buffer(layout.settings(job.height, job.activates))
        own = [core_ends[core], settings, Buffer(scratch), Buffer(sums), functions]
        return placed_worker(core, body, own)

    sizes = [job.blocks * job.height * job.pitch, *[flows[1].size] * tensors, job.results]

    def sequence(*arguments: Any) -> None:
        _play(job, flows, list(zip(arguments, sizes, strict=False)), arguments[-1])

    runtime = Runtime(sequence, [*map(array_type, sizes), host_ends])
    workers = [worker(core) for core in range(layout.cores)]
    return Program(iron.get_current_device(), runtime, workers=workers).resolve_program()


def _one_block(job: Job) -> Flow:
    layout = job.layout
    loops = (layout.across, 0), (job.height * layout.inputs, 1)
    return Flow(job.height * layout.depth, (Stream(0, loops, (tuple(range(layout.cores)),)),))


def _results(job: Job) -> Flow:
    layout, tile = job.layout, job.height * job.layout.result_width
    steps = (job.blocks * layout.across, layout.cores * tile)
    streams = (
        Stream(cores.start * tile, (steps, (len(cores) * tile, 1)), tuple((c,) for c in cores))
        for cores in layout.streams
    )
    return Flow(tile, tuple(streams))


def _play(
    job: Job, flows: Sequence[Flow], tensors: Sequence[tuple[Any, int]], ends: Sequence[Any]
) -> None:
    """x goes last, as it may take more transfers than can be queued."""
    queues = TransferQueues()

    def start(position: int, tensor: Any, size: int, first: int = 0) -> None:
        for end, stream in zip(ends[position], flows[position].streams, strict=True):
            for offset, loops in stream.descriptors():
                queues.start(end, tensor, size, first + offset, loops, drains=position == 2)

    start(2, *tensors[-1])
    for block in range(job.blocks):
        start(1, *tensors[1 + block // job.rounds])
        start(0, *tensors[0], block * job.height * job.pitch)
    queues.finish()
