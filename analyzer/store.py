"""JSON entries under the user's cache folder: written atomically, and ignored when damaged."""

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import platformdirs


def cache_folder() -> Path:
    return Path(
        os.environ.get("IRON_ANALYZE_CACHE") or platformdirs.user_cache_path("iron-analyze")
    )


def entry(shelf: str, key: Any) -> Path:
    """Where the result for `key`, which is anything that JSON can hold, is kept."""
    return cache_folder() / shelf / f"{digest(json.dumps(key, default=repr))}.json"


def load(path: Path) -> Any:
    """None if the entry is absent or damaged."""
    try:
        checksum, _, text = path.read_text(encoding="ascii").partition("\n")
    except (OSError, ValueError):
        return None
    return json.loads(text) if checksum == digest(text) else None


def save(path: Path, data: Any) -> None:
    """A cache that cannot be written costs only time, so that is not an error."""
    text = json.dumps(data)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_text(f"{digest(text)}\n{text}", encoding="ascii")
            draft.replace(path)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
