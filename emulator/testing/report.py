"""Test results as plain text of 80 columns."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from iron_analyze.emulator.testing.results import OperatorResult, TestResult
from iron_analyze.emulator.timing import RATES

_WIDTH = 80
_INDENT = " " * 6
_LABELS = {"passed": "pass", "failed": "FAIL", "skipped": "skip"}
_COLUMNS = ("error", "time", "bound", "vector", "scalar", "channel", "DRAM", "L1")
_LEGEND = (
    "error: relative L2 against the reference. time, bound: modelled, not measured{caveat}. "
    "vector, scalar: operations of the busiest core. channel: bytes through the busiest one."
)


def _wrap(text: str, first: str = "", rest: str = "") -> list[str]:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return textwrap.wrap(
        printable, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _row(cells: Sequence[str]) -> str:
    return (_INDENT[2:] + "".join(cell.rjust(9) for cell in cells)).rstrip()


def _scaled(value: float, base: int, units: Sequence[str], digits: int = 3) -> str:
    value = float(f"{value:.{digits}g}") if base == 1000 else value
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g}{unit}"
        value /= base
    return f"{value:.3g}{units[-1]}"


def _cost_cells(launches: Sequence[dict[str, Any]]) -> list[str]:
    """Several launches run one after another, so their costs add up."""
    seconds: Counter[str] = Counter()
    vector = scalar = channel = dram = l1 = 0
    for launch in launches:
        seconds[launch["modelled"]["bottleneck"]] += launch["modelled"]["seconds"]
        if cores := launch["cores"]:
            busiest = max(cores, key=lambda core: core["cycles"])
            vector += busiest["vector_ops"]
            scalar += busiest["scalar_ops"]
            l1 = max(l1, *(core["l1_bytes"] for core in cores))
        channel += max(launch["channel_bytes"].values(), default=0)
        dram += launch["dram_read_bytes"] + launch["dram_written_bytes"]
    return [
        _scaled(seconds.total() * 1e6, 1000, (" us", " ms", " s"), digits=2),
        seconds.most_common(1)[0][0],
        *(_scaled(count, 1000, ("", "k", "M", "G")) for count in (vector, scalar)),
        *(_scaled(size, 1024, (" B", " KiB", " MiB", " GiB")) for size in (channel, dram, l1)),
    ]


def heading(operator: OperatorResult) -> Iterator[str]:
    where = "emulated" if operator.evidence == "emulated" else "the attached"
    yield from _wrap(f"{operator.folder}, on {where} {operator.device}")
    yield _row(_COLUMNS if operator.evidence == "emulated" else _COLUMNS[:1])


def describe_test(test: TestResult) -> Iterator[str]:
    yield from _wrap(test.name, _LABELS[test.outcome].ljust(len(_INDENT)), _INDENT)
    if test.launches or test.relative_l2_error is not None:
        error = "-" if test.relative_l2_error is None else f"{test.relative_l2_error:.1e}"
        yield _row([error, *(_cost_cells(test.launches) if test.launches else ())])
    for line in test.message.splitlines():
        yield from _wrap(line, _INDENT, _INDENT + "  ")


def summary(operators: Sequence[OperatorResult]) -> Iterator[str]:
    first = operators[0]
    if any(test.launches for operator in operators for test in operator.tests):
        caveat = "" if RATES[first.device].calibrated else f", and not calibrated on {first.device}"
        yield from _wrap(_LEGEND.format(caveat=caveat))
    for operator in operators:
        if not operator.passed and not operator.count("failed"):
            yield from _wrap(f"No test of {operator.folder} ran, so it has not passed.")
        elif operator.passed and operator.launched_nothing:
            yield from _wrap(f"No test of {operator.folder} launched a design.")
    outcomes = Counter(test.outcome for operator in operators for test in operator.tests)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    where = "emulated, not run on an NPU" if first.evidence == "emulated" else "on hardware"
    yield f"{counts or 'no tests'} ({where})"
