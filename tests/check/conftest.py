import itertools
import json

import pytest

import iron_analyze


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("IRON_ANALYZE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path / "cache"


@pytest.fixture
def saved(tmp_path):
    """Saves a config, and any other files, in a new folder."""
    numbers = itertools.count()

    def save(config, **files):
        folder = tmp_path / f"model{next(numbers)}"
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        for name, code in files.items():
            (folder / f"{name}.py").write_text(code)
        return folder

    return save


@pytest.fixture
def check(saved):
    """Checks a config or a model type, against upstream's kernels unless others are named."""

    def run(model, **options):
        model = saved(model) if isinstance(model, dict) else model
        return iron_analyze.check(model, **{"registries": "iron", **options})

    return run
