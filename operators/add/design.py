"""x + y on one core of each column, which adds faster than its two streams deliver."""

from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.helpers.taplib import TensorAccessPattern
from aie.iron import CompileTime, ExternalFunction, In, ObjectFifo, Out, Program, Runtime, Worker
from ml_dtypes import bfloat16

from iron_analyze.operators.common.wiring import array_type

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=[KERNEL])
def add(
    x: In,
    y: In,
    total: Out,
    *,
    columns: CompileTime[int],
    steps: CompileTime[int],
    tile: CompileTime[int],
    wide: CompileTime[bool],
) -> Any:
    dtype, element = (np.float32, "float") if wide else (bfloat16, "bfloat16")
    tile_type, share = array_type(tile, dtype), steps * tile
    kernel = ExternalFunction(
        "add",
        source_file=str(KERNEL),
        arg_types=[tile_type, tile_type, tile_type, np.int32],
        compile_flags=[f"-DELEMENT={element}"],
    )

    def core(ends: list[Any], kernel: Any) -> None:
        kernel(*[end.acquire(1) for end in ends], tile)
        for end in ends:
            end.release(1)

    workers, host_ends = [], []
    for column in range(columns):
        left, right, out = (ObjectFifo(tile_type, name=f"{n}{column}") for n in ("x", "y", "sum"))
        workers.append(Worker(core, [[left.cons(), right.cons(), out.prod()], kernel]))
        host_ends.append([left.prod(), right.prod(), out.cons()])

    def sequence(x: Any, y: Any, total: Any, ends: list[list[Any]]) -> None:
        for column, (left, right, out) in enumerate(ends):
            tap = TensorAccessPattern((columns * share,), column * share, [share], [1])
            left.fill(x, tap)
            right.fill(y, tap)
            out.drain(total, tap, wait=True)

    runtime = Runtime(sequence, [*[array_type(columns * share, dtype)] * 3, host_ends])
    return Program(iron.get_current_device(), runtime, workers=workers).resolve_program()
