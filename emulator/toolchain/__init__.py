"""Compiles AIE kernels for the host, and runs them with the device's checks and counters."""

from iron_analyze.emulator.toolchain.cache import cache_directory
from iron_analyze.emulator.toolchain.core import Core
from iron_analyze.emulator.toolchain.cycles import Counters
from iron_analyze.emulator.toolchain.errors import KernelCompileError, KernelFault
from iron_analyze.emulator.toolchain.kernel import Kernel, Library, compile_library
from iron_analyze.emulator.toolchain.signature import Parameter
from iron_analyze.emulator.toolchain.steps import CONTIGUOUS, Region, StepTable, aligned_bytes

__all__ = [
    "CONTIGUOUS",
    "Core",
    "Counters",
    "Kernel",
    "KernelCompileError",
    "KernelFault",
    "Library",
    "Parameter",
    "Region",
    "StepTable",
    "aligned_bytes",
    "cache_directory",
    "compile_library",
]
