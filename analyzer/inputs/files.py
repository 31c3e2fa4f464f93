"""Reading a model's small files, wherever they are kept."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.limits import MAX_CONFIG_BYTES, refuse_oversized


class ModelFiles(Protocol):
    """A folder on disk or on the Hub. Names are relative to it and use forward slashes."""

    def find(self, name: str) -> Path | None:
        """The file on this machine, or None if the model has no such file."""

    def names(self) -> Sequence[str]:
        """The files in the folder and one level below it, as far as they are known."""


@dataclass(frozen=True)
class FolderFiles:
    """A folder on disk."""

    folder: Path

    def find(self, name: str) -> Path | None:
        path = self.folder / name
        return path if path.is_file() else None

    def names(self) -> Sequence[str]:
        paths = [*self.folder.glob("*"), *self.folder.glob("*/*")]
        return sorted(path.relative_to(self.folder).as_posix() for path in paths)


def read_bytes(path: Path, label: str, limit: int) -> bytes:
    """The content of a file of at most `limit` bytes."""
    refuse_oversized(label, path.stat().st_size, limit)
    with path.open("rb") as file:
        # A pipe states no size.
        content = file.read(limit + 1)
    refuse_oversized(label, len(content), limit)
    return content


def read_json(path: Path, label: str) -> dict[str, Any]:
    """The JSON object in a file. `Infinity`, `NaN` and byte order marks are accepted."""
    content = read_bytes(path, label, MAX_CONFIG_BYTES)
    if content.startswith(b"version https://git-lfs"):
        raise IronAnalyzeError(f"{label} is a Git LFS pointer", "run `git lfs pull` in its folder")
    try:
        parsed = json.loads(content)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}"
        raise IronAnalyzeError(
            f"{label} is not valid JSON: {cause if content.strip() else 'it is empty'}",
            "correct the file, or download it again as a raw file",
        ) from error
    except UnicodeDecodeError as error:
        raise IronAnalyzeError(
            f"{label} is not UTF-8 text (byte {error.start})",
            "pass the model's config.json, saved as UTF-8",
        ) from error
    except (RecursionError, ValueError) as error:
        raise IronAnalyzeError(
            f"{label} is nested too deeply or holds too long a number",
            "check that this is the model's config.json",
        ) from error
    if not isinstance(parsed, dict):
        raise IronAnalyzeError(f"{label} holds no JSON object", "pass the model's config.json")
    return parsed
