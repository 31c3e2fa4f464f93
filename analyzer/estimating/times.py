"""The modelled time of one operation, on the NPU or on the CPU that stands in for a gap."""

from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass
from typing import Any

from iron_analyze.emulator.devices import NPUS
from iron_analyze.emulator.timing import RATES, model_time
from iron_analyze.estimating.workloads import useful_flops, workload
from iron_analyze.registry import Operation

CPU_FLOPS_PER_S = 200e9
CPU_BYTES_PER_S = 30e9
CPU_ASSUMPTION = (
    f"What has no kernel is assumed to run on the CPU at {CPU_FLOPS_PER_S / 1e9:.0f} GFLOP/s and "
    f"{CPU_BYTES_PER_S / 1e9:.0f} GB/s, and to cost two launches for the hand-over."
)


@dataclass(frozen=True)
class Time:
    """Modelled seconds. Computing and moving data overlap, so a launch counts as the longer."""

    compute_s: float = 0.0
    dram_s: float = 0.0
    launch_s: float = 0.0
    cpu_s: float = 0.0

    @property
    def seconds(self) -> float:
        return self.compute_s + self.dram_s + self.launch_s + self.cpu_s

    @property
    def bound(self) -> str:
        """The largest part: "compute", "dram", "launch" or "cpu"."""
        parts = asdict(self)
        return max(parts, key=parts.__getitem__).removesuffix("_s")

    def to_dict(self) -> dict[str, Any]:
        parts = {"seconds": self.seconds, **asdict(self)}
        return {name: two_digits(part) for name, part in parts.items()} | {"bound": self.bound}


def total(times: Iterable[tuple[Time, int]]) -> Time:
    """The sum of times, each with its count."""
    rows = [[count * part for part in astuple(time)] for time, count in times]
    return Time(*map(sum, zip(*rows, strict=True)))


def on_npu(operation: Operation, device: str) -> Time:
    """One launch of a kernel that computes just this operation."""
    modelled = model_time(workload(operation, NPUS[device]), RATES[device])
    busy = modelled.seconds - modelled.launch_s
    if modelled.compute_s > max(modelled.dram_s, modelled.channel_s):
        return Time(compute_s=busy, launch_s=modelled.launch_s)
    return Time(dram_s=busy, launch_s=modelled.launch_s)


def on_cpu(operation: Operation, device: str) -> Time:
    working = max(useful_flops(operation) / CPU_FLOPS_PER_S, operation.bytes / CPU_BYTES_PER_S)
    return Time(cpu_s=working + 2 * RATES[device].launch_s)


def two_digits(number: float) -> float:
    """A model is good for no more."""
    return float(f"{number:.2g}")
