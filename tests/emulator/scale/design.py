"""Multiplies a vector by a constant, on one core in each column."""

from pathlib import Path

import numpy as np
from aie import iron
from aie.helpers.taplib import TensorAccessPattern
from aie.iron import CompileTime, ExternalFunction, In, ObjectFifo, Out, Program, Runtime, Worker
from ml_dtypes import bfloat16

TILE = 1024


@iron.jit
def scale(x: In, y: Out, *, size: CompileTime[int], factor: CompileTime[float]):
    device = iron.get_current_device()
    share = size // device.cols
    tensor_type = np.ndarray[(size,), np.dtype[bfloat16]]
    tile_type = np.ndarray[(TILE,), np.dtype[bfloat16]]
    kernel = ExternalFunction(
        "scale",
        source_file=str(Path(__file__).with_name("kernel.cc")),
        arg_types=[tile_type, tile_type, np.float32, np.int32],
    )
    inputs = [ObjectFifo(tile_type, name=f"x{column}") for column in range(device.cols)]
    outputs = [ObjectFifo(tile_type, name=f"y{column}") for column in range(device.cols)]

    def body(source, result, kernel):
        kernel(source.acquire(1), result.acquire(1), factor, TILE)
        source.release(1)
        result.release(1)

    def sequence(x, y, sources, results):
        for column in range(device.cols):
            tap = TensorAccessPattern((size,), column * share, [share], [1])
            sources[column].fill(x, tap)
            results[column].drain(y, tap, wait=True)

    pairs = zip(inputs, outputs, strict=True)
    workers = [Worker(body, [source.cons(), result.prod(), kernel]) for source, result in pairs]
    ends = [[fifo.prod() for fifo in inputs], [fifo.cons() for fifo in outputs]]
    runtime = Runtime(sequence, [tensor_type, tensor_type, *ends])
    return Program(device, runtime, workers=workers).resolve_program()
