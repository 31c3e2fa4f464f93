"""Custom models: run only when trusted, and then judged by what they compute."""

import textwrap

import pytest

from tests.check.reports import kernels, missing, of_kind, only

CODE = """
import pathlib

import torch
import torch.nn.functional as F
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

pathlib.Path({marker!r}).touch()


class ToyConfig(PreTrainedConfig):
    model_type = "toy"


class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(64))

    def forward(self, x):
{body}


class ToyModel(PreTrainedModel):
    config_class = ToyConfig

    def __init__(self, config):
        super().__init__(config)
        self.embed = nn.Embedding(100, 64)
        self.layer = {name}()
        self.post_init()

    def forward(self, input_ids):
        return self.layer(self.embed(input_ids))
"""
CONFIG = {
    "model_type": "toy",
    "vocab_size": 100,
    "architectures": ["ToyModel"],
    "auto_map": {"AutoConfig": "toy.ToyConfig", "AutoModel": "toy.ToyModel"},
}


@pytest.fixture
def toy(saved, tmp_path):
    def make(body, name="Layer", prefix=""):
        body = textwrap.indent(body, " " * 8)
        code = CODE.format(name=name, body=body, marker=str(tmp_path / "ran"))
        return saved(CONFIG, toy=prefix + code)

    return make


@pytest.fixture
def traced(check, toy):
    return lambda *layer: check(toy(*layer), trust_remote_code=True, seq_len=32)


def test_custom_code_runs_only_when_trusted(check, toy, tmp_path):
    model = toy("return F.silu(x) * self.weight")
    report = check(model)
    assert (report.scan, report.verdict) == ("source", "unknown")
    assert any("--trust-remote-code" in note for note in report.notes)
    assert not (tmp_path / "ran").exists()
    trusted = check(model, trust_remote_code=True)
    assert (trusted.scan, trusted.verdict) == ("trace", "supported")
    assert (tmp_path / "ran").exists()
    assert check(model).scan == "source"


def test_code_that_no_longer_imports_gets_the_source_scan(check, toy):
    model = toy("return x", prefix="from transformers import NameThatWasRemoved\n")
    report = check(model, trust_remote_code=True)
    assert (report.scan, report.verdict) == ("source", "unknown")
    assert "does not import" in report.failure


def test_a_class_name_decides_nothing(traced):
    norm = "return self.weight * x / torch.sqrt((x**2).sum(-1, keepdim=True) / 64 + 1e-5)"
    assert kernels(only(traced(norm, "FlashAttention"), "rms_norm")) == ["iron.RMSNorm"]
    impostor = traced(norm.replace("x**2", "x**4"), "RMSNorm")
    assert not of_kind(impostor, "rms_norm")
    assert impostor.verdict == "gaps"


@pytest.mark.parametrize(
    "body",
    [
        "return x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-2) * self.weight",
        "return torch.where(x > 30, x * 0, F.silu(x))",
        "return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + x.abs())",
        "return torch.cumsum(x, 1) * self.weight",
    ],
)
def test_a_function_that_is_nearly_a_kernels_is_missing(traced, body):
    assert missing(traced(body))


def test_an_unrecognised_call_is_unknown(traced):
    report = traced("return torch.digamma(x * self.weight)")
    assert report.verdict == "unknown"
    assert "digamma" in report.gaps[0].reason


def test_a_branch_on_a_computed_value_is_reported(traced):
    report = traced("return x.cumsum(1) if x.sum() > 1 else x * self.weight")
    (branch,) = of_kind(report, "branch")
    assert branch.status == "unknown"
    assert "toy.py" in branch.reason


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("q >= k", {"causal": True, "window": None, "custom_mask": False}),
        ("(q >= k) & (q - k < 5)", {"causal": True, "window": 5, "custom_mask": False}),
        ("(q >= k) & ((q - k) % 3 == 0)", {"causal": True, "window": None, "custom_mask": True}),
        ("q <= k", {"causal": False, "window": None, "custom_mask": True}),
    ],
)
def test_a_mask_is_read_from_its_values(traced, mask, expected):
    body = f"""
q, k = torch.arange(32)[:, None], torch.arange(32)
x = (x * self.weight)[:, None]
scores = (x @ x.transpose(-1, -2) / 8).masked_fill(~({mask}), -torch.inf)
return scores.softmax(-1) @ x"""
    attention = only(traced(body), "attention")
    assert {name: attention.attributes[name] for name in expected} == expected
    assert (attention.status == "native") != expected["custom_mask"]
