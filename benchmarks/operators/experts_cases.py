"""Routers, experts and quantised weights at the sizes of real layers."""

import random
from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.operators.measuring import Case, Work
from iron_analyze.operators.common.quantized.formats import FORMATS
from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.dequantize.linear import QuantizedLinear
from iron_analyze.operators.dequantize.op import Dequantize
from iron_analyze.operators.dequantize.samples import expected_weights, sample
from iron_analyze.operators.moe_experts.op import MoeExperts
from iron_analyze.operators.moe_experts.reference import reference as mixture
from iron_analyze.operators.moe_router.op import MoeRouter
from iron_analyze.operators.moe_router.reference import reference as routing

GPT_OSS = "(clamp(y, -7, 7) + 1) * (clamp(x, -inf, 7) * sigmoid(clamp(x, -inf, 7) * 1.702))"
DEEPSEEK = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "group_best": 2, "scale": 2.5}

#: As checkpoints have them: the format, a scale's block and bits, and `sample`'s options.
SCHEMES = {
    "AWQ int4": ("int4", (1, 128), 20, {"zeros": True}),
    "MLX int4": ("int4", (1, 64), 32, {"offsets": True, "scale_type": bfloat16}),
    "int8": ("int8", None, 16, {}),
    "FP8": ("fp8_e4m3", (128, 128), 32, {"scale_type": np.float32}),
    "MXFP4": ("mxfp4", (1, 32), 8, {}),
    "MXFP6": ("mxfp6_e2m3", (1, 32), 8, {}),
}


def router(tokens, hidden, experts, top_k, **settings):
    settings |= {"top_k": top_k, "renormalize": True}
    x, w = normal(tokens, hidden), normal(hidden, experts, seed=1, scale=hidden**-0.5)
    selection = normal(experts).astype(np.float32) / 30 if "groups" in settings else None
    operator = MoeRouter(**settings)
    run = partial(operator, x, operator.pack(w), None, selection)
    size = x.nbytes + w.nbytes + 8 * tokens * top_k
    return Work(run, routing(x, w, None, selection, **settings), size, tokens * w.size)


def _quantized(scheme, shape, seed=0):
    """The matrix, and its bytes in a checkpoint."""
    format, block, scale_bits, options = SCHEMES[scheme]
    matrix = sample(format, shape, block, seed=seed, **options)
    return matrix, (matrix.codes.size * FORMATS[format].bits + matrix.scales.size * scale_bits) // 8


def _bank(experts, shape, scheme):
    """The operand, its values, and one expert's bytes. On the host, experts overlap."""
    if scheme:
        matrix, size = _quantized(scheme, shape)
        return (
            [matrix] * experts,
            np.broadcast_to(expected_weights(matrix), (experts, *shape)),
            size,
        )
    rows = normal(shape[0] + experts, shape[1], scale=shape[1] ** -0.5)
    bank = np.lib.stride_tricks.sliding_window_view(rows, shape)[:experts, 0]
    return bank, bank, bank[0].nbytes


def experts(tokens, hidden, inner, count, top_k, scheme=None, bias=False, **settings):
    generator = np.random.default_rng(0)
    indices = generator.random((tokens, count)).argsort()[:, :top_k]
    routed = normal(tokens, hidden), indices, generator.random(indices.shape, np.float32)
    shapes = (2 * inner, hidden), (hidden, inner)
    banks, values, sizes = zip(*(_bank(count, shape, scheme) for shape in shapes), strict=True)
    biases = [normal(count, rows) for rows, _ in shapes] * bias
    operator = MoeExperts(**settings)
    return Work(
        partial(operator, *routed, *map(operator.pack, banks), *biases),
        mixture(*routed, *values, *biases, **settings),
        bytes=len(np.unique(indices)) * sum(sizes) + 2 * routed[0].nbytes,
        macs=indices.size * 3 * hidden * inner,
    )


def dequantize(scheme, *shape):
    matrix, size = _quantized(scheme, shape)
    return Work(
        partial(Dequantize(), matrix), expected_weights(matrix), size + 2 * matrix.codes.size
    )


def linear(scheme, rows, inputs, outputs):
    (matrix, size), x = _quantized(scheme, (outputs, inputs)), normal(rows, inputs)
    expected = x.astype(np.float32) @ expected_weights(matrix).T
    size += x.nbytes + 2 * expected.size
    return Work(partial(QuantizedLinear(), x, matrix), expected, size, rows * matrix.codes.size)


def _case(operator, shape, prepare, *sizes, **settings):
    return Case(operator, shape, partial(prepare, *sizes, **settings))


_router, _experts = partial(_case, "moe_router"), partial(_case, "moe_experts")
_GPT_OSS = {"bias": True, "activation": GPT_OSS}


def drawn(seed, rounds):
    """Plausible steps of decoding, for which no plan was tuned."""
    pick = random.Random(seed).choice
    for _ in range(rounds):
        hidden, inner = pick(range(1024, 4097, 128)), pick(range(384, 1537, 64))
        top_k, scheme = pick([2, 4, 6, 8]), pick(list(SCHEMES))
        shape = f"drawn, 1 token, {top_k} of 64, {hidden}x{inner}"
        yield _experts(shape, experts, 1, hidden, inner, 64, top_k)
        sizes = 1, hidden, 4 * inner
        yield _case(
            "quantised linear", f"drawn, {scheme}, 1x{hidden}x{4 * inner}", linear, scheme, *sizes
        )


CASES = [
    _router("Mixtral, 1 token", router, 1, 4096, 8, 2),
    _router("Qwen3-30B, 1 token", router, 1, 2048, 128, 8),
    _router("Qwen3-30B, 2048 tokens", router, 2048, 2048, 128, 8),
    _router("DeepSeek-V3, 1 token", router, 1, 7168, 256, 8, **DEEPSEEK),
    _router("DeepSeek-V3, 1024 tokens", router, 1024, 7168, 256, 8, **DEEPSEEK),
    *(
        _experts(f"Qwen3-30B, 1 token, {top_k} of 128", experts, 1, 2048, 768, 128, top_k)
        for top_k in (2, 4, 8)
    ),
    _experts("Qwen3-Next, 1 token, 10 of 512", experts, 1, 2048, 512, 512, 10),
    _experts("GLM-4.5-Air, 1 token, 8 of 128", experts, 1, 4096, 1408, 128, 8),
    _experts("gpt-oss, 1 token, 4 of 32", experts, 1, 2880, 2880, 32, 4, **_GPT_OSS),
    _experts("gpt-oss MXFP4, 1 token, 4 of 32", experts, 1, 2880, 2880, 32, 4, "MXFP4", **_GPT_OSS),
    _experts("OLMoE, 512 tokens, 8 of 64", experts, 512, 2048, 1024, 64, 8),
    _experts("Granite 3B, 2048 tokens, 8 of 40", experts, 2048, 1536, 512, 40, 8),
    *(
        _case("dequantize", f"{scheme}, 2048x4096", dequantize, scheme, 2048, 4096)
        for scheme in ("AWQ int4", "FP8", "MXFP4")
    ),
    *(
        _case("quantised linear", f"{scheme}, {rows}x{k}x{n}", linear, scheme, rows, k, n)
        for scheme, rows, k, n in [
            ("AWQ int4", 1, 4096, 4096),
            ("AWQ int4", 1, 11008, 4096),
            *((scheme, 1, 4096, 11008) for scheme in SCHEMES),
            ("AWQ int4", 512, 4096, 4096),
        ]
    ),
    *drawn(seed=0, rounds=6),
]
