"""Times kernels alone, with no design around them, and their compilation. All in CPU time."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.emulator import toolchain
from iron_analyze.emulator.toolchain import Core, Parameter, Region, StepTable, aligned_bytes

SOURCE = Path(__file__).with_name("header_cycles.cc")
PARAMETERS = [*[Parameter(bfloat16, True)] * 3, Parameter(np.int32, False)]
BUFFER_BYTES = 16384
SIZE = 2048
CALLS = 2000
BFP16 = "-DAIE_API_EMULATE_BFLOAT16_MMUL_WITH_BFP16"
ELEMENTWISE = {
    "aie2": ("add_restrict", "table_exp", "gelu"),
    "aie2p": ("add_restrict", "silu", "gelu", "softmax", "layer_norm", "rope"),
}
PRODUCTS = (("matmul_bf16", ()), ("matmul_bf16", (BFP16,)), ("matmul_int8", ()))


def cpu_seconds() -> float:
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def measure(architecture: str, name: str, flags: tuple[str, ...] = ()) -> tuple[float, float, int]:
    """The seconds to compile, the seconds for one call, and that call's multiply-adds."""
    start = cpu_seconds()
    kernel = toolchain.compile_library(SOURCE, architecture, [name], flags).kernel(name, PARAMETERS)
    compiling = cpu_seconds() - start
    memories = [aligned_bytes(BUFFER_BYTES).view(bfloat16) for _ in range(3)]
    for memory in memories:
        memory[:] = np.random.default_rng(0).normal(size=memory.size)
    table, core = StepTable(), Core()
    step = table.call(kernel, core, [*(Region(i, 0, BUFFER_BYTES) for i in range(3)), SIZE])
    table.run([step], memories)
    macs, start = core.counters().macs, cpu_seconds()
    table.run([step] * CALLS, memories)
    return compiling, (cpu_seconds() - start) / CALLS, macs


def main() -> None:
    print(f"{'kernel, from an empty cache':32}{'compile':>9}{'run':>9}")
    for architecture, names in ELEMENTWISE.items():
        for name in names:
            compiling, call, _ = measure(architecture, name)
            label = f"{architecture} {name}"
            print(f"{label:32}{compiling:7.2f} s{SIZE / call / 1e6:9.0f} M elements/s")
    for name, flags in PRODUCTS:
        compiling, call, macs = measure("aie2p", name, flags)
        label = f"aie2p {name}{' through bfp16' * bool(flags)}"
        print(f"{label:32}{compiling:7.2f} s{macs / call / 1e9:9.1f} GMAC/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["IRON_ANALYZE_CACHE"] = cache
        main()
