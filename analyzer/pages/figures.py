"""The data behind a report's diagram of blocks and its bars."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from iron_analyze.report.findings import Finding
from iron_analyze.report.report import Report
from iron_analyze.report.wording import detail, worst

Key = TypeVar("Key")


@dataclass(frozen=True)
class Chip:
    """The operations of one kind and status in one module."""

    kind: str
    status: str
    calls: int


@dataclass(frozen=True)
class Stack:
    """Modules that repeat under one path, or with no path a run of modules that do not."""

    path: str
    modules: dict[str, list[Chip]]


@dataclass(frozen=True)
class Bar:
    kind: str
    status: str
    #: Of the pass's FLOPs, bytes and modelled time.
    shares: tuple[float, ...]


def towers(report: Report) -> dict[str, list[Stack]]:
    """Modules in the order in which they first run, with the worse status of the two phases."""
    found: dict[str, list[Stack]] = {}
    for tower, findings in _grouped(_work(report), lambda finding: finding.tower).items():
        stacks = found[tower] = []
        for (path, name), members in _grouped(findings, _stack_and_module).items():
            calls: Counter[tuple[str, str]] = Counter()
            for alike in _grouped(members, lambda f: (f.kind, f.path, detail(f))).values():
                calls[alike[0].kind, worst(finding.status for finding in alike)] += _calls(alike)
            chips = [Chip(*key, count) for key, count in calls.items()]
            homes = [stack for stack in (stacks if path else stacks[-1:]) if stack.path == path]
            if not homes:
                stacks.append(Stack(path, {}))
            (homes or stacks)[-1].modules[name] = chips
    return found


def bars(report: Report) -> dict[str, list[Bar]]:
    found = {}
    timed = (finding for finding in _work(report) if finding.time)
    for phase, findings in _grouped(timed, lambda finding: finding.phase).items():
        whole = _totals(findings)
        rows = [
            Bar(*key, tuple(a / (b or 1) for a, b in zip(_totals(alike), whole, strict=True)))
            for key, alike in _grouped(findings, lambda f: (f.kind, f.status)).items()
        ]
        found[str(phase)] = sorted(rows, key=lambda bar: -bar.shares[-1])
    return found


def _totals(findings: list[Finding]) -> list[float]:
    rows = [(f.flops, f.bytes, f.time.seconds if f.time else 0, f.count) for f in findings]
    return [sum(row[column] * row[-1] for row in rows) for column in range(3)]


def _work(report: Report) -> list[Finding]:
    return [finding for finding in report.operations if finding.status != "host"]


def _calls(findings: list[Finding]) -> int:
    by_phase = _grouped(findings, lambda finding: finding.phase).values()
    return max(sum(finding.count for finding in phase) for phase in by_phase)


def _stack_and_module(finding: Finding) -> tuple[str, str]:
    if repeated := re.fullmatch(r"(.*?\*)(?:\.([^.]*).*)?", finding.path):
        return repeated[1], repeated[2] or "the block itself"
    return "", finding.path or "top level"


def _grouped(
    findings: Iterable[Finding], key: Callable[[Finding], Key]
) -> dict[Key, list[Finding]]:
    groups: dict[Key, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(key(finding), []).append(finding)
    return groups
