"""Small designs for tests to bend, built on the names that a user's design imports."""

import numpy as np
import pytest

from iron_analyze.emulator.errors import DesignError
from iron_analyze.emulator.session import emulate

with emulate():
    from aie import iron
    from aie.helpers.dialects.scf import else_, if_
    from aie.helpers.taplib import TensorAccessPattern, TensorTiler2D
    from aie.iron.controlflow import range_
    from aie.iron.device import Tile, from_name

__all__ = [
    "TensorAccessPattern",
    "TensorTiler2D",
    "Tile",
    "else_",
    "from_name",
    "if_",
    "iron",
    "range_",
]

TILE = 16

# One source for every design, so that it is compiled once for each device.
KERNELS = """
#include <stdint.h>
extern "C" {
void add(const int32_t *x, int32_t *y, int32_t amount) {
    for (int i = 0; i < 16; i++) y[i] = x[i] + amount;
}
void clear(int32_t *y) {
    for (int i = 0; i < 16; i++) y[i] = 0;
}
void accumulate(const int32_t *x, int32_t *y) {
    for (int i = 0; i < 16; i++) y[i] += x[i];
}
}
"""


def array(*shape, dtype=np.int32):
    return np.ndarray[shape, np.dtype[dtype]]


def fifo(name, size=TILE, dtype=np.int32, **options):
    return iron.ObjectFifo(array(size, dtype=dtype), name=name, **options)


def kernels():
    tile = array(TILE)
    types = {"add": [tile, tile, np.int32], "clear": [tile], "accumulate": [tile, tile]}
    return [
        iron.ExternalFunction(name, "kernels.o", source_string=KERNELS, arg_types=arg_types)
        for name, arg_types in types.items()
    ]


def add_one(source, result, add, *_):
    add(source.acquire(1), result.acquire(1), 1)
    source.release(1)
    result.release(1)


def fill_and_drain(x, y, source, result):
    source.fill(x)
    result.drain(y, wait=True)


class Rig:
    """A design of one input and one output. `build()` returns its workers and its host ends."""

    def __init__(self, build, sequence=fill_and_drain, size=64, out_size=None, dtype=np.int32):
        self.size, self.out_size, self.dtype = size, out_size or size, dtype

        @iron.jit
        def design(x: iron.In, y: iron.Out):
            workers, *ends = build()
            tensors = [array(count, dtype=dtype) for count in (self.size, self.out_size)]
            runtime = iron.Runtime(sequence, [*tensors, *ends])
            return iron.Program(iron.get_current_device(), runtime, workers).resolve_program()

        self.design = design

    def __call__(self, values=None):
        values = np.arange(self.size) if values is None else values
        result = iron.zeros(self.out_size, dtype=self.dtype)
        self.design(iron.tensor(values.astype(self.dtype), dtype=self.dtype), result)
        return result.numpy()


def one_worker(body=add_one, extra=list, source=None, result=None, **worker_options):
    """Host, worker, host. The body gets both ends, the three kernels, then `extra()`."""

    def build():
        x, y = fifo("x", **source or {}), fifo("y", **result or {})
        arguments = [x.cons(), y.prod(), *kernels(), *extra()]
        return [iron.Worker(body, arguments, **worker_options)], x.prod(), y.cons()

    return build


def no_worker(size=TILE, dtype=np.int32, depth=2, **forward_options):
    """Host, memory tile, host."""

    def build():
        x = fifo("x", size, dtype, depth=depth)
        return [], x.prod(), x.cons().forward(**forward_options).cons()

    return build


def refusal(run, rule, *phrases):
    """Runs it, and checks the rule, the wording, and that a line of the tests is blamed."""
    with pytest.raises(DesignError) as caught:
        run()
    message = caught.value.message
    assert caught.value.rule == rule, message
    for phrase in phrases:
        assert phrase in message
    assert "tests" in caught.value.location.file
    assert message.startswith(f"{caught.value.location}: [{rule}]")
    return caught.value
