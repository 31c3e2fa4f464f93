import math
import random

import pytest
import torch
from torch import nn

from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.trace.calls import CallTracker
from iron_analyze.scan.trace.recorder import Recorder, activation
from iron_analyze.scan.trace.tracing import trace_model
from tests.trace.tiny import LLAVA, QWEN2_VL, STACK, TEXT, WHISPER, counted, scan

DEEP = {**TEXT, "num_hidden_layers": 6}
EXPERTS = {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
CONFIGS = [
    {"model_type": "gpt2", "n_layer": 5, "scale_attn_by_inverse_layer_idx": True},
    {"model_type": "diffllama", **DEEP},
    {"model_type": "deepseek_v3", **DEEP, **EXPERTS, "num_key_value_heads": 4},
    {"model_type": "gemma3n_text", "num_hidden_layers": 15, "num_kv_shared_layers": 5},
    {"model_type": "qwen3_next", "num_hidden_layers": 8},
    {"model_type": "longcat_flash", "num_layers": 4},
    {"model_type": "dory"},
    {"model_type": "recurrent_gemma", "num_hidden_layers": 7},
    {"model_type": "modernbert", "num_hidden_layers": 7},
    {"model_type": "t5", "num_layers": 4},
    {"model_type": "swin"},
    {**WHISPER, "encoder_layers": 4, "decoder_layers": 4},
    {**LLAVA, "vision_config": {**LLAVA["vision_config"], "num_hidden_layers": 5}},
    QWEN2_VL,
]


def assert_skipping_changes_nothing(config):
    skipped, full = (scan(config, skip_repeats=skip, seq_len=24) for skip in (True, False))
    assert counted(skipped) == counted(full)
    assert (skipped.towers, skipped.notes) == (full.towers, full.notes)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config["model_type"])
def test_skipping_gives_the_same_operations(config):
    assert_skipping_changes_nothing(config)


@pytest.mark.parametrize("seed", range(4))
def test_skipping_a_random_mixture_of_layers(seed):
    choose = random.Random(seed)
    layers = choose.randint(4, 9)
    config = {
        "model_type": "smollm3",
        **TEXT,
        "pad_token_id": 0,
        "num_hidden_layers": layers,
        "use_sliding_window": True,
        "sliding_window": 8,
        "layer_types": choose.choices(["full_attention", "sliding_attention"], k=layers),
        "no_rope_layers": choose.choices([0, 1], k=layers),
    }
    assert_skipping_changes_nothing(config)


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"model_type": "llama", **TEXT}, "num_hidden_layers"),
        ({"model_type": "gemma2", **TEXT}, "num_hidden_layers"),
        ({"model_type": "vit", **STACK}, "num_hidden_layers"),
        ({"model_type": "longcat_flash"}, "num_layers"),
    ],
)
def test_calls_recorded_do_not_grow_with_repeated_layers(config, key):
    def calls(layers):
        trace = trace_model(ModelSource("tiny", {**config, key: layers}), ScanOptions(seq_len=8))
        return sum(node.name != "repeat_block" for done in trace.passes for node in done.nodes)

    assert calls(4) == calls(40)


class Block(nn.Module):
    def __init__(self, layer_idx, step):
        super().__init__()
        self.layer_idx, self.step, self.inner = layer_idx, step, nn.ReLU()

    def forward(self, x):
        return self.step(self, self.inner(x))


def remember(block, x):
    block.last = x
    return x


@pytest.mark.parametrize(
    ("step", "skipped"),
    [
        (lambda block, x: x * 2, 3),
        (lambda block, x: x * block.layer_idx, 0),
        (lambda block, x: x * (0.3 * block.layer_idx), 0),
        (lambda block, x: x * math.exp(block.layer_idx), 0),
        (lambda block, x: x / (block.layer_idx + 1), 0),
        (lambda block, x: x.tanh() if block.layer_idx % 2 else x, 0),
        (lambda block, x: x.tanh() if block.layer_idx in {2} else x, 0),
        (remember, 0),
    ],
)
def test_a_block_that_reads_its_position_or_keeps_state_is_always_run(step, skipped):
    model, recorder = nn.Sequential(*(Block(n, step) for n in range(4))), Recorder()
    tracker = CallTracker(model, recorder, skip_repeats=True)
    with recorder:
        model(activation((2, 2), torch.float32))
    assert len(tracker.repeats.skipped) == skipped
