"""Scaffolds every gap of every config in a folder, and checks each skeleton on both devices.

    python benchmarks/scaffold_configs.py CONFIGS [--registry R] [--launch]

CONFIGS holds a folder for each model. A skeleton counts if its files import and lint, if its
entries match the gap's operations, and if its design passes the device's rules and compiles at
each of the model's sizes. With --launch its cases also run, and must fail for the missing body.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from ruff import find_ruff_bin

import iron_analyze
from iron_analyze.registry import load_kernels, match
from iron_analyze.registry.kinds import DEVICES
from iron_analyze.scaffolding.scaffold import Operator

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.scaffolding.folders import imported


def cpu_seconds() -> float:
    """With those of the formatter, which is a child process."""
    return sum(os.times()[:4])


def check_design(folder: Path, device: str, launch: bool) -> None:
    test: Any
    with imported(folder, device=device) as test:
        for case in test.MODEL:
            test.test_design_builds_at_the_models_sizes(case)
        for case in test.CASES if launch and device == DEVICES[-1] else ():
            try:
                test.test_operator_matches_reference(case)
            except AssertionError as failure:
                if "write the body" not in str(failure):
                    raise
            else:
                raise AssertionError(f"{case} passes with no body")


def check_lint(folder: Path) -> None:
    for command in (["check"], ["format", "--check"]):
        subprocess.run([find_ruff_bin(), *command, "--isolated", "-qn", folder], check=True)


def check_entries(gap: iron_analyze.Gap, operators: list[Operator]) -> None:
    texts = [(each.folder / "operator.toml").read_text() for each in operators]
    kernels = [k for k in load_kernels(map(tomllib.loads, texts)) if k.registry == "user"]
    for operation in gap.operations:
        if (found := match(operation, kernels, "npu2")).status != "native":
            raise AssertionError(f"its entries leave the gap {found.status}: {found.reason}")


def outcome_of(gap: iron_analyze.Gap, operators: list[Operator], launch: bool) -> str:
    try:
        for operator in operators:
            check_lint(operator.folder)
            for device in () if operator.complete else DEVICES:
                check_design(operator.folder, device, launch)
        check_entries(gap, operators)
    except Exception as error:
        return f"FAILED: {type(error).__name__}: {str(error)[:300]}"
    return "complete" if all(operator.complete for operator in operators) else "skeleton"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("configs", type=Path)
    parser.add_argument("--registry", action="append")
    parser.add_argument("--launch", action="store_true")
    arguments = parser.parse_args()
    totals: Counter[str] = Counter()
    seconds = []
    for config in sorted(path.parent for path in arguments.configs.glob("*/config.json")):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                gaps = iron_analyze.check(config, registries=arguments.registry).gaps
            except iron_analyze.IronAnalyzeError:
                totals["models that check refuses"] += 1
                continue
            for number, gap in enumerate(gaps):
                start = cpu_seconds()
                try:
                    result = iron_analyze.scaffold(
                        config, f"{scratch}/{number}", layer=gap.id, registries=arguments.registry
                    )
                except iron_analyze.IronAnalyzeError as error:
                    outcome = (
                        f"{'unknown' if gap.status == 'unknown' else 'REFUSED'}: {error.message}"
                    )
                else:
                    seconds.append(cpu_seconds() - start)
                    outcome = outcome_of(gap, list(result.operators), arguments.launch)
                totals[outcome.partition(":")[0]] += 1
                print(config.name, gap.id, outcome, flush=True)
    seconds.sort()
    print(dict(totals))
    print(f"CPU seconds a gap: median {seconds[len(seconds) // 2]:.2f}, most {seconds[-1]:.2f}")


if __name__ == "__main__":
    main()
