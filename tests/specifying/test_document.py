import functools
import json

import pytest
from markdown_it import MarkdownIt

import iron_analyze
from tests.lifting.running import TOY_CONFIG, toy_code

SECTIONS = ["What it computes", "Operands", "Config", "Source", "Why no kernel fits", "Cost"]
SECTIONS += ["Tiling", "Numerical traps", "Tolerance", "Steps"]


@functools.cache
def spec(model, layer, **options):
    return iron_analyze.spec(model, layer, registries="iron", cache=False, **options)


def headings(document):
    return [line[3:] for line in document.to_markdown().splitlines() if line.startswith("## ")]


def source_of(document):
    return "\n".join(excerpt["code"] for excerpt in document.to_dict()["source"])


def test_mixtral_experts():
    document = spec("mixtral", "moe_experts")
    data = document.to_dict()
    assert headings(document) == SECTIONS
    assert "  hidden = silu(gate) * up" in data["equations"]
    prefill, decode = data["phases"]["prefill"], data["phases"]["decode"]
    shapes = {each["name"]: (each["role"], each["shape"]) for each in decode["operands"]}
    assert shapes["x"] == ("input", [1, 4096])
    assert shapes["gate_up_proj"] == ("weight", [8, 2 * 14336, 4096])
    assert prefill["flops"] == 2 * 2048 * 2 * 3 * 4096 * 14336
    assert (prefill["bound"], decode["bound"]) == ("compute", "dram")
    config = {each["key"]: each["value"] for each in data["config"]}
    assert config.items() >= {"intermediate_size": 14336, "hidden_act": "silu"}.items()
    first = data["source"][0]
    assert (first["name"], first["licence"]) == ("MixtralExperts.forward", "Apache-2.0")
    assert first["file"] == "transformers/models/mixtral/modeling_mixtral.py"
    assert data["tiling"] and all(0 < t["l1_bytes"] <= 65536 for t in data["tiling"])
    assert "iron.GEMM" in [each["kernel"] for each in data["nearest_kernels"]]
    assert data["steps"][0]["command"] == (
        "iron-analyze scaffold mixtral --registry iron --layer moe_experts -o npu-ops"
    )


@pytest.mark.parametrize(
    ("model", "layer", "equation", "trap"),
    [
        ("gemma2", "attention", "score = 50 * tanh(score / 50)", "The order of the soft cap"),
        ("gemma2", "Gemma2RMSNorm", "result = rms_norm(x, 1e-06) * w", "A scale rounded early"),
        ("gemma2", "rope", "x[i] * cos - x[i + 128] * sin", "Angles"),
        ("gpt_oss", "attention", "exp(sinks[h]) +", "Sinks"),
        ("gpt_oss", "moe_experts", "sigmoid(clamp(gate,", "Uneven load"),
        ("gpt_oss", "moe_router", "weights = softmax(score[indices])", "Near ties"),
        ("deepseek_v3", "moe_router", "weights = weights * 2.5", "The selection bias"),
        ("mamba", "selective_scan", "exp(step * A[c, n]) * state[c, n]", "State in bf16"),
        ("mamba", "conv1d", "w[o, t] * x[o, p + t - 3] + bias[o]", "Alignment"),
        ("mamba2", "ssd_scan", "outer(x[t, h], B[t, g])", "State in bf16"),
        ("qwen3_next", "gated_delta_rule", "beta * (v - k @ state)", "State in bf16"),
        ("resnet", "max_pool", "max over t of x[c, p * 2x2 + t - 1x1]", "Padding in a maximum"),
    ],
)
def test_each_kind_has_its_maths_tiling_and_traps(model, layer, equation, trap):
    document = spec(model, layer)
    data, text = json.loads(json.dumps(document.to_dict(), allow_nan=False)), document.to_markdown()
    assert equation in " ".join(" ".join(data["equations"]).split())
    assert trap in [each["name"] for each in data["traps"]]
    assert data["tiling"] and data["source"] and data["phases"]["prefill"]["operands"]
    outside_code = "".join(text.split("```")[::2]).splitlines()
    assert not [line for line in outside_code if "TODO" in line]
    assert not [line for line in outside_code if len(line) > 80 and line[0] != "|"]


def test_a_folded_batch_norm_is_the_bias_of_an_image_model():
    document = spec("resnet", "conv2d")
    operands = {each.name: each for each in document.facts.operands["prefill"]}
    assert operands["bias"].shape == operands["w"].shape[:1]
    assert operands["bias"].parameter.endswith("normalization")
    heading = document.to_markdown().partition("## ")[0]
    assert "image" in heading and "token" not in heading


