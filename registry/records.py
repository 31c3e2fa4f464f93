"""The record that `test` leaves in an operator's folder, and what it lets `check` rely on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from iron_analyze.registry.kernel import Evidence

RECORD_FILE = "tested.json"
FORMAT = 1

_SOURCES = frozenset({".py", ".toml", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc"})
#: The NPU has the last word: the emulator can neither excuse a failure there nor undo a pass.
_AUTHORITIES: tuple[Evidence, ...] = ("hardware", "emulated")


@dataclass(frozen=True)
class Record:
    """`runs` tells, by device and then by evidence, whether the last run passed in full."""

    digest: str = ""
    runs: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)

    def deciding_run(self, device: str) -> tuple[Evidence, bool] | None:
        runs = self.runs.get(device, {})
        return next(((kind, runs[kind] is True) for kind in _AUTHORITIES if kind in runs), None)


def digest_of(folder: Path) -> str:
    """Of the source files, with either kind of line ending. Notes and logs may change freely."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*")):
        path = folder / name
        if path.suffix in _SOURCES and "/." not in f"/{name}" and path.is_file():
            content = path.read_bytes().replace(b"\r\n", b"\n")
            digest.update(f"{name!a} {len(content)}\n".encode() + content)
    return digest.hexdigest()


def read_record(folder: Path) -> Record:
    """A record that is missing, damaged or of another format proves nothing."""
    try:
        document = json.loads((folder / RECORD_FILE).read_bytes())
    except (OSError, ValueError, RecursionError):
        return Record()
    match document:
        case {"format": version, "digest": str(digest), "runs": dict(runs)} if version == FORMAT:
            return Record(digest, {key: run for key, run in runs.items() if isinstance(run, dict)})
    return Record()


def record_run(folder: Path, digest: str, device: str, evidence: Evidence, passed: bool) -> None:
    """`digest` is from before the run, so that an edit made during it counts as untested."""
    earlier = read_record(folder)
    runs = dict(earlier.runs) if earlier.digest == digest else {}
    runs[device] = {**runs.get(device, {}), evidence: passed}
    text = json.dumps({"format": FORMAT, "digest": digest, "runs": runs}, indent=2, sort_keys=True)
    (folder / RECORD_FILE).write_text(f"{text}\n", encoding="utf-8")


@dataclass(frozen=True)
class Standing:
    """The `evidence` that an operator has on one device, or else the `obstacle` to having any."""

    evidence: Evidence | None = None
    obstacle: str = ""
    needs_hardware: bool = False


def standing(folder: Path, device: str) -> Standing:
    record = read_record(folder)
    if (run := record.deciding_run(device)) is None:
        return Standing(obstacle=f"its tests have not been run in full on {device}")
    if record.digest != digest_of(folder):
        return Standing(obstacle="its files have changed since its tests were run")
    evidence, passed = run
    if passed:
        return Standing(evidence)
    where = "the attached" if evidence == "hardware" else "emulated"
    obstacle = f"a test failed or was skipped on {where} {device}"
    return Standing(obstacle=obstacle, needs_hardware=evidence == "hardware")
