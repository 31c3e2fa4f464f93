"""Resolves `--layer` to the operations that one operator would serve."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from iron_analyze.checking import (
    Analysis,
)
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.report.findings import Finding
from iron_analyze.report.gaps import Gap
from iron_analyze.report.report import Report
from iron_analyze.report.wording import detail

_SUGGESTIONS = 5
_LONGEST_NAME = 300


@dataclass(frozen=True)
class Target(Analysis):
    """A gap, or an operation that is already served."""

    id: str
    operations: tuple[Finding, ...]
    gap: Gap | None

    @property
    def operation(self) -> Finding:
        """The one that stands for all: the heaviest, in prefill if it occurs there."""
        return max(self.operations, key=lambda f: (f.phase == "prefill", _weight(f)))

    @property
    def kind(self) -> str:
        return self.operation.kind

    @property
    def prefill(self) -> Finding | None:
        return self._in_phase("prefill")

    @property
    def decode(self) -> Finding | None:
        return self._in_phase("decode")

    def _in_phase(self, phase: str) -> Finding | None:
        """`operation` as that phase has it, even if a kernel serves it there."""
        chosen = self.operation
        if chosen.phase == phase:
            return chosen
        place = (phase, chosen.kind, chosen.layer, chosen.path)
        alike = [f for f in self.report.operations if (f.phase, f.kind, f.layer, f.path) == place]
        if "formula" in chosen.attributes:
            alike = [f for f in alike if detail(f) == detail(chosen)]
        return max(alike, key=lambda f: _likeness(f, chosen), default=None)


def choose_target(analysis: Analysis, layer: str) -> Target:
    """`layer` is a gap's id, a kind, a module class or a path; `LAYER:KIND` narrows the last two.

    Where it covers several operations, the most serious gap wins, and then the heaviest.
    """
    report, name = analysis.report, layer.strip()
    for gap in report.gaps:
        if gap.id == name:
            return _gap_target(analysis, gap)
    place, _, kind = name.partition(":")
    found = _named(analysis, place) if 0 < len(place) <= _LONGEST_NAME else []
    if not found:
        raise _unknown_layer(report, name)
    kinds = dict.fromkeys(finding.kind for finding in found)
    if kind and kind not in kinds:
        raise IronAnalyzeError(
            f"{place} has no {kind} operation",
            f"choose from {', '.join(f'{place}:{other}' for other in kinds)}",
        )
    found = [finding for finding in found if finding.kind == (kind or finding.kind)]
    for gap in report.gaps:
        if inside := tuple(finding for finding in gap.operations if finding in found):
            return Target(**vars(analysis), id=gap.id, operations=inside, gap=gap)
    chosen = max(found, key=lambda f: (f.status != "host", f.phase == "prefill", _weight(f)))
    alike = tuple(f for f in found if (f.kind, detail(f)) == (chosen.kind, detail(chosen)))
    return Target(**vars(analysis), id=chosen.kind, operations=alike, gap=None)


def _gap_target(analysis: Analysis, gap: Gap) -> Target:
    return Target(**vars(analysis), id=gap.id, operations=gap.operations, gap=gap)


def _named(analysis: Analysis, name: str) -> list[Finding]:
    """A module's own operations, or if it leaves all work to its children, theirs."""
    findings = analysis.report.operations
    path = ".".join("*" if step.isdigit() else step for step in name.split("."))
    own = [
        f
        for f in findings
        if name.lower() in (f.layer.lower(), f.kind) or f".{f.path}".endswith(f".{path}")
    ]
    if any(finding.status != "host" for finding in own):
        return own
    paths = [path, *(finding.path for finding in own)]
    if not own and name.isidentifier() and name[0].isupper() and analysis.report.scan == "trace":
        from iron_analyze.lifting.observing import paths_of_class

        paths = paths_of_class(analysis, name)
    return own + _below(findings, paths)


def _below(findings: Sequence[Finding], paths: Sequence[str]) -> list[Finding]:
    return [f for f in findings if any(not p or f".{p}." in f".{f.path}." for p in paths)]


def _unknown_layer(report: Report, name: str) -> IronAnalyzeError:
    ids = [gap.id for gap in report.gaps]
    working = [finding for finding in report.operations if finding.status != "host"]
    layers = list(dict.fromkeys(finding.layer for finding in working))
    known = {n.lower(): n for n in [*ids, *layers, *(finding.path for finding in working)] if n}
    sought = name.lower()[:_LONGEST_NAME]
    nearest = [key for key in known if sought and sought in key]
    nearest += difflib.get_close_matches(sought, known, _SUGGESTIONS, cutoff=0.5)
    names = list(dict.fromkeys([*(known[key] for key in nearest)] or [*ids, *layers]))
    return IronAnalyzeError(
        f"{report.model.name} has no layer or gap {name[:_LONGEST_NAME]!r}",
        f"the nearest are {', '.join(names[:_SUGGESTIONS])}; `check --all` lists every layer",
    )


def _weight(finding: Finding) -> int:
    return finding.bytes * finding.count


def _likeness(finding: Finding, other: Finding) -> int:
    return sum(other.attributes.get(name) == value for name, value in finding.attributes.items())
