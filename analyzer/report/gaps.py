"""Gaps: the operations that one new kernel would serve, ranked by their weight in the model."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from iron_analyze.registry import Status
from iron_analyze.registry.formula import DEFINITIONS, parse
from iron_analyze.report.findings import Finding, Share, shares

#: Most serious first. Padded and composed operations do run, at an extra cost.
_RANKS: Mapping[Status, int] = {"missing": 0, "unknown": 1, "composed": 2, "padded": 3}


@dataclass(frozen=True)
class Gap:
    id: str
    kind: str
    status: Status
    #: The layer, path, reason and workaround are those of its heaviest operation.
    layer: str
    path: str
    reason: str
    workaround: str
    #: The command to type next.
    command: str
    shares: Mapping[str, Share]
    operations: tuple[Finding, ...]
    #: Equal for the gaps of different models that one kernel would close.
    signature: str

    @property
    def weight(self) -> float:
        """Its largest share of the FLOPs or bytes of either phase."""
        return max((max(share.flops, share.bytes) for share in self.shares.values()), default=0.0)

    def to_dict(self) -> dict[str, Any]:
        plain = ("id", "kind", "layer", "path", "status", "reason", "workaround", "command")
        return {
            **{name: getattr(self, name) for name in plain},
            "paths": list(dict.fromkeys(operation.path for operation in self.operations)),
            "shares": {phase: asdict(share) for phase, share in self.shares.items()},
        }


def find_gaps(findings: Sequence[Finding], model: str) -> tuple[Gap, ...]:
    grouped: dict[tuple[Status, str], list[Finding]] = {}
    for finding in findings:
        if finding.status in _RANKS and finding.attributes.get("likely_gap", True):
            grouped.setdefault((finding.status, _signature(finding)), []).append(finding)
    taken: Counter[str] = Counter()
    gaps = []
    for (status, signature), members in sorted(grouped.items(), key=lambda g: _RANKS[g[0][0]]):
        heaviest = max(members, key=lambda finding: finding.bytes * finding.count)
        name = _name(heaviest)
        taken[name] += 1
        name += f"-{taken[name]}" if taken[name] > 1 else ""
        gaps.append(
            Gap(
                name,
                heaviest.kind,
                status,
                heaviest.layer,
                heaviest.path,
                heaviest.reason,
                heaviest.workaround,
                _command(model, name, heaviest),
                shares(members, findings),
                tuple(members),
                signature,
            )
        )
    return tuple(sorted(gaps, key=lambda gap: (_RANKS[gap.status], -gap.weight)))


def abstract_formula(formula: str) -> str:
    """The formula with `c` for each constant."""
    return re.sub(r"(?<![\w.])-?\d[\d.]*(e[-+]?\d+)?", "c", formula)


def _signature(finding: Finding) -> str:
    if finding.status == "unknown":
        return f"{finding.kind} {finding.layer} {finding.reason}"
    if finding.status != "padded" and "formula" in finding.attributes:
        return abstract_formula(finding.attributes["formula"])
    return _name(finding)


def _name(finding: Finding) -> str:
    cause = finding.cause
    if cause == "fusion":
        functions = parse(finding.attributes["formula"]).functions() - {finding.kind}
        cause = "-".join(sorted(functions & {*DEFINITIONS, "tanh"})) or "fused"
    return "-".join(filter(None, [finding.kind, cause if cause != finding.kind else ""]))


def _command(model: str, name: str, finding: Finding) -> str:
    return f"iron-analyze spec {shlex.quote(model)} --layer {name}"
