"""Places a report's operations on a roofline plot, whose axes are logarithmic."""

import math
from dataclasses import dataclass

from iron_analyze.emulator.devices import NPUS
from iron_analyze.emulator.timing import RATES
from iron_analyze.estimating.workloads import MATRIX_MACS, useful_flops
from iron_analyze.report.findings import Finding
from iron_analyze.report.report import Report

WIDTH, HEIGHT = 420, 260
#: Powers of ten: FLOPs per byte across, and GFLOP/s up.
_ACROSS, _UP = range(-1, 5), range(-2, 5)


@dataclass(frozen=True)
class Plot:
    points: list[tuple[float, float, Finding]]
    roof: list[tuple[float, float]]
    across: dict[str, float]
    up: dict[str, float]
    peak_gflops: float
    dram_gb_per_s: float
    width: int = WIDTH
    height: int = HEIGHT


def plot(report: Report) -> Plot:
    rates = RATES[report.device]
    peak = 2 * MATRIX_MACS[report.device] * NPUS[report.device].cores * rates.clock_hz / 1e9
    dram = rates.dram_bytes_per_s / 1e9
    corners = (10.0 ** _ACROSS[0], peak / dram, 10.0 ** _ACROSS[-1])
    return Plot(
        [
            (_x(useful_flops(f) / f.bytes), _y(useful_flops(f) / f.time.seconds / 1e9), f)
            for f in report.operations
            if f.time and f.flops and f.bytes
        ],
        [(_x(intensity), _y(min(peak, intensity * dram))) for intensity in corners],
        {f"{10.0**power:g}": _x(10.0**power) for power in _ACROSS},
        {f"{10.0**power:g}": _y(10.0**power) for power in _UP},
        peak,
        dram,
    )


def _x(intensity: float) -> float:
    return round(WIDTH * _fraction(intensity, _ACROSS), 1)


def _y(gflops: float) -> float:
    return round(HEIGHT * (1 - _fraction(gflops, _UP)), 1)


def _fraction(value: float, powers: range) -> float:
    return min(max((math.log10(value) - powers[0]) / (len(powers) - 1), 0), 1)
