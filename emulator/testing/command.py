"""What `iron-analyze test` does."""

import json
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from iron_analyze.emulator.testing import report
from iron_analyze.emulator.testing.results import Evidence, OperatorResult
from iron_analyze.emulator.testing.runner import Settings, choose_device, find_operators, run_tests


def run_operators(
    paths: Iterable[Path],
    device: str | None,
    hardware: bool,
    keyword: str | None,
    timeout_s: float,
    as_json: bool,
) -> list[OperatorResult]:
    """Prints results as they come, and returns one for each operator folder."""

    def show(lines: Iterable[str]) -> None:
        if not as_json:
            print(*lines, sep="\n", flush=True)

    folders = find_operators(paths)
    settings = Settings(choose_device(device, hardware), hardware, keyword, timeout_s)
    operators = []
    for folder in folders:
        evidence: Evidence = "hardware" if hardware else "emulated"
        operator = OperatorResult(str(folder), settings.device, evidence, keyword or None, [])
        operators.append(operator)
        results = run_tests(folder, settings)
        # Only pytest can tell that -k is malformed, so nothing is printed until it has accepted it.
        first = list(islice(results, 1 if keyword else 0))
        show(report.heading(operator))
        for result in chain(first, results):
            operator.tests.append(result)
            show(report.describe_test(result))
        show([])
        if as_json:
            print(json.dumps(operator.to_dict(), allow_nan=False), flush=True)
    show(report.summary(operators))
    return operators
