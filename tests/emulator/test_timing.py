"""The time model, against its definition and against measurements that it was not fitted on."""

import csv
from dataclasses import replace
from pathlib import Path
from statistics import median

import pytest

from benchmarks import emulator_timing
from iron_analyze.emulator.timing import RATES, Rates, Workload, model_time

ROUND = Rates(1e9, 1e9, 4e9, launch_s=1e-4, transfer_s=1e-6, calibrated=False)
IDLE = Workload(core_cycles=0, channel_bytes=0, dram_bytes=0, transfers=0)


@pytest.mark.parametrize(
    ("load", "bottleneck"),
    [
        ({"transfers": 1000}, "launch"),
        ({"core_cycles": 10**6, "channel_bytes": 10**5}, "compute"),
        ({"exposed_bytes": 10**6}, "compute"),
        ({"channel_bytes": 10**6, "core_cycles": 10**5}, "channel"),
        ({"dram_bytes": 4 * 10**6}, "dram"),
    ],
)
def test_the_slowest_part_sets_the_time(load, bottleneck):
    time = model_time(replace(IDLE, **load), ROUND)
    assert (time.seconds, time.bottleneck) == (pytest.approx(1.1e-3), bottleneck)


def test_the_rates_in_use_predict_held_out_measurements():
    with Path(emulator_timing.__file__).with_suffix(".csv").open() as file:
        held_out = {
            row["test"]: float(row["microseconds"]) / 1e6
            for row in csv.DictReader(file)
            if not row["test"].startswith(emulator_timing.FITTED)
        }
    errors = emulator_timing.errors(held_out, RATES["npu2"]).values()
    assert median(errors) < 0.06
    assert max(errors) < 0.35
