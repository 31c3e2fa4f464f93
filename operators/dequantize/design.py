"""Each core unpacks its own outputs' weights, and writes them out or multiplies by them."""

from pathlib import Path
from typing import Any

from aie import iron
from aie.iron import Buffer, CompileTime, In, Out
from aie.iron.controlflow import range_

from iron_analyze.operators.common.grouped.design import (
    Job,
    build_product,
    dealt_weights,
    settings_buffer,
    settings_type,
)
from iron_analyze.operators.common.grouped.layout import Layout
from iron_analyze.operators.common.product import kernel_function, source_files
from iron_analyze.operators.common.streams import Flow, Stream
from iron_analyze.operators.common.wiring import array_type, build_program, placed_worker

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=source_files(KERNEL))
def quantized_linear(x: In, w: In, y: Out, *, job: CompileTime[Job]) -> Any:
    return build_product(job, KERNEL)


@iron.jit(source_files=source_files(KERNEL))
def dequantize(w: In, y: Out, *, layout: CompileTime[Layout]) -> Any:
    weights, rows, scratch = dealt_weights(layout), _rows(layout), array_type(layout.scratch)
    types = [settings_type(), scratch, array_type(weights.tile), array_type(rows.tile)]
    function = kernel_function(KERNEL, "unpack_rows", types)

    def body(ends: list[Any], buffers: list[Any], unpack_rows: Any) -> None:
        for _ in range_(layout.across * layout.down):
            unpack_rows(*buffers, *[end.acquire(1) for end in ends])
            for end in ends:
                end.release(1)

    def worker(core: int, ends: list[Any]) -> Any:
        buffers = [settings_buffer(layout.settings(height=0)), Buffer(scratch)]
        return placed_worker(core, body, [ends, buffers, function])

    return build_program([weights], rows, worker)


def _rows(layout: Layout) -> Flow:
    band = layout.width * layout.inputs
    steps = (layout.across, layout.cores * band), (layout.down, layout.depth)
    streams = (
        Stream(
            cores.start * band,
            (*steps, (len(cores) * layout.width, layout.inputs), (layout.depth, 1)),
            tuple((core,) for core in cores),
        )
        for cores in layout.streams
    )
    return Flow(layout.width * layout.depth, tuple(streams))
