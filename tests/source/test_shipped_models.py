import re
from collections import Counter

import pytest
import torch
import transformers

from iron_analyze.inputs.resolve import from_config
from iron_analyze.source import scan_source


def scan(model_type, **config):
    return scan_source(from_config(model_type, {"model_type": model_type, **config}))


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("qwen3_next", {"num_hidden_layers": 9, "mlp_only_layers": [0, 4]}),
        ("t5", {"num_layers": 3, "num_decoder_layers": 2, "feed_forward_proj": "gated-gelu"}),
        ("resnet", {"depths": [1, 2, 3, 1]}),
        ("llava", {"text_config": {"model_type": "mistral", "num_hidden_layers": 3}}),
    ],
)
def test_the_layers_are_those_of_the_built_model(model_type, config):
    found = scan(model_type, **config)
    with torch.device("meta"):
        model_class = getattr(transformers, found.architecture)
        built = model_class(transformers.AutoConfig.for_model(model_type, **config))
    expected = Counter(
        (re.sub(r"\.\d+", ".*", path), type(module).__name__)
        for path, module in built.named_modules(remove_duplicate=False)
        if not re.search(
            "ModuleList|Sequential|Dropout|Identity|Activation|GELU|ReLU", type(module).__name__
        )
    )
    listed = {(op.path, op.layer): op.count for op in found.operations}
    assert {
        key: listed[key] for key in listed if not re.search("Activation|GELU|ReLU", key[1])
    } == expected


@pytest.mark.parametrize(
    ("model_type", "gaps"),
    [
        ("llama", set()),
        ("mixtral", {"moe_router", "moe_experts"}),
        ("mamba", {"selective_scan"}),
        ("qwen3_5_text", {"gated_delta_rule"}),
    ],
)
def test_likely_gaps(model_type, gaps):
    assert {op.kind for op in scan(model_type).operations if op.attributes["likely_gap"]} == gaps


def test_a_shipped_layer_is_compared_with_other_models():
    twins = {op.layer: op.attributes["same_as"] for op in scan("gemma2").operations}
    assert twins["Gemma2RMSNorm"] == "GemmaRMSNorm"
