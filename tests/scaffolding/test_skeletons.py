"""A skeleton fails as it is written, and passes once a body follows its steps."""

import pytest

import iron_analyze
from tests.scaffolding import bodies
from tests.scaffolding.folders import imported, save_config, write_body

HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 96}
MIXTURE = {**HEADS, "num_local_experts": 4, "num_experts_per_tok": 2}
WINDOW = {"head_dim": 40, "sliding_window": 16, "num_hidden_layers": 2}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "num_hidden_layers": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 48,
    "linear_value_head_dim": 72,
}
MAMBA2 = {"num_heads": 4, "head_dim": 72, "n_groups": 2, "state_size": 24, "hidden_size": 144}

LAYERS = {
    "sinks": ("gpt_oss", MIXTURE | WINDOW, "attention", bodies.ATTENTION_WITH_SINKS),
    "soft-cap": ("gemma2", HEADS | WINDOW, "attention", bodies.ATTENTION_WITH_CAP),
    "bias": (
        "t5",
        {"architectures": ["T5EncoderModel"], "d_model": 64, "num_layers": 1, "num_heads": 2},
        "attention",
        bodies.ATTENTION_WITH_BIAS,
    ),
    "linear": ("qwen2", HEADS, "q_proj", bodies.LINEAR_WITH_BIAS),
    "router": ("mixtral", MIXTURE, "moe_router", bodies.MIXTRAL_ROUTER),
    "experts": ("mixtral", MIXTURE, "moe_experts", bodies.MIXTRAL_EXPERTS),
    "causal-conv": ("mamba", {}, "conv1d", bodies.DEPTHWISE),
    "mamba": ("mamba", {}, "selective_scan", bodies.SELECTIVE_SCAN),
    "mamba2": ("mamba2", MAMBA2, "ssd_scan", bodies.SSD_SCAN),
    "delta-rule": ("qwen3_5_text", HEADS | DELTA, "gated_delta_rule", bodies.GATED_DELTA_RULE),
    "awq": ("llama", HEADS | {"quantization_config": AWQ}, "dequantize", bodies.INT4_WITH_ZEROS),
}


def scaffolded(tmp_path, name):
    model_type, settings, layer, _ = LAYERS[name]
    config = save_config(tmp_path, model_type, **settings)
    result = iron_analyze.scaffold(config, tmp_path, layer=layer, seq_len=48, registries="iron")
    (operator,) = result.operators
    assert not operator.complete
    return operator.folder


@pytest.mark.parametrize("name", LAYERS)
def test_passes_once_the_body_is_written(tmp_path, name):
    folder = scaffolded(tmp_path, name)
    write_body(folder, LAYERS[name][-1])
    device = ("npu1", "npu2")[list(LAYERS).index(name) % 2]
    with imported(folder, device=device) as test:
        assert "small" in test.CASES
        for case in test.CASES:
            test.test_operator_matches_reference(case)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("sinks", bodies.attention()),
        ("soft-cap", bodies.attention()),
        ("sinks", bodies.ATTENTION_WITH_SINKS.replace("own.first_key[r]", "0")),
        ("mamba2", bodies.SSD_SCAN.replace("shared.tokens", "TOKENS")),
    ],
    ids=["no-sinks", "no-cap", "no-window", "padding-decays-the-state"],
)
def test_fails_if_a_step_is_left_out(tmp_path, name, body):
    folder = scaffolded(tmp_path, name)
    write_body(folder, body)
    with imported(folder) as test, pytest.raises(AssertionError, match="Not equal to tolerance"):
        test.test_operator_matches_reference("small")


@pytest.mark.parametrize("device", ["npu1", "npu2"])
@pytest.mark.parametrize("name", ["sinks", "mamba"])
def test_builds_but_fails_until_then(tmp_path, name, device):
    with imported(scaffolded(tmp_path, name), device=device) as test:
        test.test_design_builds_at_the_models_sizes("prefill")
        with pytest.raises(AssertionError, match="write the body"):
            test.test_operator_matches_reference("small")