def test_the_tolerance_is_that_of_the_generated_test():
    assert "at most 0.39%" in spec("resnet", "max_pool").plan.tolerance
    assert "at most 1%" in spec("resnet", "conv2d").plan.tolerance
    assert "1/128 of its value plus 1/512" in spec("gemma2", "GELUTanh").plan.tolerance


def test_traps_are_those_of_the_layer_and_the_device():
    def traps(layer, **options):
        return {trap.name for trap in spec("gemma2", layer, **options).traps}

    assert "Coarse exp2 and tanh" in traps("GELUTanh") - traps("Gemma2RMSNorm")
    assert "No exp2 or tanh" in traps("GELUTanh", device="npu1") - traps("GELUTanh")


@pytest.mark.parametrize("normalised", [False, True])
def test_dead_branches_follow_the_config(saved, normalised):
    model = saved({"model_type": "qwen3_moe", "norm_topk_prob": normalised})
    document = spec(model, "moe_router")
    assert "norm_topk_prob" not in source_of(document)
    assert (".sum(" in source_of(document)) == normalised
    assert ("weights = weights / sum(weights)" in document.equations) == normalised
    stated = {"key": "norm_topk_prob", "value": normalised, "stated": True}
    assert stated in document.to_dict()["config"]


def test_called_functions_and_hub_kernels():
    attention = spec("gemma2", "attention")
    names = {each["name"] for each in attention.to_dict()["source"]}
    assert names >= {"Gemma2Attention.forward", "eager_attention_forward", "repeat_kv"}
    assert "if softcap is not None" not in source_of(attention)
    assert "if attention_mask is not None" in source_of(attention)
    assert all("flash" in each.name for each in attention.facts.hub_kernels)
    named = spec("mamba", "selective_scan").to_dict()["hub_kernels"]
    assert {"name": "selective_scan_fn", "repositories": ["kernels-community/mamba-ssm"]} in named


def test_a_source_only_scan_runs_nothing(saved, tmp_path):
    body = "if self.capped:\n    x = x.tanh()\nreturn x.cumsum(1)"
    marker = f"# SPDX-License-Identifier: MIT\nopen({str(tmp_path / 'ran')!r}, 'w')\n"
    model = saved(TOY_CONFIG | {"capped": False}, toy=marker + toy_code(Layer=body))
    document = spec(model, "Layer")
    assert "x.cumsum(1)" in source_of(document) and "tanh" not in source_of(document)
    assert document.to_dict()["source"][0]["licence"] == "MIT"
    assert document.to_dict()["config"] == [{"key": "capped", "value": False, "stated": True}]
    assert "--trust-remote-code" in document.to_markdown()
    assert "Cost" not in headings(document)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("return torch.special.i0(x)", "aten.i0"),
        ("return x if x.sum().item() > 0 else x.tanh()", "other side of the branch"),
    ],
)
def test_an_unknown_gap_shows_its_source_and_a_next_step(saved, body, shown):
    model = saved(TOY_CONFIG, toy=toy_code(Layer=body))
    gaps = spec(model, None, trust_remote_code=True).report.gaps
    unknown = next(gap for gap in gaps if gap.status == "unknown")
    document = spec(model, unknown.id, trust_remote_code=True)
    assert body in source_of(document) and shown in document.to_markdown()


def test_text_of_a_config_stays_text(tmp_path):
    hostile = "[a](b) <img src=x> `c` **d** | ![e](f) \x1b[31m\n# g\n``` &amp; _h_ - 1. i"
    folder = tmp_path / "- [a](b) <i> `` *j* #"
    folder.mkdir()
    settings = {"quant_method": "awq", "bits": 4, "group_size": 128, hostile: hostile}
    config = {"model_type": "llama", "num_hidden_layers": 1, "quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    for layer in (None, "dequantize"):
        text = spec(folder, layer).to_markdown()
        tokens = MarkdownIt().enable("table").parse(text)
        inline = [child for token in tokens for child in token.children or ()]
        kinds = {token.type for token in [*tokens, *inline]}
        assert not kinds & {"html_inline", "html_block", "link_open", "image", "em_open"}
        assert [token.tag for token in tokens].count("h1") == 2
        assert "\x1b" not in text
        assert any(folder.name in token.content for token in inline)
    assert any("<img src=x> `c` **d** | ![e](f)" in token.content for token in inline)


def test_a_near_kernel_is_told_by_its_own_rule():
    near = spec("phi", "linear-bias").to_dict()["nearest_kernels"]
    relations = {each["kernel"]: each["relation"] for each in near}
    assert relations["iron.flm.ProjectionGEMM"].startswith("It does not support a bias")
