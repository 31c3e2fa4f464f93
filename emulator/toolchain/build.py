"""The stages from a kernel's source to a host library and its description."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from iron_analyze.emulator.toolchain import clang
from iron_analyze.emulator.toolchain.errors import KernelCompileError
from iron_analyze.emulator.toolchain.instrument import InstrumentedKernel, support_functions
from iron_analyze.emulator.toolchain.ir import Module
from iron_analyze.emulator.toolchain.linkage import check_linkage
from iron_analyze.emulator.toolchain.prepare import NARROW, prepare
from iron_analyze.emulator.toolchain.scalar_bfloat16 import as_bits
from iron_analyze.emulator.toolchain.signature import read_signatures
from iron_analyze.emulator.toolchain.statics import Statics
from iron_analyze.emulator.toolchain.work import Profile

_REGISTER_BYTES = {"aie2": 32, "aie2p": 64}
_CORE_MEMORY_BYTES = 64 * 1024


def build(
    source: Path, architecture: str, symbols: Sequence[str], flags: Sequence[str], output: Path
) -> tuple[dict[str, Any], set[Path]]:
    """Writes the library. Returns its description, and the paths whose content it depends on."""
    parsed, included = clang.parse(
        source, [*clang.language_flags(architecture), *flags], output.parent
    )
    module = Module(parsed)
    signatures = read_signatures(module, symbols, source.name)
    prepared, messages = prepare(module, symbols)
    module = Module(clang.optimise(prepared))

    statics = Statics(module)
    functions, kernels, words = [], {}, statics.words
    for index, symbol in enumerate(symbols):
        function = module.functions[symbol]
        check_linkage(module, function)
        profile = Profile(module, function, _REGISTER_BYTES[architecture])
        kernel = InstrumentedKernel(module, function, messages, statics, profile, words)
        stack_bytes = sum(variable.size for variable in kernel.provenance.locals)
        if stack_bytes + statics.bytes > _CORE_MEMORY_BYTES:
            raise KernelCompileError(
                f"{signatures[symbol].place}{symbol} has {stack_bytes} bytes of local arrays and "
                f"{statics.bytes} of globals, but a core has {_CORE_MEMORY_BYTES} bytes of memory"
            )
        functions.append(kernel.emit(f"iron_kernel_{index}"))
        kernels[symbol] = {
            "export": f"iron_kernel_{index}",
            "signature": signatures[symbol],
            "stack_bytes": stack_bytes,
            "sites": kernel.sites,
            "owners": kernel.provenance.owners,
            "first_counter": words,
            "blocks": [asdict(block) for block in profile.blocks],
        }
        words += len(profile.blocks)

    types = [f"{name} = type {body}" for name, body in module.types.items()]
    parts = [*types, *statics.definitions(), _narrowing(module), support_functions(), *functions]
    clang.build_library(as_bits("\n".join(parts)), "ir", output)
    description = {"kernels": kernels, "state_words": words, "static_bytes": statics.bytes}
    return description, {*included, *_shadowing_paths(source, included, flags)}


def _narrowing(module: Module) -> str:
    function = module.functions[NARROW]
    parameters = ", ".join(" ".join(parameter) for parameter in function.parameters)
    body = (
        line
        for block in function.blocks
        for line in (f"{block.label[1:]}:", *map(str, block.instructions))
    )
    return "\n".join([f"define internal i32 @{NARROW}({parameters}) alwaysinline {{", *body, "}"])


def _shadowing_paths(source: Path, included: set[Path], flags: Sequence[str]) -> set[Path]:
    """Where a new file would be found before one that was included."""
    searched = {path.parent for path in (source, *included)}
    for option in re.findall(r"\0-(?:I|isystem|iquote)\0?([^\0]+)", "\0" + "\0".join(flags)):
        searched.add(Path(option).absolute())
    spellings = {
        path.relative_to(directory)
        for path in included
        for directory in searched
        if path.is_relative_to(directory)
    }
    return {directory / spelling for directory in searched for spelling in spellings}
