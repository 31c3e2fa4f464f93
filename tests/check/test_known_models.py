"""Answers that were worked out from the models' source and upstream's catalogue."""

import pytest

from tests.check.configs import LLAMA_1B, MAMBA_2, PHI_2, TINY_LLAMA
from tests.check.reports import calls, kernels, missing, of_kind, only


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_llama_is_supported_by_upstream(check, device):
    report = check(LLAMA_1B, device=device)
    assert (report.verdict, report.gaps) == ("supported", ())
    assert report.model.parameters == 1_235_814_400
    assert report.unproven_kernels == {}
    assert calls(report, "linear") == calls(report, "linear", "decode") == 16 * 7 + 1
    attention = only(report, "attention", "decode").attributes
    assert (attention["heads"], attention["kv_heads"], attention["keys"]) == (32, 8, 2049)


def test_a_tied_output_matrix_still_does_work(check):
    (head,) = [f for f in of_kind(check(LLAMA_1B), "linear", "decode") if f.path == "lm_head"]
    assert head.flops == 2 * 2048 * 128256


def test_mistral_window_is_native_only_in_the_newer_catalogue(check):
    new = only(check("mistral", seq_len=8192), "attention")
    assert (new.status, kernels(new), new.attributes["window"]) == ("native", ["iron.MHA"], 4096)
    old = check("mistral", seq_len=8192, registries="iron-2026.03")
    assert only(old, "attention").status in ("missing", "composed")
    assert any(gap.kind == "attention" and "window (4096)" in gap.reason for gap in old.gaps)


def test_a_window_longer_than_the_prompt_changes_nothing(check):
    config = {**TINY_LLAMA, "model_type": "mistral", "num_key_value_heads": 2}
    config["sliding_window"] = 512
    report = check(config, seq_len=256, registries="iron-2026.03")
    assert "iron-2026.03.MHA has no window: exact up to 512 tokens." in report.notes
    short = only(report, "attention")
    assert short.status == "native"
    assert "exact up to 512 tokens" in short.reason
    long = only(check(config, seq_len=1024, registries="iron-2026.03"), "attention")
    assert long.status != "native"
    assert "exact up to 512 tokens" in long.workaround


def test_phi_needs_padded_heads(check):
    attention = only(check(PHI_2), "attention")
    assert (attention.status, attention.attributes["head_dim"]) == ("padded", 80)
    assert "head size to 128" in attention.workaround
    assert "60%" in attention.reason


@pytest.mark.parametrize(
    ("model", "feature", "value"),
    [("gemma2", "soft_cap", 50), ("gpt_oss", "sinks", True), ("granite_swa", "sinks", True)],
)
def test_soft_caps_and_sinks_are_not_the_fused_attention(check, model, feature, value):
    report = check(model)
    found = of_kind(report, "attention") + of_kind(report, "attention", "decode")
    assert len(found) == 4
    for attention in found:
        assert attention.attributes[feature] == value
        assert attention.status == "composed"
        assert "iron.MHA" not in kernels(attention)


def test_gemmas_one_plus_weight_is_an_rms_norm(check):
    report = check("gemma2")
    assert calls(report, "rms_norm") == 4 * 26 + 1
    assert {tuple(kernels(norm)) for norm in of_kind(report, "rms_norm")} == {("iron.RMSNorm",)}


def test_mixtral_lacks_router_and_experts_and_nothing_else(check):
    report = check("mixtral")
    assert [(gap.kind, gap.status) for gap in report.gaps] == [
        ("moe_experts", "missing"),
        ("moe_router", "missing"),
    ]
    assert only(report, "moe_experts", "decode").flops == 2 * 2 * 3 * 4096 * 14336
    assert report.model.parameters == 46_702_792_704


@pytest.mark.parametrize(("model", "layers"), [("qwen3_5_text", 32), ("qwen3_next", 48)])
def test_qwen_hybrids_lack_the_gated_delta_rule(check, model, layers):
    report = check(model)
    assert "gated_delta_rule" in missing(report)
    for phase in ("prefill", "decode"):
        assert calls(report, "gated_delta_rule", phase) == layers * 3 // 4
        assert calls(report, "attention", phase) == layers // 4


def test_mamba_lacks_its_scan_and_mamba_2_has_one(check):
    assert missing(check("mamba")) == {"selective_scan"}
    report = check(MAMBA_2)
    assert kernels(only(report, "ssd_scan")) == ["iron.SelectiveScan"]
    assert not missing(report)


def test_bert_is_not_causal_and_does_not_decode(check):
    report = check("bert")
    assert only(report, "attention").attributes["causal"] is False
    assert {found.phase for found in report.operations} == {"prefill"}
    assert report.seq_len == 512


def test_whisper_has_two_convolutions_and_cross_attention(check):
    report = check("whisper")
    assert calls(report, "conv1d") == 2
    seen = {
        (found.tower, found.attributes["causal"], found.attributes["cross"])
        for found in of_kind(report, "attention")
    }
    assert seen == {("encoder", False, False), ("decoder", True, False), ("decoder", False, True)}


def test_resnet_has_no_attention(check):
    report = check("resnet")
    assert (calls(report, "attention"), calls(report, "conv2d")) == (0, 53)
    assert missing(report) == {"max_pool", "avg_pool"}
    assert "iron.conv2d" in report.unproven_kernels


def test_layers_that_differ_are_counted_apart(check):
    report = check("deepseek_v3")
    assert report.model.parameters == 671_026_404_352
    assert calls(report, "moe_experts") == 58
    router = only(report, "moe_router").attributes
    assert (router["top_k"], router["groups"], router["scoring"]) == (8, 8, "sigmoid")
    attention = only(report, "attention").attributes
    assert (attention["head_dim"], attention["value_dim"]) == (192, 128)


@pytest.mark.parametrize(
    ("model", "layout"), [("llama", "halves"), ("cohere", "pairs"), ("llama4_text", "pairs")]
)
def test_rope_is_found_however_it_is_written(check, model, layout):
    report = check(model)
    assert {found.attributes["layout"] for found in of_kind(report, "rope")} == {layout}
    assert "copy" not in missing(report)


def test_a_mask_applied_by_multiplying_is_causal(check):
    assert only(check("openai-gpt"), "attention").attributes["causal"] is True


@pytest.mark.parametrize("model", ["bloom", "t5"])
def test_position_biases_are_not_the_fused_attention(check, model):
    own = [f for f in of_kind(check(model), "attention") if not f.attributes["cross"]]
    assert {(found.attributes["bias"], found.status) for found in own} == {(True, "composed")}


def test_clamping_each_projections_input_does_not_make_cross_attention(check):
    config = {"model_type": "gemma4_vision", "num_hidden_layers": 1, "use_clipped_linears": True}
    assert only(check(config), "attention").attributes["cross"] is False
