"""Users' registry files."""

import re

import pytest

import iron_analyze
from tests.registry.entries import document

FORMAT_1 = """format = 1
name = "lab"

# A comment with an accent: é
[[kernel]]
name = "Experts"
kind = "moe_experts"
formula = "sum of weight * expert(x)"
devices = ["npu2"]
dtypes = ["bfloat16"]
evidence = "emulated"
source = "our lab"
limits.top_k = { max = 2 }

[[kernel]]
name = "Router"
kind = "moe_router"
formula = "top_k(softmax(x @ w))"
features = ["renormalize"]
devices = ["npu2"]
dtypes = ["bfloat16"]
evidence = "hardware"
source = "our lab"
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("IRON_ANALYZE_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "my kernels.toml"
    path.write_text(FORMAT_1, encoding="utf-8")
    return path


def test_a_users_kernels_change_the_verdict(file):
    report = iron_analyze.check("mixtral", registries=["iron", file])
    assert (report.verdict, report.upstream_verdict) == ("supported", "gaps")
    assert report.unproven_kernels == {"lab.Experts": "emulated"}
    other_device = iron_analyze.check("mixtral", registries=["iron", file], device="npu1")
    assert other_device.verdict == "gaps"
    assert "runs only on npu2" in other_device.gaps[0].reason


def test_a_file_alone_adds_to_the_default_registries(file):
    names = {kernel.id for kernel in iron_analyze.kernels(registries=file)}
    assert {"lab.Router", "iron.GEMM"} <= names


def test_a_file_saved_on_windows_is_the_same(file):
    clean = iron_analyze.kernels(registries=file)
    file.write_bytes(FORMAT_1.replace("\n", "\r\n").encode("utf-8-sig"))
    assert iron_analyze.kernels(registries=file) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMAT_1.encode("utf-16"), "not UTF-8"),
        (b"format = 1\n[[kernel]\n", "line 2"),
        (b"", "format must be given"),
        (b"format = 2", "needs a newer iron-analyze"),
        (b"#" * (2 << 20), "limit of 1 MiB"),
        (FORMAT_1.replace("max = 2", "max = 'two'").encode(), "kernel[Experts].limits.top_k.max"),
    ],
    ids=range(6),
)
def test_a_faulty_file_is_named_with_its_fault(file, content, message):
    file.write_bytes(content)
    with pytest.raises(iron_analyze.IronAnalyzeError, match=re.escape(message)) as caught:
        iron_analyze.kernels(registries=file)
    assert caught.value.message.startswith(str(file))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "pointwize"}, "did you mean 'pointwise'"),
        ({"source": None}, "kernel[Mine].source is missing"),
        ({"device": ["npu2"]}, "did you mean 'devices'"),
        ({"devices": "npu2"}, "devices must be a list"),
        ({"evidence": "trust me"}, "evidence cannot be"),
        ({"formula": "__import__('os').getcwd()"}, "is not arithmetic"),
        ({"formula": "swish(x)"}, "`swish` is not one of the functions"),
        ({"limits": {"width": "width % 32 == 0"}}, "limits.width must be a table"),
        ({"limits": {"widht": {"max": 1}}}, "did you mean 'width'"),
        ({"limits": {"width": {"multiple_of": 0}}}, "multiple_of must be at least 1"),
        ({"limits": {"width": {"min": 9, "max": 1}}}, "min is above max"),
    ],
)
def test_a_faulty_entry_is_refused_by_its_key(change, message):
    with pytest.raises(iron_analyze.IronAnalyzeError, match=re.escape(message)):
        iron_analyze.kernels(registries=document(**change))
