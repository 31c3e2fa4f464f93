"""A report as the terminal shows it: the verdict, the operations, then the gaps."""

from collections.abc import Sequence

from iron_analyze.report import wording
from iron_analyze.report.console import STYLES, Page
from iron_analyze.report.findings import Finding
from iron_analyze.report.gaps import TOKENS_PER_REQUEST, Gap
from iron_analyze.report.report import Report

#: Beyond these, the short form sums rows and gaps up.
_SHAPES_LISTED = 6
_ROWS_PER_TOWER = 16
_GAPS_LISTED = 5
_WHERE_WIDTH = 14


def print_report(page: Page, report: Report, everything: bool = False) -> None:
    _print_verdict(page, report)
    page.line()
    _print_operations(page, report, everything)
    _print_gaps(page, report, everything)
    if notes := [*report.notes, *(report.estimate.assumptions if report.estimate else ())]:
        page.heading("Notes")
        for note in notes:
            page.paragraph(note, "- ")


def print_comparison(page: Page, reports: Sequence[Report]) -> None:
    """The gaps that several models share, and those that each has alone."""
    page.heading(f"Comparison of {len(reports)} models")
    holders: dict[str, dict[int, Gap]] = {}
    for number, report in enumerate(reports, 1):
        page.line(f"[{number}] {report.model.name}: ", (report.verdict, STYLES[report.verdict]))
        for gap in report.gaps:
            holders.setdefault(gap.signature, {}).setdefault(number, gap)
    for title, is_shared in (("Shared gaps", True), ("Gaps of one model", False)):
        rows = [
            [
                _gap_label(next(iter(gaps.values()))),
                wording.worst(gap.status for gap in gaps.values()),
                " ".join(f"[{number}]" for number in gaps),
            ]
            for gaps in holders.values()
            if (len(gaps) > 1) == is_shared
        ]
        page.line()
        if rows:
            rows.sort(key=lambda row: (wording.WORST_FIRST.index(row[1]), -len(row[2]), row[2]))
            page.table([title, "Status", "Models"], rows, flexible=[0, 2])
        else:
            page.line(f"{title}: none")


def _gap_label(gap: Gap) -> str:
    """Ids are unique only within a model, so a formula is given too."""
    by_formula = gap.status != "padded" and "formula" in gap.operations[0].attributes
    return f"{gap.id}: {gap.signature}" if by_formula else gap.id


def _print_verdict(page: Page, report: Report) -> None:
    model = report.model
    verdict = (report.verdict, f"bold {STYLES[report.verdict]}")
    page.line((model.name, "bold"))
    page.line("Verdict: ", verdict, f" on {report.device}{wording.gap_counts(report)}")
    for phase, share in report.npu_share.items():
        flops, moved = wording.percent(share.flops), wording.percent(share.bytes)
        line = f"the NPU can take {flops} of FLOPs and {moved} of bytes"
        partial = any(finding.kind == "untraced" for finding in report.operations)
        page.line(f"{phase.capitalize() + ':':9}{line}{' that were traced' * partial}")
    if report.unproven_kernels:
        page.paragraph(wording.caution(report), "Caution: ")
    if report.upstream_verdict:
        page.line(f"With upstream's kernels alone: {report.upstream_verdict}")
    page.paragraph(wording.facts(model), "Model:   ")
    if report.scan == "source":
        page.paragraph(f"read from source only, because {report.failure}", "Scan:    ")
    elif len(report.towers) == 1:
        page.paragraph(f"{report.towers[0].inputs}, batch {report.batch}", "Input:   ")
    else:
        page.line(f"Input:   batch {report.batch}; sizes are given with each tower")
    if (estimate := report.estimate) is not None:
        label = "modelled" if estimate.calibrated else "modelled, not calibrated"
        page.paragraph(f"{label}: {', '.join(wording.speeds(estimate))}", "Speed:   ")
        page.paragraph(f"modelled, {wording.memory(estimate)}", "Memory:  ")


