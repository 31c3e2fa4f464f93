import json

import pytest

from iron_analyze.scan import scanning
from tests.check.configs import TINY_LLAMA


@pytest.fixture
def scans(monkeypatch):
    """The options of each scan that was really made."""
    made, fresh = [], scanning._fresh
    monkeypatch.setattr(scanning, "_fresh", lambda *given: made.append(given[1]) or fresh(*given))
    return made


def test_a_repeat_is_read_from_the_cache_and_is_the_same(check, saved, scans):
    model = saved(TINY_LLAMA)
    assert check(model).to_dict() == check(model).to_dict()
    check(model, device="npu1", registries="iron-2026.03")
    assert len(scans) == 1


def test_whatever_changes_the_result_is_scanned_again(check, saved, scans):
    model = saved(TINY_LLAMA)
    first = check(model)
    assert check(model, seq_len=64).seq_len == 64
    assert check(model, batch=2).batch == 2
    (model / "config.json").write_text(json.dumps({**TINY_LLAMA, "num_hidden_layers": 3}))
    assert check(model).model.parameters > first.model.parameters
    assert len(scans) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"\xff\xfe" + data,
        lambda data: data.replace(b'"count": 2', b'"count": 7'),
    ],
)
def test_a_damaged_entry_is_rebuilt(check, saved, cache, scans, damage):
    model = saved(TINY_LLAMA)
    right = check(model).to_dict()
    (entry,) = (cache / "scans").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert check(model).to_dict() == check(model).to_dict() == right
    assert len(scans) == 2


def test_without_the_cache_nothing_is_kept(check, cache):
    check(TINY_LLAMA, cache=False)
    assert not list(cache.rglob("*.json"))


def test_a_cache_that_cannot_be_written_costs_only_time(check, cache):
    cache.write_text("a file where the folder should be")
    assert check(TINY_LLAMA).verdict == "supported"
