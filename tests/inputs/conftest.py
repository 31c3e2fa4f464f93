import json

import pytest

from tests.inputs.mock_hub import MockHub


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Every test here sees an empty mock in place of the Hub, and empty caches."""
    from huggingface_hub import constants

    server = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 10,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("IRON_ANALYZE_CACHE", str(tmp_path / "cache" / "iron-analyze"))
    yield server
    server.stop()


@pytest.fixture
def folder(tmp_path):
    """Writes a model's files, given as bytes, text or JSON values, and returns their folder."""

    def write(files, name="model"):
        for file, content in files.items():
            path = tmp_path / name / file
            path.parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write