def _print_operations(page: Page, report: Report, everything: bool) -> None:
    listed = [finding for finding in report.operations if everything or finding.status != "host"]
    phases = list(dict.fromkeys(finding.phase for finding in listed))
    inputs = {tower.name: tower.inputs for tower in report.towers}
    rows: list[list[str]] = []
    for tower in dict.fromkeys(finding.tower for finding in listed):
        if len(report.towers) > 1:
            rows.append([f"[{tower}: {inputs[tower]}]"])
        members = [finding for finding in listed if finding.tower == tower]
        rows += _rows(members, phases, everything or report.scan == "source")
    header = ["Operation", "Where", "Details", "Calls", *(phase.capitalize() for phase in phases)]
    page.table(header, rows, flexible=[1, 2])


def _rows(findings: list[Finding], phases: Sequence[str], everything: bool) -> list[list[str]]:
    places: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        places.setdefault((finding.kind, wording.detail(finding), finding.path), []).append(finding)
    families: dict[tuple[str, ...], dict[tuple[str, str], list[Finding]]] = {}
    for (kind, detail, path), members in places.items():
        family = families.setdefault((kind, *_statuses(members, phases)), {})
        family.setdefault((detail, path if everything else ""), []).extend(members)
    kinds = list(dict.fromkeys(finding.kind for finding in findings))
    crowded = sum(map(len, families.values())) > _ROWS_PER_TOWER
    rows = []
    for (kind, *statuses), family in sorted(families.items(), key=lambda f: kinds.index(f[0][0])):
        needs_no_work = set(statuses) <= {"native", "-"}
        if len(family) > (2 if crowded and needs_no_work else _SHAPES_LISTED) and not everything:
            family = {(f"{len(family)} variants", ""): [f for row in family.values() for f in row]}
        for (detail, _), members in family.items():
            calls = max(sum(f.count for f in members if f.phase == phase) for phase in phases)
            rows.append([kind, _where(members, everything), detail, f"{calls:,}", *statuses])
    return rows


def _statuses(findings: list[Finding], phases: Sequence[str]) -> list[str]:
    return [wording.worst(f.status for f in findings if f.phase == phase) for phase in phases]


def _where(findings: list[Finding], whole: bool) -> str:
    """The last name in the first path, and how many other places there are."""
    paths = dict.fromkeys(finding.path for finding in findings)
    names = [name for name in next(iter(paths)).split(".") if name not in ("", "*")]
    name = names[-1] if names else "(top)"
    others = f" +{len(paths) - 1}" if len(paths) > 1 else ""
    room = _WHERE_WIDTH - len(others)
    return (name if len(name) <= room or whole else f"{name[: room - 2]}..") + others


def _print_gaps(page: Page, report: Report, everything: bool) -> None:
    gaps, timed = report.gaps, report.estimate is not None
    if not gaps:
        return
    page.heading(
        "Gaps, by status and then by the modelled time that each costs" if timed else "Gaps"
    )
    if timed and any(finding.phase == "decode" for finding in report.operations):
        page.line(f"A saving is for one prefill and {TOKENS_PER_REQUEST} new tokens.")
    serious = sum(gap.status in ("missing", "unknown") for gap in gaps)
    shown = len(gaps) if everything else max(serious + 1, _GAPS_LISTED)
    for number, gap in enumerate(gaps[:shown], 1):
        status = (gap.status, STYLES[gap.status])
        page.line(f"{number}. ", (gap.id, "bold"), ": ", status, wording.weight(gap))
        page.paragraph(wording.place(gap), "   where: ")
        page.paragraph(gap.reason, "   why:   ")
        page.paragraph(gap.workaround, "   way:   ")
        page.line(f"   next:  {gap.command}")
    if rest := gaps[shown:]:
        names = ", ".join(gap.id for gap in rest)
        page.paragraph(f"Also composed or padded: {names}. Pass --all to see them.")
