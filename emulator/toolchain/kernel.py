"""Compiles a kernel source, and hands out its functions."""

import functools
import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iron_analyze.emulator.toolchain.build import build
from iron_analyze.emulator.toolchain.cache import cached_library
from iron_analyze.emulator.toolchain.clang import host_flags
from iron_analyze.emulator.toolchain.compiled import Image
from iron_analyze.emulator.toolchain.core import Core
from iron_analyze.emulator.toolchain.cycles import Counters
from iron_analyze.emulator.toolchain.errors import KernelCompileError
from iron_analyze.emulator.toolchain.signature import Parameter, check_declaration
from iron_analyze.emulator.toolchain.steps import Callee, Region, StepTable, aligned_bytes


class Kernel(Callee):
    """A function whose C signature agrees with its declaration."""

    def __call__(self, *arguments: NDArray[Any] | float, core: Core | None = None) -> Counters:
        """Calls the kernel once, on aligned copies of the arrays, and copies the changes back."""
        core = core or Core()
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        memories = [
            aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape) for array in arrays
        ]
        for array, memory in zip(arrays, memories, strict=True):
            memory[...] = array
        regions = (Region(index, 0, array.nbytes) for index, array in enumerate(arrays))
        table, before = StepTable(), core.counters()
        step = table.call(
            self, core, [next(regions) if isinstance(a, np.ndarray) else a for a in arguments]
        )
        table.run([step], memories)
        for array, memory in zip(arrays, memories, strict=True):
            if array.flags.writeable:
                array[...] = memory
        return Counters(
            *(a - b for a, b in zip(astuple(core.counters()), astuple(before), strict=True))
        )


class Library:
    """The functions compiled from one source. On a core they share its statics."""

    def __init__(self, image: Image, static_bytes: int) -> None:
        self._image = image
        self.static_bytes = static_bytes
        """The size of the tables and other globals, which take room in a core's memory."""

    def kernel(self, name: str, parameters: Sequence[Parameter]) -> Kernel:
        entry = self._image.entries[name]
        check_declaration(name, entry.signature, parameters)
        return Kernel(entry, parameters)


def compile_library(
    source: Path | str,
    architecture: str,
    symbols: Sequence[str],
    flags: Sequence[str] = (),
    include_dirs: Sequence[Path | str] = (),
) -> Library:
    """Compiles the named functions of a C++ file, or of C++ text, for "aie2" or "aie2p"."""
    symbols = sorted(set(symbols))
    flags = [*host_flags(flags), *(f"-I{Path(directory).absolute()}" for directory in include_dirs)]
    path = source.absolute() if isinstance(source, Path) else None
    try:
        content = path.read_bytes() if path else str(source).encode()
    except OSError as error:
        raise KernelCompileError(f"cannot read the kernel {source}: {error.strerror}") from error

    def build_here(output: Path) -> tuple[dict[str, Any], set[Path]]:
        file = path or output.with_name("source_string.cc")
        if path is None:
            file.write_bytes(content)
        description, inputs = build(file, architecture, symbols, flags, output)
        return description, {
            item for item in (*inputs, file) if not item.is_relative_to(output.parent)
        }

    # Flags other than definitions may hold relative paths.
    relative = any(not flag.startswith(("-D", "-I/")) for flag in flags)
    key = [
        str(path),
        content.decode("latin-1"),
        architecture,
        symbols,
        flags,
        relative and str(Path.cwd()),
    ]
    library, description = cached_library(key, build_here)
    return Library(_load(str(library), json.dumps(description)), description["static_bytes"])


@functools.cache
def _load(path: str, description: str) -> Image:
    return Image(path, json.loads(description))
