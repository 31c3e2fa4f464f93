"""Questions that tests ask of a report."""


def of_kind(report, kind, phase="prefill"):
    return [found for found in report.operations if (found.kind, found.phase) == (kind, phase)]


def only(report, kind, phase="prefill"):
    (found,) = of_kind(report, kind, phase)
    return found


def calls(report, kind, phase="prefill"):
    return sum(found.count for found in of_kind(report, kind, phase))


def missing(report):
    return {gap.kind for gap in report.gaps if gap.status == "missing"}


def kernels(finding):
    return finding.to_dict()["kernels"]
