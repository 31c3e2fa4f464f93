"""Keeps scans on disk, so that a repeated check imports neither torch nor transformers."""

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import platformdirs

from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.inputs.shipped import model_folder, model_types
from iron_analyze.scan.result import Scan, ScanOptions


def cache_folder() -> Path:
    return Path(
        os.environ.get("IRON_ANALYZE_CACHE") or platformdirs.user_cache_path("iron-analyze")
    )


def entry_for(source: ModelSource, options: ScanOptions) -> Path:
    """Where the scan of this model at these sizes is kept."""
    model_type = source.config.get("model_type")
    shipped_code = _stamps(model_folder(model_type), "*.py") if model_type in model_types() else []
    settings = asdict(options) | {
        "trust_remote_code": options.trust_remote_code and bool(source.custom_code)
    }
    inputs = [source.config, source.preprocessor, source.custom_code, settings]
    key = json.dumps([*inputs, shipped_code, _environment()], default=repr)
    return cache_folder() / "scans" / f"{_digest(key)}.json"


def load(entry: Path) -> Scan | None:
    """None if the entry is absent or damaged."""
    try:
        checksum, _, text = entry.read_text(encoding="ascii").partition("\n")
    except (OSError, ValueError):
        return None
    return Scan.from_dict(json.loads(text)) if checksum == _digest(text) else None


def store(entry: Path, scan: Scan) -> None:
    """A cache that cannot be written costs only time, so that is not an error."""
    text = json.dumps(scan.to_dict())
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            draft = Path(scratch, entry.name)
            draft.write_text(f"{_digest(text)}\n{text}", encoding="ascii")
            draft.replace(entry)


@functools.cache
def _environment() -> list[object]:
    """This package's code, and every distribution installed beside torch and transformers."""
    folders = {
        Path(spec.origin).parents[1]
        for name in ("torch", "transformers")
        if (spec := importlib.util.find_spec(name)) is not None and spec.origin is not None
    }
    installed = sorted(path.name for folder in folders for path in folder.glob("*.dist-info"))
    own = [sys.modules[f"iron_analyze{name}"].__path__[0] for name in ("", ".registry")]
    stages = [Path(own[0], stage) for stage in ("scan", "source", "inputs")] + [Path(own[1])]
    code = _digest(
        "".join(f.read_text("utf-8") for stage in stages for f in sorted(stage.rglob("*.py")))
    )
    return [sys.version, installed, code]


def _stamps(folder: Path, pattern: str) -> list[tuple[str, int]]:
    """Notices edits in a source checkout, whose version number does not change."""
    return sorted((path.name, path.stat().st_mtime_ns) for path in folder.glob(pattern))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
