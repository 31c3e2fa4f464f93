import random

import pytest

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.quantization import read_quantization
from iron_analyze.inputs.resolve import from_config
from tests.inputs.samples import LLAMA, refusal


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[(key, 10**8) for key in ("num_hidden_layers", "n_layer", "decoder_layers", "depth")],
        *[(key, 10**8) for key in ("num_blocks", "num_codebooks", "H_cycles", "mtp_layer_num")],
        *[(key, 10**8) for key in ("n_routed_experts", "num_labels", "num_attention_heads")],
        *[("hidden_size", value) for value in (0, -1, "64", 64.5, True, 10**30, float("nan"))],
        ("depths", [2, 2, 10**8, 2]),
        ("depths", [2000, 2000]),
        ("layer_types", ["full_attention"] * 5000),
        ("hybrid_override_pattern", "M" * 5000),
        ("sliding_window", -4096),
        ("num_local_experts", "8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_size_is_named_at_any_depth(key, value):
    assert f": {key} " in refusal(from_config, "m", LLAMA | {key: value})
    nested = {"model_type": "llava", "text_config": {key: value}}
    assert f": text_config.{key} " in refusal(from_config, "m", nested)


@pytest.mark.parametrize(("experts", "chosen"), [(0, 2), (8, 0), (8, 9)])
def test_routing_must_be_possible(experts, chosen):
    config = LLAMA | {"num_local_experts": experts, "num_experts_per_tok": chosen}
    assert "num_experts_per_tok" in refusal(from_config, "m", config)


def test_values_that_mean_off_or_automatic_pass():
    config = LLAMA | {
        "num_key_value_heads": None,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "sliding_window": 0,
        "chunk_size": -1,
        "vision_feature_layer": -2,
        "mlp_only_layers": list(range(100)),
        "label2id": {"depth": 0, "layers": 5000},
    }
    assert from_config("m", config).config == config


def test_random_values_never_crash():
    rng = random.Random(0)
    keys = ["model_type", "architectures", "auto_map", "AutoModel", "depths", "head_dim", "bits"]
    keys += ["text_config", "quantization_config", "quantization", "quant_method", "group_size"]
    keys += ["config_groups", "weights", "targets", "dynamic", "ignore", "attn_implementation"]
    scalars = [None, True, 0, -3, 4, 1.5, "", "awq", "gptq", "fp8", "compressed-tensors", "re:("]

    def value(depth):
        shape = rng.random() if depth else 0
        if shape < 0.4:
            return rng.choice(scalars)
        if shape < 0.5:
            return [value(depth - 1) for _ in range(2)]
        return {key: value(depth - 1) for key in rng.sample(keys, 4)}

    outcomes = set()
    for _ in range(2000):
        try:
            source = from_config("m", LLAMA | {rng.choice(keys): value(3)})
            if quantization := read_quantization(source.config):
                quantization.scheme_for("model.layers.0.mlp.up_proj", "linear", (8, 8))
            outcomes.add("quantised" if quantization else "plain")
        except IronAnalyzeError:
            outcomes.add("refused")
    assert outcomes == {"plain", "quantised", "refused"}
