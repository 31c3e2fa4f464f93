"""A whole model's modelled speed and memory."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from iron_analyze.emulator.timing import RATES
from iron_analyze.estimating.times import CPU_ASSUMPTION, Time, total, two_digits
from iron_analyze.report.findings import Finding
from iron_analyze.scan.result import Scan


@dataclass(frozen=True)
class Memory:
    """Bytes: weights as stored, the KV cache and recurrent state, and peak activations."""

    weights: int
    state: int
    activations: int


@dataclass(frozen=True)
class Estimate:
    """Every figure is modelled, and none was measured."""

    #: One pass of each phase: the time to the first token, and for each token after it.
    phases: Mapping[str, Time]
    memory: Memory
    batch: int
    calibrated: bool
    assumptions: tuple[str, ...]

    @property
    def prefill_s(self) -> float:
        return self.phases["prefill"].seconds

    @property
    def decode_tokens_per_s(self) -> float | None:
        """For the whole batch. None if the model does not generate."""
        return self.batch / self.phases["decode"].seconds if "decode" in self.phases else None

    @property
    def memory_bytes(self) -> int:
        return self.memory.weights + self.memory.state + self.memory.activations

    def to_dict(self) -> dict[str, Any]:
        rate = self.decode_tokens_per_s
        return {
            "modelled": True,
            "calibrated": self.calibrated,
            "prefill_s": two_digits(self.prefill_s),
            "decode_tokens_per_s": rate and two_digits(rate),
            "memory_bytes": int(two_digits(self.memory_bytes)),
            "phases": {phase: time.to_dict() for phase, time in self.phases.items()},
            "memory": {part: int(two_digits(size)) for part, size in asdict(self.memory).items()},
            "assumptions": list(self.assumptions),
        }


def estimate(scan: Scan, findings: Sequence[Finding], device: str) -> Estimate | None:
    """None if no sizes are known, as after a source scan."""
    timed = [(finding, finding.time) for finding in findings if finding.time is not None]
    phases: dict[str, Time] = {
        phase: total((time, finding.count) for finding, time in timed if finding.phase == phase)
        for phase in dict.fromkeys(finding.phase for finding, _ in timed)
    }
    if scan.weight_bytes is None or "prefill" not in phases:
        return None
    calibrated = RATES[device].calibrated
    assumptions = {
        f"The figures for {device} are not calibrated on any measurement.": not calibrated,
        CPU_ASSUMPTION: any(time.cpu_s for time in phases.values()),
        "Parts that are unknown are left out.": any(f.status == "unknown" for f in findings),
    }
    return Estimate(
        phases,
        Memory(scan.weight_bytes, scan.state_bytes, scan.activation_bytes),
        scan.batch,
        calibrated,
        tuple(text for text, applies in assumptions.items() if applies),
    )
