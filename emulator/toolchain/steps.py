"""A table of copies, fills and kernel calls that is built once and replayed by steps.cc."""

import ctypes
import functools
import math
import threading
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iron_analyze.emulator.toolchain import clang
from iron_analyze.emulator.toolchain.bounds import WIDEST_ALIGNMENT
from iron_analyze.emulator.toolchain.cache import cached_library
from iron_analyze.emulator.toolchain.compiled import Entry
from iron_analyze.emulator.toolchain.core import Core
from iron_analyze.emulator.toolchain.errors import KernelFault
from iron_analyze.emulator.toolchain.faults import Report
from iron_analyze.emulator.toolchain.signature import MAX_ARGUMENTS, Parameter

CONTIGUOUS = 0
"""The pattern that takes bytes in order."""

_COPY, _FILL, _CALL = range(3)
_MAX_RANK = 8
_ENDLESS = 1 << 62
_STEPS_BETWEEN_INTERRUPTS = 4096
# A library's statics are swapped in and out of one place, so its calls must not overlap.
_RUNNING = threading.Lock()


class Region(NamedTuple):
    """Bytes within one of the arrays that `StepTable.run` is given."""

    memory: int
    offset: int
    size: int


class Callee:
    """A function with the types in which its scalars are passed."""

    def __init__(self, entry: Entry, parameters: Sequence[Parameter]) -> None:
        self.entry, self.parameters = entry, parameters
        self.name = entry.name
        self.stack_bytes = entry.stack_bytes
        """The size of the local arrays, which is a lower bound on the stack that it needs."""


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Zeroed memory that any vector access may start at."""
    padded = np.zeros(size + WIDEST_ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % WIDEST_ALIGNMENT
    return padded[start : start + size]


class StepTable:
    """Each builder returns a step's number without scheduling it. All sizes are in bytes."""

    def __init__(self) -> None:
        self._words = array("q", [_ENDLESS, 0])
        self._starts = array("q")
        self._patterns: dict[int, tuple[int, int]] = {}
        self._reach: dict[int, int] = {}
        self._calls: dict[int, tuple[Entry, Core]] = {}

    def pattern(self, sizes: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
        """Registers sizes and strides in elements, outermost first."""
        if len(sizes) > _MAX_RANK or min(sizes, default=1) < 1 or min(strides, default=0) < 0:
            raise ValueError(f"not an access pattern: sizes {sizes}, strides {strides}")
        axes = [
            (size, stride * itemsize)
            for size, stride in zip(sizes, strides, strict=True)
            if size > 1
        ]
        extent = itemsize + sum((size - 1) * stride for size, stride in axes)
        run = itemsize
        while axes and axes[-1][1] == run:
            run *= axes.pop()[0]
        axes.reverse()
        padding = [0] * (_MAX_RANK - len(axes))
        number = len(self._words)
        self._words.extend(
            [
                run,
                len(axes),
                *(size for size, _ in axes),
                *padding,
                *(stride for _, stride in axes),
                *padding,
            ]
        )
        self._patterns[number] = (math.prod(sizes) * itemsize, extent)
        return number

    def copy(
        self,
        destination: Sequence[int],
        source: Sequence[int],
        size: int,
        destination_pattern: int = CONTIGUOUS,
        destination_start: int = 0,
        source_pattern: int = CONTIGUOUS,
        source_start: int = 0,
    ) -> int:
        """Copies part of the stream that one pattern reads to part of the one another writes.

        Both places are a memory and an offset, and each start is a position in its stream.
        """
        to = self._stream(destination, destination_pattern, destination_start, size)
        return self._add(
            (_COPY, size, *to, *self._stream(source, source_pattern, source_start, size))
        )

    def fill(self, region: Region, word: int) -> int:
        """Repeats a little-endian 32-bit word."""
        self._note_reach(*region)
        return self._add((_FILL, region.size, region.memory, region.offset, word))

    def call(self, kernel: Callee, core: Core, arguments: Sequence[Region | float]) -> int:
        entry = kernel.entry
        words = [
            _CALL,
            len(arguments),
            entry.address,
            core.state(entry.image).ctypes.data,
            core.modes.ctypes.data,
        ]
        for parameter, argument in zip(kernel.parameters, arguments, strict=True):
            if isinstance(argument, Region) != parameter.is_array:
                raise TypeError(f"{kernel.name} was given {argument} for {parameter}")
            if isinstance(argument, Region):
                self._note_reach(*argument)
                words += argument
            else:
                bits = np.array(argument).astype(parameter.dtype).tobytes()
                words += (-1, int.from_bytes(bits, "little", signed=True), 0)
        step = self._add(words)
        self._calls[step] = (entry, core)
        return step

    def run(self, order: ArrayLike, memories: Sequence[NDArray[Any]]) -> None:
        """Runs the numbered steps on C-contiguous arrays; raises KernelFault if one is stopped."""
        steps = np.ascontiguousarray(order, np.int32)
        if steps.size and steps.view(np.uint32).max() >= len(self._starts):
            raise ValueError("the order names a step that is not in the table")
        for memory, reach in self._reach.items():
            if not memories[memory].flags.c_contiguous:
                raise ValueError(f"memory {memory} is not contiguous")
            if reach > memories[memory].nbytes:
                raise KernelFault(
                    f"a step reaches byte {reach} of a buffer of {memories[memory].nbytes} bytes"
                )
        addresses = array("Q", [memory.ctypes.data for memory in memories])
        report = array("q", [0] * len(Report._fields))
        words, starts, bases, fault = (
            item.buffer_info()[0] for item in (self._words, self._starts, addresses, report)
        )
        for first in range(0, steps.size, _STEPS_BETWEEN_INTERRUPTS):
            batch = steps[first : first + _STEPS_BETWEEN_INTERRUPTS]
            with _RUNNING:
                finished = _run_steps()(words, starts, batch.ctypes.data, batch.size, bases, fault)
            if finished < batch.size:
                step = int(batch[finished])
                error = self._calls[step][0].explain(Report(*report))
                error.position, error.step = first + finished, step
                raise error

    def _add(self, words: Sequence[int]) -> int:
        self._starts.append(len(self._words))
        self._words.extend(words)
        return len(self._starts) - 1

    def _stream(
        self, place: Sequence[int], pattern: int, start: int, size: int
    ) -> tuple[int, int, int, int]:
        length, extent = self._patterns[pattern] if pattern else (_ENDLESS, start + size)
        if not 0 <= start <= start + size <= length:
            raise KernelFault(
                f"a copy takes bytes {start} to {start + size} of a stream of {length}"
            )
        self._note_reach(place[0], place[1], extent)
        return place[0], place[1], pattern, start

    def _note_reach(self, memory: int, offset: int, size: int) -> None:
        if memory < 0 or offset < 0 or size < 0:
            raise KernelFault(f"a step uses {size} bytes at byte {offset} of buffer {memory}")
        if offset + size > self._reach.get(memory, -1):
            self._reach[memory] = offset + size


@functools.cache
def _run_steps() -> Callable[..., int]:
    def build(output: Path) -> tuple[None, list[Path]]:
        source = Path(__file__).with_suffix(".cc").read_text(encoding="utf-8")
        headers = clang.zig_directory() / "lib" / "include"
        flags = [
            "-std=c++20",
            "-ffreestanding",
            "-fno-exceptions",
            "-fno-stack-protector",
            "-nostdinc",
            f"-I{headers}",
            f"-DMAX_ARGUMENTS={MAX_ARGUMENTS}",
        ]
        clang.build_library(source, "c++", output, flags)
        return None, []

    function = ctypes.CDLL(str(cached_library("steps", build)[0])).run_steps
    address, count = ctypes.c_void_p, ctypes.c_int64
    function.argtypes, function.restype = (
        (address, address, address, count, address, address),
        count,
    )
    return function
