"""Runs operators' tests, and leaves the record by which `check` counts them."""

from collections.abc import Sequence
from pathlib import Path

from iron_analyze.emulator.errors import EmulatorError
from iron_analyze.emulator.testing.command import run_operators
from iron_analyze.emulator.testing.results import OperatorResult
from iron_analyze.emulator.testing.runner import find_operators
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry.loading import needs_record
from iron_analyze.registry.records import digest_of, record_run


def run_and_record(
    paths: Sequence[Path],
    device: str | None,
    hardware: bool,
    keyword: str | None,
    timeout_s: float,
    as_json: bool,
) -> tuple[bool, list[str]]:
    """Whether all passed, and a note on each pass that `check` will not count."""
    try:
        before = {path: digest_of(path) for path in filter(needs_record, find_operators(paths))}
        results = run_operators(paths, device, hardware, keyword, timeout_s, as_json)
    except EmulatorError as error:
        raise IronAnalyzeError(error.message, error.hint) from None
    except PermissionError as error:
        raise IronAnalyzeError(f"{error.filename} cannot be read: {error.strerror}") from error
    notes = [
        f"`check` cannot count this run of {result.folder}, because {obstacle}"
        for result in results
        if (digest := before.get(Path(result.folder))) and (obstacle := _record(result, digest))
    ]
    return all(result.passed for result in results), notes


def _record(result: OperatorResult, digest: str) -> str | None:
    """Tells what keeps a pass from counting. A run under -k can only take a pass away."""
    if result.keyword and not result.count("failed"):
        return "-k leaves tests out" if result.passed else None
    in_full = result.passed_in_full and not result.count("skipped")
    try:
        record_run(Path(result.folder), digest, result.device, result.evidence, in_full)
    except OSError as error:
        return f"{error.filename} cannot be written: {error.strerror}"
    if in_full or not result.passed:
        return None
    return "a test was skipped" if result.count("skipped") else "no test launched its design"
