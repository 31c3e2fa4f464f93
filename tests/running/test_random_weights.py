"""Whole architectures on the emulator, and that the comparison notices a wrong operator."""

import pytest
import torch

import iron_analyze
from iron_analyze.running import running
from iron_analyze.running.launcher import Launcher

ARCHITECTURES = [
    *("llama", "mistral", "gemma2", "gemma3_text", "phi3", "mixtral", "gpt_oss", "deepseek_v3"),
    *(
        "qwen3_5_text",
        "mamba",
        "lfm2",
        "t5",
        "bert",
        "vit",
        "resnet",
        "longformer",
        "big_bird",
        "whisper",
        "clip",
    ),
]


def run(model_type, **options):
    return iron_analyze.run(model_type, random_weights=True, max_tokens=3, **options)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_it_agrees_with_transformers_on_operators(model_type):
    found = run(model_type)
    assert found.divergence is None
    assert found.cosine >= 0.999
    assert found.npu_flops_share >= 0.99


def test_npu1_runs_it_too():
    found = run("llama", device="npu1")
    assert (found.device, found.evidence, found.agrees) == ("npu1", "emulated", True)


def with_settings(**settings):
    return lambda call, launcher, *given, **named: call(launcher.but(**settings), *given, **named)


def turned_backwards(call, launcher, x, cos, sin):
    return call(launcher, x, cos, -sin)


def too_large(call, launcher, *given, **named):
    return call(launcher, *given, **named) * 1.1


def next_experts(call, launcher, *given, **named):
    weights, indices = call(launcher, *given, **named)
    return weights, (indices + 1) % launcher.settings["experts"]


def forgetting_the_state(call, launcher, *given, **named):
    result, state = call(launcher, *given, **named)
    return result, torch.zeros_like(state)


@pytest.mark.parametrize(
    ("model_type", "kind", "fault"),
    [
        ("mistral", "attention", with_settings(window=None)),
        ("gemma2", "attention", with_settings(soft_cap=None)),
        ("llama", "rope", turned_backwards),
        ("llama", "linear", too_large),
        ("mixtral", "moe_router", next_experts),
        ("mixtral", "moe_experts", too_large),
        ("mamba", "selective_scan", forgetting_the_state),
    ],
)
def test_a_wrong_operator_is_named(monkeypatch, model_type, kind, fault):
    call = Launcher.__call__

    def faulty(launcher, *given, **named):
        if launcher.kernel.kind == kind:
            return fault(call, launcher, *given, **named)
        return call(launcher, *given, **named)

    monkeypatch.setattr(Launcher, "__call__", faulty)
    found = run(model_type)
    assert not found.agrees
    assert (found.divergence.kind, found.divergence.is_fault) == (kind, True)
    assert ".0." in found.divergence.path


def test_work_with_no_operator_is_listed_and_not_counted():
    found = run("fnet")
    (transform,) = [each for each in found.operations if each.kind == "fft"]
    assert transform.kernel is None
    on_cpu = sum(each.flops for each in found.operations if each.kernel is None)
    total = sum(each.flops for each in found.operations)
    assert 0 < on_cpu < total
    assert found.npu_flops_share == pytest.approx(1 - on_cpu / total)


def test_experts_take_the_choices_of_a_router_that_gives_a_table_of_weights():
    found = run("llama4_text")
    assert (found.agrees, found.npu_flops_share) == (True, 1)


@pytest.mark.parametrize("random_weights", [True, False])
def test_a_recurrent_model_is_refused_before_it_has_weights(monkeypatch, random_weights):
    monkeypatch.setattr(running, "with_random_weights", None)
    with pytest.raises(iron_analyze.IronAnalyzeError, match="is a recurrent layer"):
        iron_analyze.run("rwkv", random_weights=random_weights)


def test_a_failure_on_random_inputs_is_not_blamed_on_the_users(monkeypatch):
    monkeypatch.setattr(Launcher, "__call__", lambda *given, **named: [][0])
    with pytest.raises(iron_analyze.IronAnalyzeError, match="failed on random inputs") as failure:
        run("llama")
    assert "input" not in failure.value.hint


def test_a_model_type_is_told_that_it_has_no_weights_however_large_it_is():
    with pytest.raises(iron_analyze.IronAnalyzeError, match="is a config with no weights"):
        iron_analyze.run("mixtral")
