"""Each core takes whole rows, piece by piece, and gives the best of each."""

from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.iron import Buffer, CompileTime, In, Out
from aie.iron.controlflow import range_

from iron_analyze.operators.common.plan import LANES
from iron_analyze.operators.common.teams import Settings, declare
from iron_analyze.operators.common.wiring import array_type, build_program, placed_worker
from iron_analyze.operators.top_k.tiling import Tiling

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=[KERNEL, KERNEL.with_name("network.h")])
def top_k(x: In, best: Out, *, tiling: CompileTime[Tiling], smallest: CompileTime[bool]) -> Any:
    inputs, outputs = tiling.inputs, tiling.outputs
    settings = Settings(
        [tiling.width, tiling.piece, tiling.block, tiling.results, tiling.halves == 1, smallest]
    )
    scratch = array_type(4 * tiling.block + LANES, np.int32)
    kernels = declare(
        KERNEL,
        take=[settings.type, scratch, array_type(inputs.tile), np.int32, np.int32],
        give=[settings.type, scratch, array_type(outputs.tile)],
    )

    def one_row(ends: list[Any], buffers: list[Any], kernels: list[Any]) -> None:
        (scores, results), (take, give) = ends, kernels
        for reading in range_(tiling.passes):
            for step in range_(tiling.steps):
                take(*buffers, scores.acquire(1), reading, step)
                scores.release(1)
            give(*buffers, results.acquire(1))
            results.release(1)

    def worker(core: int, ends: list[Any]) -> Any:
        return placed_worker(core, one_row, [ends, [settings.buffer(), Buffer(scratch)], kernels])

    return build_program([inputs], outputs, worker)
