"""Attention's reference against transformers, and its limits against what runs."""

import importlib
import itertools
import random

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel

import iron_analyze
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate
from iron_analyze.operators.attention.header import header_words
from iron_analyze.operators.attention.planning import plan
from iron_analyze.operators.attention.problem import Mask, Problem
from iron_analyze.operators.attention.reference import reference
from iron_analyze.operators.common.plan import Machine
from iron_analyze.operators.common.testing import assert_close, normal

DEVICES = ["npu1", "npu2"]
SMALL = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = SMALL | {
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}
WINDOWED = DECODER | {"head_dim": 16, "sliding_window": 5}
CONFIGS = {
    "mistral": WINDOWED,
    "gemma2": WINDOWED | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 9},
    "gpt_oss": WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "deepseek_v3": DECODER
    | {"num_key_value_heads": 4, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "v_head_dim": 16}
    | {"q_lora_rank": 16, "kv_lora_rank": 16},
    "t5": SMALL | {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 4},
    "whisper": SMALL
    | {"d_model": 96, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.2}
    | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_source_positions": 10},
}


@pytest.fixture(params=DEVICES)
def attention(request):
    with emulate(request.param):
        yield importlib.import_module("iron_analyze.operators.attention.op").Attention


def attention_calls(model_type, monkeypatch):
    """Each call of the eager attention in a prefill and a cached step, with its result."""
    source = importlib.import_module(f"transformers.models.{model_type}.modeling_{model_type}")
    eager, calls = source.eager_attention_forward, []

    def recorded(module, q, k, v, mask, **options):
        result = eager(module, q, k, v, mask, **options)
        calls.append((module, (q, k, v), options, result[0].transpose(1, 2)))
        return result

    monkeypatch.setattr(source, "eager_attention_forward", recorded)
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **CONFIGS[model_type])
    model = AutoModel.from_config(config, attn_implementation="eager").eval()
    encoded = {
        "t5": {"input_ids": torch.randint(3, 50, (2, 7))},
        "whisper": {"input_features": torch.randn(2, 80, 20)},
    }.get(model_type, {})
    cache = None
    with torch.no_grad():
        for count in (12, 1):
            tokens = {
                "decoder_input_ids" if encoded else "input_ids": torch.randint(3, 50, (2, count))
            }
            cache = model(**encoded, **tokens, cache=cache, use_cache=True).cache
    return calls


@pytest.mark.parametrize("model_type", CONFIGS)
def test_the_reference_equals_transformers(model_type, monkeypatch):
    calls = attention_calls(model_type, monkeypatch)
    assert {q.shape[2] for _, (q, _, _), _, _ in calls} >= {12, 1}
    for module, operands, options, expected in calls:
        optional = [options.get("position_bias"), getattr(module, "sinks", None)]
        actual = reference(
            *(each if each is None else each.detach().numpy() for each in (*operands, *optional)),
            scale=options["scaling"],
            causal=module.is_causal,
            window=options.get("sliding_window"),
            soft_cap=options.get("softcap"),
        )
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_type", ["gemma2", "gpt_oss", "mpt"])
def test_check_finds_it_native(model_type, device):
    operations = iron_analyze.check(model_type, device=device).to_dict()["operations"]
    found = [each for each in operations if each["kind"] == "attention"]
    assert found
    assert {(each["status"], *each["kernels"]) for each in found} == {
        ("native", "bundled.attention")
    }


@pytest.mark.parametrize("seed", range(20))
def test_random_operations_match_the_reference(attention, seed):
    """Head sizes stay at one build's, as each costs seconds to compile."""
    draw = random.Random(seed)

    def size(most):
        return round(most ** draw.random())

    batch, kv_heads, group, queries, keys = size(3), size(9), size(9), size(400), size(1500)
    heads, head_dim = kv_heads * group, draw.randint(1, 16)
    settings = {
        "scale": draw.choice([None, 1e-6, 0.6]),
        "causal": draw.random() < 0.6,
        "window": draw.choice([None, size(keys)]),
        "chunk": draw.choice([None, None, size(keys)]),
        "soft_cap": draw.choice([None, None, 0.01, 3.0, 1e4]),
    }
    operands = [
        normal(batch, heads, queries, head_dim),
        normal(batch, kv_heads, keys, head_dim, seed=1),
        normal(batch, kv_heads, keys, draw.randint(1, 16), seed=2),
        draw.choice([None, normal(*(draw.choice([1, n]) for n in (batch, heads, queries)), keys)]),
        draw.choice([None, normal(heads, scale=3)]),
    ]
    assert_close(attention(**settings)(*operands), reference(*operands, **settings))


@pytest.mark.parametrize("device", DEVICES)
def test_every_head_size_has_a_tiling_at_the_limits(device):
    with emulate(device):
        machine = Machine.current()
    sizes, most = range(16, 513, 16), 2**21
    for head_dim, value_dim in [
        *itertools.product(sizes, [512]),
        *itertools.product([496, 512], sizes),
    ]:
        tokens = (most,) * 4
        features = (Mask.of(True, None, None), True, 1024, header_words(1024))
        assert plan(Problem(1, 1024, *tokens, head_dim, value_dim, *features), machine)


def test_a_growing_cache_keeps_its_design(attention):
    k, v = normal(1, 2, 256, 16), normal(1, 2, 256, 16, seed=1)
    plan.cache_clear()
    for keys in range(129, 257, 9):
        attention(causal=True)(normal(1, 4, 1, 16), k[:, :, :keys], v[:, :, :keys])
    assert plan.cache_info().misses == 2


@pytest.mark.parametrize("mask", [{"window": 128}, {"chunk": 256}], ids=str)
def test_work_and_traffic_grow_linearly_within_a_mask(attention, mask):
    with record_launches() as launches:
        for tokens in (2048, 8192):
            attention(causal=True, **mask)(*(normal(1, 2, tokens, 16, seed=i) for i in range(3)))
    short, long = launches
    assert sum(core.macs for core in long.cores) < 4.5 * sum(core.macs for core in short.cores)
    assert long.dram_read_bytes < 5 * short.dram_read_bytes
