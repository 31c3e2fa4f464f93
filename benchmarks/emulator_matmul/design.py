"""A square bfloat16 matrix product. Each column's core makes a band of the result."""

from pathlib import Path

import numpy as np
from aie import iron
from aie.helpers.taplib import TensorAccessPattern
from aie.iron import CompileTime, In, ObjectFifo, Out, Program, Runtime, TaskGroup, Worker
from aie.iron.controlflow import range_
from ml_dtypes import bfloat16


@iron.jit
def matmul(a: In, b: In, c: Out, *, size: CompileTime[int], tile: CompileTime[int]):
    device = iron.get_current_device()
    tiles, blocks = size // tile, tile // 8
    operand, result = (
        np.ndarray[(tile * tile,), np.dtype[each]] for each in (bfloat16, np.float32)
    )
    build = {
        "source_file": Path(__file__).with_name("kernel.cc"),
        "compile_flags": [f"-DTILE={tile}"],
    }
    clear = iron.ExternalFunction("clear", "mm.o", arg_types=[result], **build)
    add = iron.ExternalFunction("accumulate", "mm.o", arg_types=[operand, operand, result], **build)
    to_blocks = [(blocks, 8 * tile), (blocks, 8), (8, tile), (8, 1)]
    to_rows = [(blocks, 8 * tile), (8, 8), (blocks, 64), (8, 1)]

    def body(left, right, product, clear, add):
        total = product.acquire(1)
        clear(total)
        for _ in range_(tiles):
            add(left.acquire(1), right.acquire(1), total)
            left.release(1)
            right.release(1)
        product.release(1)

    def pattern(offset, outer_stride, inner_stride):
        sizes, strides = [tiles, tiles, tile, tile], [outer_stride, inner_stride, size, 1]
        return TensorAccessPattern((size, size), offset, sizes, strides)

    def sequence(a, b, c, ends):
        for first in range(0, tiles, device.cols):
            group = TaskGroup()
            for band, (left, right, product) in zip(range(first, tiles), ends, strict=False):
                start = band * tile * size
                left.fill(a, pattern(start, 0, tile), group=group)
                right.fill(b, pattern(0, tile, tile * size), group=group)
                rows = TensorAccessPattern(
                    (size, size), start, [tiles, tile, tile], [tile, size, 1]
                )
                product.drain(c, rows, wait=True, group=group)
            group.finish()

    workers, ends = [], []
    for _ in range(device.cols):
        left, right, product = ObjectFifo(operand), ObjectFifo(operand), ObjectFifo(result, depth=1)
        inputs = [fifo.cons().forward(dims_to_stream=to_blocks).cons() for fifo in (left, right)]
        workers.append(Worker(body, [*inputs, product.prod(), clear, add]))
        output = product.cons().forward(dims_to_stream=to_rows)
        ends.append([left.prod(), right.prod(), output.cons()])
    matrices = [
        np.ndarray[(size, size), np.dtype[each]] for each in (bfloat16, bfloat16, np.float32)
    ]
    return Program(device, Runtime(sequence, [*matrices, ends]), workers).resolve_program()
