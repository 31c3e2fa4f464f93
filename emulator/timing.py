"""Turns a launch's work and traffic into a modelled time. Imports nothing heavy."""

from dataclasses import dataclass

# A channel and DRAM do not hand over sharply: measured bandwidth bends from one limit to the
# other as a p-norm of the two times.
_SATURATION_EXPONENT = 3


@dataclass(frozen=True)
class Rates:
    clock_hz: float
    channel_bytes_per_s: float
    dram_bytes_per_s: float
    launch_s: float
    transfer_s: float
    calibrated: bool


# npu2 is fitted by benchmarks/emulator_timing.py. npu1 has no measurements: it takes the
# manual's 4 bytes per cycle, half of npu2's DRAM rate and the same launch cost.
RATES = {
    "npu1": Rates(1.0e9, 4.0e9, 28e9, 89e-6, 0.7e-6, calibrated=False),
    "npu2": Rates(1.8e9, 13.7e9, 56e9, 89e-6, 0.7e-6, calibrated=True),
}


@dataclass(frozen=True)
class Workload:
    """What one launch asks of the device."""

    core_cycles: float
    """Of the busiest core."""
    channel_bytes: int
    """Through the busiest DMA channel."""
    dram_bytes: int
    """Read and written."""
    transfers: int
    """Fills and drains."""
    exposed_bytes: int = 0
    """Moved while the busiest core has to wait, so not hidden behind its work."""


@dataclass(frozen=True)
class ModelledTime:
    """`seconds` is the launch, plus the longer of computing and moving data, which overlap."""

    seconds: float
    launch_s: float
    compute_s: float
    channel_s: float
    dram_s: float

    @property
    def bottleneck(self) -> str:
        parts = {
            "launch": self.launch_s,
            "compute": self.compute_s,
            "channel": self.channel_s,
            "dram": self.dram_s,
        }
        return max(parts, key=parts.__getitem__)


def model_time(workload: Workload, rates: Rates) -> ModelledTime:
    launch_s = rates.launch_s + workload.transfers * rates.transfer_s
    compute_s = (
        workload.core_cycles / rates.clock_hz + workload.exposed_bytes / rates.channel_bytes_per_s
    )
    channel_s = workload.channel_bytes / rates.channel_bytes_per_s
    dram_s = workload.dram_bytes / rates.dram_bytes_per_s
    power = _SATURATION_EXPONENT
    moving_s = (channel_s**power + dram_s**power) ** (1 / power)
    return ModelledTime(launch_s + max(compute_s, moving_s), launch_s, compute_s, channel_s, dram_s)
