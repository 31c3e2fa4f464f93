"""`linear` and the convolutions at the sizes of real layers."""

import math
import random
from functools import partial

from benchmarks.operators.measuring import Case, Work
from iron_analyze.operators.common.convolution.reference import transposed_convolution
from iron_analyze.operators.common.testing import RELATIVE_L2, RELATIVE_L2_BFP16, normal
from iron_analyze.operators.conv1d.op import Conv1d
from iron_analyze.operators.conv1d.reference import reference as convolution
from iron_analyze.operators.conv2d.op import Conv2d
from iron_analyze.operators.conv3d.op import Conv3d
from iron_analyze.operators.conv_transpose.op import ConvTranspose
from iron_analyze.operators.linear.op import Linear
from iron_analyze.operators.linear.reference import reference as product


def _work(operator, operands, expected, macs, unit):
    x, weight, bias = operands
    return Work(
        partial(operator, x, operator.pack(weight), bias),
        expected,
        bytes=2 * sum(each.size for each in (*operands, expected)),
        macs=macs,
        unit=unit,
        relative_l2=RELATIVE_L2_BFP16 if unit == "bfp16" else RELATIVE_L2,
    )


def linear(rows, in_features, out_features, unit="bf16"):
    weight = normal(out_features, in_features, seed=1).T
    operands = normal(rows, in_features), weight, normal(out_features)
    operator = Linear(bfp16=unit == "bfp16")
    return _work(operator, operands, product(*operands), rows * weight.size, unit)


def matmul(batch, rows, inner, columns):
    x, w = normal(batch, rows, inner), normal(batch, inner, columns, seed=1)
    expected = product(x, w)
    size = x.size + w.size + expected.size
    return Work(partial(Linear(), x, w), expected, 2 * size, expected.size * inner)


def convolve(x_shape, weight_shape, **settings):
    operands = normal(*x_shape), normal(*weight_shape, seed=1), normal(weight_shape[0])
    expected = convolution(*operands, **settings)
    operator = (Conv1d, Conv2d, Conv3d)[len(x_shape) - 3](**settings)
    unit = "lanes" if settings.get("groups", 1) == x_shape[1] > 1 else "bf16"
    return _work(operator, operands, expected, expected.size * math.prod(weight_shape[1:]), unit)


def transpose(x_shape, weight_shape, **settings):
    operands = normal(*x_shape), normal(*weight_shape, seed=1), normal(weight_shape[1])
    expected = transposed_convolution(*operands, **settings)
    macs = math.prod(x_shape) * math.prod(weight_shape[1:])
    return _work(ConvTranspose(**settings), operands, expected, macs, "bf16")


def _text(shape):
    return "x".join(map(str, shape))


def _linear(layer, *sizes, unit="bf16"):
    return Case("linear", f"{layer}: {_text(sizes)}", partial(linear, *sizes, unit))


def _convolution(layer, x, weight, prepare=convolve, **settings):
    name = "conv_transpose" if prepare is transpose else f"conv{len(x) - 2}d"
    shape = f"{layer}: {_text(x)} by {_text(weight)}"
    return Case(name, shape, partial(prepare, x, weight, **settings))


def _depthwise(layer, x, *kernel, **settings):
    return _convolution(layer, x, (x[1], 1, *kernel), groups=x[1], **settings)


