"""Attention layers of real models."""

import functools

import numpy as np

from benchmarks.operators.measuring import Case, Work
from iron_analyze.operators.attention.op import Attention
from iron_analyze.operators.attention.problem import Mask
from iron_analyze.operators.attention.reference import reference
from iron_analyze.operators.common.testing import normal


def work(
    heads: int,
    kv_heads: int,
    size: int,
    queries: int,
    keys: int,
    *,
    value_size: int = 0,
    batch: int = 1,
    causal: bool = True,
    window: int | None = None,
    chunk: int | None = None,
    soft_cap: float | None = None,
    sinks: bool = False,
    bias: bool = False,
    capacity: int = 0,
) -> Work:
    """Counts only the scores, and the keys, that the mask leaves visible."""
    value_size = value_size or size
    q = normal(batch, heads, queries, size)
    k = normal(batch, kv_heads, capacity or keys, size, seed=1)
    v = normal(batch, kv_heads, capacity or keys, value_size, seed=2)
    terms = normal(1, heads, queries, capacity or keys, seed=3) if bias else None
    logits = normal(heads, seed=4) if sinks else None
    settings = {"causal": causal, "window": window, "chunk": chunk, "soft_cap": soft_cap}
    mask = Mask.of(causal, window, chunk)
    scores = heads * sum(len(mask.span(each, each, keys)) for each in range(keys - queries, keys))
    rows = heads * queries + kv_heads * len(mask.span(keys - queries, keys - 1, keys))
    live = np.s_[:, :, :keys]
    expected = reference(
        q, k[live], v[live], terms[..., :keys] if bias else None, logits, **settings
    )
    # A causal head's first rows are 30 times its last in size, so each row is judged by its own.
    row_size = np.sqrt(np.mean(expected**2, axis=-1, keepdims=True))
    attention = Attention(**settings)
    return Work(
        lambda: attention(q, k, v, terms, logits, length=keys if capacity else None) / row_size,
        expected / row_size,
        bytes=2 * (batch * rows * (size + value_size) + scores * bias),
        macs=batch * scores * (size + value_size),
    )


def case(
    name: str, heads: int, kv_heads: int, size: int, queries: int, keys: int, **options
) -> Case:
    shape = f"{name}: {heads}/{kv_heads} heads of {size}, {queries} x {keys}"
    return Case(
        "attention", shape, functools.partial(work, heads, kv_heads, size, queries, keys, **options)
    )


GEMMA_2 = (8, 4, 256)
GPT_OSS = (64, 8, 64)

CASES = [
    case("Llama 3.2 prefill", 32, 8, 64, 2048, 2048),
    case("Mistral prefill", 32, 8, 128, 2048, 2048, window=4096),
    case("Qwen2.5 prefill", 14, 2, 64, 1777, 1777),
    case("Phi-2 prefill", 32, 32, 80, 1024, 1024),
    case("Gemma 2 prefill, cap", *GEMMA_2, 2048, 2048, soft_cap=50.0),
    case("Gemma 2 27B prefill, cap", 32, 16, 128, 2048, 2048, soft_cap=50.0),
    case("Gemma 3 prefill, window 512", 4, 1, 256, 2048, 2048, window=512),
    case("Gemma 4 prefill", 8, 2, 512, 2048, 2048),
    case("gpt-oss prefill, sinks", *GPT_OSS, 2048, 2048, sinks=True),
    case("gpt-oss prefill, sinks, window 128", *GPT_OSS, 2048, 2048, sinks=True, window=128),
    case("DeepSeek prefill, values of 128", 16, 16, 192, 2048, 2048, value_size=128),
    case("BERT, full", 16, 16, 64, 512, 512, causal=False),
    case("Whisper encoder, full", 12, 12, 64, 1500, 1500, causal=False),
    case("T5 encoder, bias", 16, 16, 64, 512, 512, causal=False, bias=True),
    case("Llama 2 decode", 32, 32, 128, 1, 2048),
    case("Mistral decode, window 4096", 32, 8, 128, 1, 5003, window=4096, capacity=8192),
    case("Qwen2.5 decode", 14, 2, 64, 1, 2048),
    case("Qwen2.5 decode, padded by the host", 14, 2, 64, 1, 2049),
    case("Qwen2.5 decode, preallocated", 14, 2, 64, 1, 2049, capacity=4096),
    case("Gemma 2 decode, cap", *GEMMA_2, 1, 2048, soft_cap=50.0),
    case("Gemma 3 decode", 4, 1, 256, 1, 512, window=512),
    case("Gemma 4 decode", 8, 2, 512, 1, 2048),
    case("gpt-oss decode, sinks", *GPT_OSS, 1, 2048, sinks=True),
    case("Falcon decode", 71, 1, 64, 1, 2048),
    case("DeepSeek decode, values of 128", 128, 128, 192, 1, 2048, value_size=128),
    case("BLOOM decode, bias", 16, 16, 64, 1, 2048, bias=True),
    case("Whisper decode, cross", 12, 12, 64, 1, 1500, causal=False),
]
