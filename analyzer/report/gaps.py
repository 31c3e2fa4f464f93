"""Gaps: the operations that one new kernel would serve, ranked by the time that it would save."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from iron_analyze.estimating.times import on_npu, two_digits
from iron_analyze.registry import Status
from iron_analyze.registry.formula import DEFINITIONS, parse
from iron_analyze.report.findings import Finding, Share, shares
from iron_analyze.scaffolding.rowwise.support import closes_unaided

#: Most serious first. Padded and composed operations do run, at an extra cost.
_RANKS: Mapping[Status, int] = {"missing": 0, "unknown": 1, "composed": 2, "padded": 3}
#: Savings are for one request: a prefill and, if the model generates, this many tokens.
TOKENS_PER_REQUEST = 100
_GENERATE = "generate its kernel, which needs no editing"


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
    #: Modelled seconds that one kernel for it would save on each request.
    saves_s: float | None
    #: Whether `scaffold` writes a passing operator for it with no help.
    closable: bool

    def to_dict(self) -> dict[str, Any]:
        plain = ("id", "kind", "layer", "path", "status", "reason", "workaround", "command")
        return {
            **{name: getattr(self, name) for name in plain},
            "closable": self.closable,
            "modelled_saving_s": self.saves_s and two_digits(self.saves_s),
            "paths": list(dict.fromkeys(operation.path for operation in self.operations)),
            "shares": {phase: asdict(share) for phase, share in self.shares.items()},
        }


def find_gaps(findings: Sequence[Finding], target: str, device: str) -> tuple[Gap, ...]:
    """`target` is the model and its options, as they are typed in a command."""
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
        closable = status != "unknown" and all(map(closes_unaided, members))
        gaps.append(
            Gap(
                name,
                heaviest.kind,
                status,
                heaviest.layer,
                heaviest.path,
                heaviest.reason,
                _GENERATE if closable and status == "missing" else heaviest.workaround,
                _command(target, name, closable),
                shares(members, findings),
                tuple(members),
                signature,
                _saving(members, device),
                closable,
            )
        )
    return tuple(sorted(gaps, key=lambda gap: (_RANKS[gap.status], -(gap.saves_s or 0))))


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


def _saving(members: Sequence[Finding], device: str) -> float | None:
    savings = [
        max(finding.time.seconds - on_npu(finding, device).seconds, 0)
        * finding.count
        * (TOKENS_PER_REQUEST if finding.phase == "decode" else 1)
        for finding in members
        if finding.time is not None
    ]
    return sum(savings) if savings else None


def _command(target: str, name: str, closable: bool) -> str:
    if closable:
        return f"iron-analyze scaffold {target} --layer {name} -o npu-ops"
    return f"iron-analyze spec {target} --layer {name}"
