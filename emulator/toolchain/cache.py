"""Keeps compiled libraries on disk, valid for as long as everything they were built from is."""

import functools
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import platformdirs

from iron_analyze.emulator.toolchain import clang
from iron_analyze.emulator.toolchain.errors import KernelCompileError

Builder = Callable[[Path], tuple[Any, Iterable[Path]]]
"""Writes a library to the path; returns its description, and the paths that it depends on."""


def cache_directory() -> Path:
    override = os.environ.get("IRON_ANALYZE_CACHE")
    return Path(override).absolute() if override else platformdirs.user_cache_path("iron-analyze")


def cached_library(key: object, build: Builder) -> tuple[Path, Any]:
    """Returns the library for a JSON-like key and its description, building it if need be."""
    directory = cache_directory() / "kernels"
    entry = directory / f"{_digest(json.dumps([_toolchain_digest(), key]).encode())}.json"
    record = _valid_record(entry)
    if record is None:
        try:
            record = _build_record(entry, build)
        except OSError as error:
            raise KernelCompileError(
                f"cannot build a kernel in {directory}: {error}",
                "set IRON_ANALYZE_CACHE to a folder that you can write to",
            ) from error
    return _library_path(entry, record), record["description"]


def _valid_record(entry: Path) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads(entry.read_bytes())
    except (OSError, ValueError):
        return None
    files = {**record["inputs"], str(_library_path(entry, record)): record["library"]}
    return record if all(_file_digest(Path(name)) == files[name] for name in files) else None


def _build_record(entry: Path, build: Builder) -> dict[str, Any]:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        library = Path(scratch) / f"kernel{clang.LIBRARY_SUFFIX}"
        started = Path(scratch).stat().st_mtime_ns
        description, inputs = build(library)
        record = {
            "description": description,
            "library": _file_digest(library),
            "inputs": {str(path): _digest_unless_newer(path, started) for path in inputs},
        }
        written = Path(scratch) / entry.name
        written.write_text(json.dumps(record), encoding="utf-8")
        # Libraries are named by content, so one that is loaded never needs replacing.
        if _file_digest(_library_path(entry, record)) != record["library"]:
            library.replace(_library_path(entry, record))
        written.replace(entry)
    return record


def _digest_unless_newer(path: Path, started: int) -> str | None:
    """A file saved during the build may not be the one that was compiled."""
    edited = path.is_file() and path.stat().st_mtime_ns > started
    return "edited" if edited else _file_digest(path)


def _library_path(entry: Path, record: dict[str, Any]) -> Path:
    return entry.with_name(f"{record['library']}{clang.LIBRARY_SUFFIX}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _file_digest(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


@functools.cache
def _toolchain_digest() -> str:
    here = Path(__file__).parent
    files = [*clang.INCLUDE_DIRECTORY.rglob("*.hpp"), *here.glob("*.py"), *here.glob("*.cc")]
    zig_version = sorted(path.name for path in clang.zig_directory().parent.glob("ziglang-*"))
    host = repr((sys.platform, clang.language_flags("aie2"), clang.host_cpu_flags(), zig_version))
    return _digest(b"".join([host.encode(), *(path.read_bytes() for path in sorted(files))]))
