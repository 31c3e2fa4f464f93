"""Fits the cycle model to some kernels traced on hardware, and scores it on the rest.

The counts are from Xilinx/mlir-aie, skills/aie-kernel-opt-static/references/levers.md (commit
81904798). The kernels in header_cycles.cc are ours, written to do the same operations.
"""

import itertools
import math
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.emulator.toolchain import Core, Parameter, compile_library
from iron_analyze.emulator.toolchain.cycles import (
    CALIBRATION,
    Calibration,
    Counters,
    block_counters,
)
from iron_analyze.emulator.toolchain.work import BlockWork

# The cycles of one call, by kernel and number of elements.
TRACED = {
    "aie2": {
        ("add_aliased", 1024): 342,
        ("add_restrict", 1024): 141,
        ("mul_aliased", 1024): 310,
        ("mul_restrict", 1024): 78,
        ("mul_aliased", 4096): 1222,
        ("mul_restrict", 4096): 270,
        ("relu", 1024): 75,
        ("axpy", 1024): 87,
        ("narrow", 1024): 144,
        ("table_tanh", 1024): 2243,
        ("table_exp", 1024): 3400,
        ("sigmoid", 1024): 2691,
        ("silu", 1024): 3330,
        ("gelu", 1024): 5859,
        ("swiglu", 1024): 4449,
    },
    "aie2p": {
        ("add_aliased", 1024): 390,
        ("add_unrolled", 1024): 150,
        ("mul_aliased", 1024): 454,
        ("mul_unrolled", 1024): 142,
        ("zero", 4096): 134,
        ("sigmoid", 1024): 498,
        ("silu", 1024): 1255,
        ("gelu", 1024): 594,
        ("swiglu", 1024): 3335,
        ("softmax", 1024): 1428,
        ("rms_norm", 1024): 1597,
        ("layer_norm", 1024): 2421,
        ("rope", 1024): 1932,
        ("gemv", 256): 1154,
        ("matmul_bf16", 0): 5761,
        ("matmul_int8", 0): 993,
    },
}
FITTED = ("add", "mul", "silu")


class Row(NamedTuple):
    name: str
    traced: int
    is_fitted: bool
    blocks: list[tuple[int, BlockWork]]
    """How often each block ran."""

    def modelled(self, calibration: Calibration) -> float:
        return sum(
            runs * Counters(*block_counters(block, calibration, index == 0)).cycles
            for index, (runs, block) in enumerate(self.blocks)
        )

    def log_error(self, calibration: Calibration) -> float:
        return abs(math.log(self.modelled(calibration) / self.traced))


def run_kernels() -> list[Row]:
    parameters = [*[Parameter(bfloat16, True)] * 3, Parameter(np.int32, False)]
    rows = []
    for architecture, counts in TRACED.items():
        source = Path(__file__).with_suffix(".cc")
        library = compile_library(source, architecture, [name for name, _ in counts])
        for (name, size), cycles in counts.items():
            kernel, core = library.kernel(name, parameters), Core()
            kernel(*np.ones((3, 8192), bfloat16), size, core=core)
            blocks = zip(core.block_runs(kernel.entry).tolist(), kernel.entry.blocks, strict=True)
            label = f"{architecture} {name} {size or ''}"
            rows.append(Row(label, cycles, name.startswith(FITTED), list(blocks)))
    return rows


def fit(rows: list[Row]) -> Calibration:
    shares = [step / 10 for step in range(1, 11)]
    grid = itertools.product((1.0, 1.1, 1.2, 1.3, 1.5), shares, shares)
    return min(
        itertools.starmap(Calibration, grid),
        key=lambda calibration: sum(row.log_error(calibration) ** 2 for row in rows),
    )


def main() -> None:
    rows = run_kernels()
    print("best fit:", fit([row for row in rows if row.is_fitted]))
    print("in use:  ", CALIBRATION)
    for title, is_fitted in (("Fitted", True), ("Not fitted", False)):
        group = [row for row in rows if row.is_fitted == is_fitted]
        print(f"\n{title:28}{'traced':>8}{'modelled':>10}{'ratio':>7}")
        for row in group:
            modelled = row.modelled(CALIBRATION)
            print(f"{row.name:28}{row.traced:8}{modelled:10.0f}{modelled / row.traced:7.2f}")
        factors = [math.exp(row.log_error(CALIBRATION)) for row in group]
        print(
            f"{len(group)} rows, off by a factor of {median(factors):.2f} at the median "
            f"and {max(factors):.2f} at worst"
        )


if __name__ == "__main__":
    main()
