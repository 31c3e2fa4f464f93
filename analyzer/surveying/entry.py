"""What a survey keeps of one model's report."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from iron_analyze.registry.kinds import KINDS
from iron_analyze.report.findings import Finding
from iron_analyze.report.gaps import abstract_formula
from iron_analyze.report.report import Report, Verdict
from iron_analyze.report.wording import worst

#: How the description of a tower's input gives its modality away.
_INPUT_WORDS = {
    "text": "token",
    "vision": r"\dx\d",
    "audio": "audio",
    "series": "time steps",
    "vectors": "vectors",
}


@dataclass(frozen=True)
class Entry:
    name: str
    type: str
    #: None when the model could be neither traced nor read; `error` then says why.
    scan: Literal["trace", "source"] | None = None
    verdict: Verdict = "unknown"
    #: The kernels that it uses and that are not known to have run on an NPU.
    unproven_kernels: list[str] = field(default_factory=list)
    #: Why the model was not traced.
    error: str | None = None
    architecture: str | None = None
    parameters: int | None = None
    generates: bool = False
    #: What it takes: any of text, vision, audio, series and vectors.
    modalities: list[str] = field(default_factory=list)
    #: The worst status of each kind of operation in the model.
    kinds: Mapping[str, str] = field(default_factory=dict)
    #: The ids of its missing gaps, by kind.
    missing: Mapping[str, list[str]] = field(default_factory=dict)
    #: Whether `scaffold` closes every one of those gaps unaided.
    closable: bool = False
    calls: int = 0
    unknown_calls: int = 0
    #: What its operations compute, leaving sizes aside.
    traits: list[str] = field(default_factory=list)
    #: The names of the modules that do its work, such as `q_norm`.
    layers: list[str] = field(default_factory=list)
    #: The name of the most similar other model that is supported, if any is close.
    similar: str | None = None

    @classmethod
    def of(cls, report: Report) -> "Entry":
        work = [finding for finding in report.operations if finding.status != "host"]
        missing: dict[str, list[str]] = {}
        for gap in report.gaps:
            if gap.status == "missing":
                missing.setdefault(gap.kind, []).append(gap.id)
        return cls(
            name=report.model.name,
            type=report.model.type,
            scan=report.scan,
            verdict=report.verdict,
            unproven_kernels=list(report.unproven_kernels),
            error=report.failure,
            architecture=report.model.architecture,
            parameters=report.model.parameters,
            generates=any(finding.phase == "decode" for finding in work),
            modalities=[
                name
                for name, words in _INPUT_WORDS.items()
                if any(re.search(words, tower.inputs) for tower in report.towers)
            ],
            kinds={
                kind: worst(finding.status for finding in work if finding.kind == kind)
                for kind in dict.fromkeys(finding.kind for finding in work)
            },
            missing=missing,
            closable=bool(missing)
            and all(gap.closable for gap in report.gaps if gap.status == "missing"),
            calls=sum(finding.count for finding in work),
            unknown_calls=sum(finding.count for finding in work if finding.status == "unknown"),
            traits=sorted({trait for finding in work for trait in _traits(finding)}),
            layers=sorted({finding.path.rpartition(".")[2] for finding in work}),
        )

    @property
    def is_fully_known(self) -> bool:
        return self.scan == "trace" and not self.unknown_calls

    @property
    def is_within_reach(self) -> bool:
        """Whether it is supported, or would be after `scaffold` with no editing."""
        return self.verdict == "supported" or (self.closable and self.is_fully_known)

    def to_dict(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k not in ("traits", "layers")}


def _traits(finding: Finding) -> list[str]:
    attributes = finding.attributes
    flags = [*KINDS[finding.kind].features, "causal", "cross"] if finding.kind in KINDS else []
    traits = [
        finding.kind,
        *(f"{finding.kind} {f}" for f in flags if attributes.get(f)),
    ]
    return [*traits, abstract_formula(attributes["formula"])] if "formula" in attributes else traits
