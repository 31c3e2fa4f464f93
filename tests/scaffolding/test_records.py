"""`check` counts an operator only where its tests last passed in full, on these very files."""

import json
import shutil
from pathlib import Path

import pytest

import iron_analyze
from iron_analyze.registry import loading
from iron_analyze.registry.loading import left_out
from iron_analyze.registry.records import RECORD_FILE, digest_of, record_run
from iron_analyze.scaffolding.proving import run_and_record

ENTRY = """format = 1
[[kernel]]
name = "Scale"
kind = "pointwise"
formula = "x * 3"
devices = ["npu1", "npu2"]
dtypes = ["bfloat16"]
evidence = "hardware"
source = "a test"
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my ops" / "scale"
    shutil.copytree(Path(__file__).parents[1] / "emulator" / "scale", folder)
    (folder / "operator.toml").write_text(ENTRY)
    return folder


def counted(folder):
    kernels = iron_analyze.kernels(operators=folder.parent)
    return {d: k.evidence for k in kernels if k.name == "Scale" for d in k.devices}


def record(folder, device="npu2", evidence="emulated", passed=True):
    record_run(folder, digest_of(folder), device, evidence, passed)


def run(folder, keyword=None):
    return run_and_record([folder.parent], None, False, keyword, 60, False)


def test_an_entry_cannot_vouch_for_itself(folder):
    assert counted(folder) == {}
    (note,) = left_out([folder.parent], "npu1")
    assert f"`iron-analyze test '{folder}' --device npu1`" in note


def test_only_a_full_run_counts_and_only_on_its_device(folder):
    passed, (note,) = run(folder, "8192")
    assert passed and "-k" in note and counted(folder) == {}
    assert run(folder) == (True, [])
    assert counted(folder) == {"npu2": "emulated"}
    assert left_out([folder], "npu2") == []


@pytest.mark.parametrize(
    ("addition", "keyword"),
    [("def test_more(): pytest.skip()", None), ("def test_more(): assert False", "more")],
)
def test_a_skip_or_a_failure_takes_a_pass_away(folder, addition, keyword):
    with (folder / "test.py").open("a") as file:
        print(addition, file=file)
    record(folder)
    run(folder, keyword)
    assert counted(folder) == {}
    assert "failed or was skipped" in left_out([folder], "npu2")[0]


@pytest.mark.parametrize("name", ["kernel.cc", "test.py", "operator.toml", "more/new.h"])
def test_an_edit_voids_every_earlier_run(folder, name):
    record(folder, "npu1")
    (folder / name).parent.mkdir(exist_ok=True)
    with (folder / name).open("a") as file:
        print(file=file)
    assert "have changed" in left_out([folder], "npu1")[0]
    record(folder, "npu2")
    assert counted(folder) == {"npu2": "emulated"}


def test_notes_line_endings_and_a_move_void_nothing(folder):
    record(folder)
    (folder / "NOTES.md").write_text("Mine.")
    kernel = folder / "kernel.cc"
    kernel.write_bytes(kernel.read_bytes().replace(b"\n", b"\r\n"))
    assert counted(folder.rename(folder.with_name("moved"))) == {"npu2": "emulated"}


def test_hardware_has_the_last_word(folder):
    record(folder, "npu1")
    record(folder, "npu2", "hardware")
    record(folder, "npu2")
    assert counted(folder) == {"npu1": "emulated", "npu2": "hardware"}
    record(folder, "npu2", "hardware", passed=False)
    record(folder, "npu2")
    assert counted(folder) == {"npu1": "emulated"}
    assert "--hardware" in left_out([folder], "npu2")[0]


@pytest.mark.parametrize(
    "change", [{"format": 2}, {"runs": []}, {"runs": {"npu2": 1}}, {"runs": {"npu2": {"x": True}}}]
)
def test_a_record_that_is_not_understood_proves_nothing(folder, change):
    record(folder)
    path = folder / RECORD_FILE
    for text in (json.dumps(json.loads(path.read_text()) | change), "{"):
        path.write_text(text)
        assert counted(folder) == {}


def test_bundled_operators_need_no_record(folder, monkeypatch):
    monkeypatch.setattr(loading, "_BUNDLED", folder.parent.resolve())
    assert counted(folder) == {"npu1": "hardware", "npu2": "hardware"}
    assert left_out([folder], "npu2") == []
