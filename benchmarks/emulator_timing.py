"""Fits the time model to operator tests measured on an npu2, and scores it on the rest.

emulator_timing.csv holds figures that amd/IRON's CI posted on its pull request 81: for each test,
the median over three commits of March 2026. Matrix-vector times are bytes over the posted
bandwidth. Each test's work and traffic are derived from its name, with the cycle counts that
mlir-aie published for its kernels before they were tuned.
"""

import csv
import itertools
import re
from dataclasses import replace
from pathlib import Path
from statistics import median

from iron_analyze.emulator.timing import RATES, Rates, Workload, model_time

BF16 = 2
# Core cycles for 1024 elements, and the number of inputs.
STREAMING_KERNELS = {
    "axpy": (317, 2),
    "eltwise_add": (390, 2),
    "eltwise_mul": (454, 2),
    "gelu": (594, 1),
    "layer_norm": (2421, 1),
    "mem_copy": (0, 1),
    "relu": (298, 1),
    "rms_norm": (1597, 1),
    "rope": (1932, 2),
    "sigmoid": (498, 1),
    "silu": (1255, 1),
    "softmax": (1428, 1),
    "tanh": (498, 1),
    "weighted_rms_norm": (1597, 2),
}
# The published count does not name its tile. This shape is assumed.
GEMM_MACS_PER_CYCLE = 64 * 32 * 64 / 5761
FITTED = ("axpy", "eltwise", "mem_copy", "relu", "matrix_vector_mul_2048x8192")


def streaming_workload(family: str, numbers: list[int]) -> Workload:
    cycles, inputs = STREAMING_KERNELS[family]
    if family == "rope":
        cores, rows, columns = numbers[:3]
        elements = rows * columns
    else:
        elements, tile = numbers[2:4] if len(numbers) > 3 else numbers[-2:]
        cores = elements // tile
    share = elements // cores
    streams = inputs + 1
    return Workload(
        cycles * share / 1024,
        share * BF16,
        elements * BF16 * streams,
        cores * streams,
        2 * share * BF16,
    )


def gemv_workload(rows: int, depth: int, _in: int, _out: int, columns: int, *_: int) -> Workload:
    """No cycle count is published for this kernel, so it is taken to wait on its matrix."""
    matrix = rows * depth * BF16
    return Workload(0, matrix // columns, matrix + (rows + columns * depth) * BF16, 3 * columns)


def gemm_workload(
    m: int, k: int, n: int, tile_m: int, _k: int, tile_n: int, columns: int
) -> Workload:
    row_blocks, column_blocks = m // (4 * tile_m), n // (columns * tile_n)
    a_bytes, b_bytes = m * k * BF16 * column_blocks, k * n * BF16 * row_blocks
    return Workload(
        m * k * n / (4 * columns) / GEMM_MACS_PER_CYCLE,
        max(a_bytes // min(columns, 4), b_bytes // columns),
        a_bytes + b_bytes + m * n * BF16,
        row_blocks * (min(columns, 4) + 2 * columns),
    )


def family_and_workload(test: str) -> tuple[str, Workload]:
    family = re.split(r"_\d", test)[0]
    numbers = [int(number) for number in re.findall(r"\d+", test)]
    if family == "gemm":
        return family, gemm_workload(*numbers)
    if family == "matrix_vector_mul":
        return family, gemv_workload(*numbers)
    return "small streaming", streaming_workload(family, numbers)


def errors(measured: dict[str, float], rates: Rates) -> dict[str, float]:
    return {
        test: abs(model_time(family_and_workload(test)[1], rates).seconds / seconds - 1)
        for test, seconds in measured.items()
    }


def fit(measured: dict[str, float]) -> Rates:
    """Least squares on a grid. The fixed costs and the rates hardly affect each other."""
    grids = [
        {
            "launch_s": [us * 1e-6 for us in range(80, 110)],
            "transfer_s": [n * 1e-7 for n in range(20)],
        },
        {
            "channel_bytes_per_s": [n * 1e8 for n in range(120, 150)],
            "dram_bytes_per_s": [n * 1e9 for n in range(40, 65)],
        },
    ]
    rates = RATES["npu2"]
    for grid in grids * 2:
        candidates = [
            replace(rates, **dict(zip(grid, values, strict=True)))
            for values in itertools.product(*grid.values())
        ]
        rates = min(candidates, key=lambda each: sum(e**2 for e in errors(measured, each).values()))
    return rates


def main() -> None:
    with Path(__file__).with_suffix(".csv").open() as file:
        measured = {row["test"]: float(row["microseconds"]) / 1e6 for row in csv.DictReader(file)}
    fitted = {test: seconds for test, seconds in measured.items() if test.startswith(FITTED)}
    print(f"fitted on {len(fitted)} tests: {fit(fitted)}\nin use: {RATES['npu2']}")
    held_out = {test: seconds for test, seconds in measured.items() if test not in fitted}
    groups: dict[str, list[float]] = {}
    for test, error in errors(held_out, RATES["npu2"]).items():
        for group in (family_and_workload(test)[0], "all held out"):
            groups.setdefault(group, []).append(error)
    for group, values in sorted(groups.items()):
        figures = f"median {median(values):.1%}, worst {max(values):.1%}"
        print(f"{group:18} {len(values):3} tests, {figures}")


if __name__ == "__main__":
    main()
