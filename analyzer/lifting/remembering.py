"""Keeps what was read from a trace, so that asking again imports no torch."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iron_analyze import store, templates
from iron_analyze.scan.cache_key import scan_key

if TYPE_CHECKING:
    from iron_analyze.specifying.target import Target


def remembered(question: Any, target: "Target", work: Callable[[], Any]) -> Any:
    """The result of `work`, which is anything that JSON can hold."""
    if not target.cache:
        return work()
    places = [
        (f.phase, f.kind, f.layer, f.path, f.attributes, f.inputs)
        for f in filter(None, (target.operation, target.prefill, target.decode))
    ]
    folder = target.source.folder if target.source.custom_code else None
    scanned = scan_key(target.source, target.options)
    entry = store.entry("layers", [question, scanned, folder, places, _code()])
    if (found := store.load(entry)) is None:
        store.save(entry, found := work())
    return found


@functools.cache
def _code() -> str:
    package = Path(store.__file__).parent
    files = [*(package / "lifting").rglob("*.py"), *(package / "specifying").rglob("*.py")]
    files += [
        package / "scaffolding" / name for name in ("rendering.py", "rowwise/torch_source.py")
    ]
    files += (Path(templates.__file__).parent / "reference").rglob("*.jinja")
    return store.digest("\n".join(path.read_text("utf-8") for path in sorted(files)))