def drawn(seed, rounds):
    """Plausible layers, for which no plan was tuned."""
    pick = random.Random(seed).choice
    for _ in range(rounds):
        inner, outer = (pick(range(512, 4097, 64)) for _ in "kn")
        yield _linear("drawn", pick(range(1, 9)), inner, outer)
        yield _linear("drawn", pick(range(100, 1000)), inner, outer)
        side = pick([16, 20, 24, 32, 40, 48, 64, 80])
        taps, stride = pick([(1, 1), (3, 1), (3, 2)])
        inputs, outputs = (pick(range(2560, 10241, 320)) // side // 8 * 8 for _ in "io")
        x, weight = (pick([1, 4]), inputs, side, side), (outputs, inputs, taps, taps)
        yield _convolution(f"drawn, stride {stride}", x, weight, stride=stride, padding=taps // 2)
        taps = pick([3, 5, 7])
        yield _depthwise("drawn", (1, 4 * inputs, side, side), taps, taps, padding=taps // 2)
        x, weight = (1, 2 * inputs, pick(range(500, 4001, 100))), (2 * outputs, 2 * inputs, taps)
        yield _convolution("drawn", x, weight, padding=taps // 2)


CASES = [
    _linear("Llama 3.2 1B decode", 1, 2048, 8192),
    *(
        _linear("Llama 2 7B decode", 1, *sizes)
        for sizes in [(4096, 4096), (11008, 4096), (4096, 11008)]
    ),
    _linear("SmolLM2 decode", 1, 576, 1536),
    _linear("GPT-2 logits", 1, 768, 50257),
    _linear("Llama 3.2 1B, 64 tokens", 64, 2048, 2048),
    _linear("Llama 3.2 1B prefill", 2048, 2048, 2048),
    _linear("Llama 3.2 1B prefill, bfp16", 2048, 2048, 2048, unit="bfp16"),
    _linear("ViT-B", 197, 768, 3072),
    _linear("Whisper-small", 1500, 768, 768),
    Case("linear", "matmul of 12 heads: 512x64x512", partial(matmul, 12, 512, 64, 512)),
    _convolution("Whisper-small 1", (1, 80, 3000), (768, 80, 3), padding=1),
    _convolution("Whisper-small 2", (1, 768, 3000), (768, 768, 3), stride=2, padding=1),
    _convolution("wav2vec2 1, odd output", (1, 1, 16000), (512, 1, 10), stride=5),
    _convolution("wav2vec2 2, odd input", (1, 512, 3199), (512, 512, 3), stride=2),
    _convolution("wav2vec2 positions", (1, 768, 499), (768, 48, 128), padding=64, groups=16),
    _convolution("HiFi-GAN", (1, 128, 8192), (128, 128, 7), padding=9, dilation=3),
    _depthwise("Mamba 2.8B, causal", (1, 5120, 2048), 4, causal=True),
    _depthwise("LFM2, causal", (1, 2048, 512), 3, causal=True),
    _convolution("ResNet-50 stem", (1, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
    _convolution("ResNet-50", (1, 64, 56, 56), (64, 64, 3, 3), padding=1),
    _convolution("ResNet-50", (1, 64, 56, 56), (256, 64, 1, 1)),
    _convolution("ResNet-50", (1, 256, 14, 14), (256, 256, 3, 3), padding=1),
    _convolution("ResNet-50", (1, 1024, 14, 14), (256, 1024, 1, 1)),
    _convolution("ResNet-50", (1, 512, 7, 7), (512, 512, 3, 3), padding=1),
    _convolution("MobileNetV2", (1, 16, 112, 112), (96, 16, 1, 1)),
    _depthwise("MobileNetV2, stride 2", (1, 96, 112, 112), 3, 3, stride=2, padding=1),
    _depthwise("MobileNetV2", (1, 144, 56, 56), 3, 3, padding=1),
    _depthwise("ConvNeXt-T", (1, 96, 56, 56), 7, 7, padding=3),
    _convolution("ResNeXt-50, 32 groups", (1, 128, 56, 56), (128, 4, 3, 3), padding=1, groups=32),
    _convolution("RegNetY, 8 groups", (1, 192, 28, 28), (192, 24, 3, 3), padding=1, groups=8),
    _convolution("ViT-B patches", (1, 3, 224, 224), (768, 3, 16, 16), stride=16),
    _convolution(
        "Qwen2-VL patches", (1024, 3, 2, 14, 14), (1280, 3, 2, 14, 14), stride=(2, 14, 14)
    ),
    _convolution("VideoMAE patches", (1, 3, 16, 224, 224), (768, 3, 2, 16, 16), stride=(2, 16, 16)),
    _convolution("C3D", (1, 64, 8, 28, 28), (128, 64, 3, 3, 3), padding=1),
    _convolution("HiFi-GAN 1", (1, 512, 256), (512, 256, 16), transpose, stride=8, padding=4),
    _convolution("HiFi-GAN 4", (1, 64, 32768), (64, 32, 4), transpose, stride=2, padding=1),
    _convolution("SAM", (1, 256, 64, 64), (256, 64, 2, 2), transpose, stride=2),
    _convolution("ViTPose", (1, 256, 32, 24), (256, 256, 4, 4), transpose, stride=2, padding=1),
    *drawn(seed=2, rounds=6),
]
