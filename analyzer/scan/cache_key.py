"""Everything that can change the scan of a model, found without importing torch."""

import functools
import importlib.util
import sys
from dataclasses import asdict
from pathlib import Path

from iron_analyze import registry, store
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.inputs.shipped import model_folder, model_types
from iron_analyze.scan.result import ScanOptions


def scan_key(source: ModelSource, options: ScanOptions) -> list[object]:
    model_type = source.config.get("model_type")
    shipped_code = _stamps(model_folder(model_type)) if model_type in model_types() else []
    runs_custom_code = options.trust_remote_code and bool(source.custom_code)
    settings = asdict(options) | {"trust_remote_code": runs_custom_code}
    files = [source.config, source.preprocessor, source.custom_code]
    return [*files, settings, shipped_code, _environment()]


@functools.cache
def _environment() -> str:
    """This package's code, and every distribution installed beside torch and transformers."""
    site_folders = {
        Path(spec.origin).parents[1]
        for name in ("torch", "transformers")
        if (spec := importlib.util.find_spec(name)) is not None and spec.origin is not None
    }
    installed = sorted(path.name for folder in site_folders for path in folder.glob("*.dist-info"))
    package = Path(store.__file__).parent
    stages = [package / name for name in ("inputs", "scan", "source", "report", "surveying")]
    stages.append(Path(registry.__file__).parent)
    code = [path.read_text("utf-8") for stage in stages for path in sorted(stage.rglob("*.py"))]
    return store.digest("\n".join([sys.version, *installed, *code]))


def _stamps(folder: Path) -> list[tuple[str, int]]:
    """Notices edits in a source checkout, whose version number does not change."""
    return sorted((path.name, path.stat().st_mtime_ns) for path in folder.glob("*.py"))
