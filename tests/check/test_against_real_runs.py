"""Holds scans of small random configs against the same models run on the CPU."""

import random
from collections import Counter

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from iron_analyze.checking import source_of
from iron_analyze.scan.recognise.grouping import group_calls
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.storage import wildcard
from iron_analyze.scan.trace.tracing import trace_model
from tests.check.reports import of_kind

DECODERS = ["llama", "mistral", "qwen3", "gemma2", "phi", "gpt_neox", "cohere", "olmo2"]
MIXTURES = ["mixtral", "qwen3_moe", "gpt_oss"]
PRODUCTS = {"linear", "matmul", "attention", "conv1d", "conv2d", "moe_router", "moe_experts"}


def random_config(model_type, choose):
    kv_heads, head_dim = choose([1, 2, 3]), choose([8, 16, 24])
    heads = kv_heads * choose([1, 2, 4])
    sizes = {
        "vocab_size": choose(range(50, 200)),
        "hidden_size": heads * head_dim,
        "intermediate_size": choose(range(8, 99)),
        "num_hidden_layers": choose([1, 2, 5]),
        "num_attention_heads": heads,
        "pad_token_id": 0,
    }
    optional = {
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "sliding_window": choose([4, 9, 64]),
        "tie_word_embeddings": choose([False, True]),
        "num_local_experts": choose([4, 6]),
        "num_experts_per_tok": choose([1, 2, 3]),
        "moe_intermediate_size": choose([12, 20]),
    }
    defaults = transformers.AutoConfig.for_model(model_type)
    sizes |= {key: value for key, value in optional.items() if hasattr(defaults, key)}
    return transformers.AutoConfig.for_model(model_type, **sizes)


def real_model(report, config):
    model_class = getattr(transformers, report.model.architecture)
    options = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return model_class._from_config(config, **options).eval()


def measure(model, **inputs):
    """The output, the FLOPs of products, and the shapes that each linear layer saw."""
    shapes = Counter()
    hooks = [
        module.register_forward_hook(
            lambda _, given, result, path=path: shapes.update(
                [(wildcard(path), given[0][..., 0].numel(), given[0].shape[-1], result.shape[-1])]
            )
        )
        for path, module in model.named_modules()
        if type(module) is torch.nn.Linear
    ]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        output = model(**inputs)
    for hook in hooks:
        hook.remove()
    return output, counter.get_total_flops(), shapes


def assert_agrees(report, phase, flops, shapes):
    found = [f for f in report.operations if f.phase == phase]
    counted = sum(f.flops * f.count for f in found if f.kind in PRODUCTS or f.status == "host")
    assert counted == pytest.approx(flops, rel=0.01)
    scanned = Counter()
    for linear in of_kind(report, "linear", phase):
        sizes = (linear.attributes[name] for name in ("rows", "in_features", "out_features"))
        scanned[linear.path, *sizes] += linear.count
    assert scanned == shapes


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("model_type", DECODERS + MIXTURES)
def test_prefill_and_decode_of_a_random_decoder(check, model_type, seed):
    choose = random.Random(f"{model_type}{seed}").choice
    config, batch, tokens = random_config(model_type, choose), choose([1, 3]), choose(range(2, 40))
    report = check(config, batch=batch, seq_len=tokens)
    model = real_model(report, config)
    assert report.model.parameters == model.num_parameters()
    prompt = torch.randint(1, 50, (batch, tokens))
    output, *prefill = measure(model, input_ids=prompt, logits_to_keep=1)
    assert_agrees(report, "prefill", *prefill)
    cache = next(value for value in output.values() if isinstance(value, transformers.Cache))
    step = {"input_ids": prompt[:, :1], next(k for k in output if output[k] is cache): cache}
    assert_agrees(report, "decode", *measure(model, **step)[1:])


@pytest.mark.parametrize("model_type", ["bert", "vit", "resnet"])
def test_a_random_encoder(check, model_type):
    choose = random.Random(model_type).choice
    if model_type == "resnet":
        config = transformers.ResNetConfig(hidden_sizes=[8, 12], depths=[2, 3], embedding_size=4)
    else:
        config = random_config(model_type, choose)
    report = check(config, batch=2, seq_len=17, image_size=224)
    model = real_model(report, config)
    assert report.model.parameters == model.num_parameters()
    given = torch.ones(2, 17, dtype=int) if model_type == "bert" else torch.ones(2, 3, 224, 224)
    assert_agrees(report, "prefill", *measure(model, **{model.main_input_name: given})[1:])


@pytest.mark.parametrize("model_type", ["llama", "mixtral", "qwen3_next", "whisper", "resnet"])
def test_every_call_belongs_to_exactly_one_operation(model_type):
    passes = trace_model(source_of(model_type), ScanOptions()).passes
    assert passes
    for done in passes:
        owners = Counter(node for group in group_calls(done.nodes) for node in group.nodes)
        assert owners == Counter(node for node in done.nodes if node.name != "repeat_block")
