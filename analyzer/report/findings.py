"""Operations with their matches, and the share of a pass that they make up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from iron_analyze.estimating.times import Time, on_cpu, on_npu, total
from iron_analyze.registry import Kernel, Operation, Status, match
from iron_analyze.registry.kinds import KINDS
from iron_analyze.registry.trial import kernel_names


@dataclass(frozen=True)
class Finding(Operation):
    """An operation, and how the registries serve it."""

    status: Status = "unknown"
    #: The kernels that would run it, in order.
    kernels: tuple[Kernel, ...] = ()
    reason: str = ""
    workaround: str = ""
    cause: str = ""
    launches: tuple[Operation, ...] = ()
    #: Modelled, per call. Host work and unknown work have none.
    time: Time | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("phase", "tower", "kind", "layer", "path")},
            "count": self.count,
            "attributes": dict(self.attributes),
            **{
                side: [{"shape": list(t.shape), "dtype": t.dtype} for t in getattr(self, side)]
                for side in ("inputs", "outputs")
            },
            "flops": self.flops,
            "bytes": self.bytes,
            "status": self.status,
            "kernels": kernel_names(self.kernels),
            "reason": self.reason,
            "modelled_time": self.time and self.time.to_dict(),
        }


@dataclass(frozen=True)
class Share:
    """Fractions of one pass's FLOPs and bytes. Host work is in neither part of the fraction."""

    flops: float
    bytes: float


def find(operations: Iterable[Operation], kernels: Sequence[Kernel], device: str) -> list[Finding]:
    findings = []
    for operation in operations:
        finding = Finding(**vars(operation), **vars(match(operation, kernels, device)))
        if "calls" in operation.attributes:
            finding = _flag_guess(finding, kernels)
        elif finding.status == "missing":
            finding = replace(finding, time=on_cpu(operation, device))
        elif finding.launches:
            times = ((on_npu(launch, device), launch.count) for launch in finding.launches)
            finding = replace(finding, time=total(times))
        findings.append(finding)
    return findings


def shares(part: Iterable[Finding], whole: Sequence[Finding]) -> dict[str, Share]:
    """For each phase with any work, the share of it that `part` makes up."""
    chosen = list(part)
    result: dict[str, Share] = {}
    for phase in dict.fromkeys(finding.phase for finding in whole):
        (flops, moved), (all_flops, all_moved) = _totals(chosen, phase), _totals(whole, phase)
        if all_moved:
            result[phase] = Share(flops / max(all_flops, 1), moved / all_moved)
    return result


def _totals(findings: Iterable[Finding], phase: str) -> tuple[int, int]:
    counted = [f for f in findings if f.phase == phase and f.status != "host"]
    return sum(f.flops * f.count for f in counted), sum(f.bytes * f.count for f in counted)


def _flag_guess(finding: Finding, kernels: Sequence[Kernel]) -> Finding:
    """A layer read from source is a likely gap if no kernel is of the kind that it seems to be."""
    kind = KINDS.get(finding.kind)
    served = any(kernel.kind == finding.kind for kernel in kernels)
    if kind is None or kind.by_formula or served or finding.kind == "embedding":
        return finding
    reason = f"{finding.reason}; no {finding.kind} kernel in the registries".lstrip("; ")
    return replace(finding, attributes={**finding.attributes, "likely_gap": True}, reason=reason)
