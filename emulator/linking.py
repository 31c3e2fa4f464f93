"""Compiles a design's kernels, and refuses what upstream's linker would."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from iron_analyze.emulator import toolchain
from iron_analyze.emulator.api.arrays import ArrayType
from iron_analyze.emulator.api.kernels import Kernel, Source
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.workers import Worker
from iron_analyze.emulator.errors import DesignError, Location, check_limit


class Linked(NamedTuple):
    kernels: dict[Kernel, toolchain.Kernel]
    static_bytes: dict[Worker, int]
    """The tables and other globals of each worker's kernels."""


def link_kernels(design: Design, objects: Mapping[str, Source]) -> Linked:
    declared: dict[str, Kernel] = {}
    by_source: defaultdict[Source, list[Kernel]] = defaultdict(list)
    for kernel in dict.fromkeys(each for worker in design.bodies for each in worker.kernels):
        if declared.setdefault(kernel.name, kernel) is not kernel:
            problem = f"{kernel.name} is declared twice; the limit is once"
            raise DesignError("link", problem, kernel.location, "share one between the workers")
        if kernel.object_file_name not in objects:
            raise DesignError(
                "link",
                f"nothing in this design builds {kernel.object_file_name}",
                kernel.location,
                hint="create an ExternalFunction for it inside the design's function",
            )
        by_source[objects[kernel.object_file_name]].append(kernel)
    for worker in design.bodies:
        _check_single_definitions(worker, objects)
    linked = {}
    static_bytes = dict.fromkeys(design.bodies, 0)
    for source, kernels in by_source.items():
        symbols = sorted({kernel.symbol for kernel in kernels})
        architecture = design.device.npu.architecture
        with _reported_at(kernels[0].location):
            library = toolchain.compile_library(
                source.code, architecture, symbols, source.flags, source.include_dirs
            )
        for worker in design.bodies:
            if any(kernel in kernels for kernel in worker.kernels):
                static_bytes[worker] += library.static_bytes
        for kernel in kernels:
            with _reported_at(kernel.location):
                linked[kernel] = library.kernel(kernel.symbol, _parameters(kernel))
    for worker in design.bodies:
        for kernel in worker.kernels:
            what = f"the local arrays of {kernel.symbol} alone take {{}} bytes of stack"
            hint = "raise the Worker's stack_size, or pass a Buffer"
            stack_bytes = linked[kernel].stack_bytes
            check_limit("stack", what, stack_bytes, worker.stack_size, worker.location, hint)
    return Linked(linked, static_bytes)


def _check_single_definitions(worker: Worker, objects: Mapping[str, Source]) -> None:
    """Each object defines all of its source's functions, so two from one source collide."""
    first_users: dict[Source, Kernel] = {}
    for kernel in worker.kernels:
        first = first_users.setdefault(objects[kernel.object_file_name], kernel)
        if first.object_file_name != kernel.object_file_name:
            raise DesignError(
                "link",
                f"{first.object_file_name} and {kernel.object_file_name} come from one source, "
                "so a core that links both has every function twice",
                kernel.location,
                hint="give both the same object_file_name",
            )


def _parameters(kernel: Kernel) -> list[toolchain.Parameter]:
    return [
        toolchain.Parameter(each.dtype, True)
        if isinstance(each, ArrayType)
        else toolchain.Parameter(each, False)
        for each in kernel.parameters
    ]


@contextmanager
def _reported_at(location: Location) -> Iterator[None]:
    try:
        yield
    except toolchain.KernelCompileError as error:
        raise DesignError("kernel-build", error.message, location, error.hint) from None
