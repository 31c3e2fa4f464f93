"""Reductions, pools and norms at the sizes of real layers."""

from functools import partial

from benchmarks.operators.measuring import Case, Work
from iron_analyze.operators.avg_pool.op import AvgPool
from iron_analyze.operators.avg_pool.reference import reference as avg_pool
from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.group_norm.op import GroupNorm
from iron_analyze.operators.group_norm.reference import reference as group_norm
from iron_analyze.operators.layer_norm.op import LayerNorm
from iron_analyze.operators.layer_norm.reference import reference as layer_norm
from iron_analyze.operators.max_pool.op import MaxPool
from iron_analyze.operators.max_pool.reference import reference as max_pool
from iron_analyze.operators.reduction.op import Reduction
from iron_analyze.operators.reduction.reference import reference as reduction
from iron_analyze.operators.rms_norm.op import RmsNorm
from iron_analyze.operators.rms_norm.reference import reference as rms_norm

#: The class, the reference, and the axis of x along which each further operand lies.
OPERATORS = {
    "reduction": (Reduction, reduction, ()),
    "max_pool": (MaxPool, max_pool, ()),
    "avg_pool": (AvgPool, avg_pool, ()),
    "group_norm": (GroupNorm, group_norm, (1, 1)),
    "rms_norm": (RmsNorm, rms_norm, (-1,)),
    "layer_norm": (LayerNorm, layer_norm, (-1, -1)),
}


def prepare(name, shape, settings):
    operator, reference, axes = OPERATORS[name]
    weights = [normal(shape[axis], seed=seed) for seed, axis in enumerate(axes)]
    operands = normal(*shape), *weights
    expected = reference(*operands, **settings)
    size = sum(each.size for each in (*operands, expected))
    return Work(partial(operator(**settings), *operands), expected, 2 * size)


def case(name, layer, *shape, **settings):
    return Case(
        name, f"{layer}: {'x'.join(map(str, shape))}", partial(prepare, name, shape, settings)
    )


_STEM = {"kernel": 3, "stride": 2, "padding": 1}
_MIXER = {"kernel": 3, "stride": 1, "padding": 1, "count_include_pad": False}

CASES = [
    case("reduction", "ConvNeXt-T head, mean", 768, 49, function="mean"),
    case("reduction", "ViT-B tokens, mean", 1, 197, 768, function="mean"),
    case("reduction", "BERT sentences, mean", 8, 512, 1024, function="mean"),
    case("reduction", "ConvNeXt V2, norm", 1, 3136, 384, function="l2_norm"),
    case("reduction", "ConvNeXt V2, norm", 1, 49, 3072, function="l2_norm"),
    case("reduction", "WavLM heads, mean, odd inner size", 1, 12, 249_001, function="mean"),
    case("reduction", "Llama 3 logits, max", 1, 128_256, function="max"),
    case("reduction", "Rows, sum", 2048, 4096, function="sum"),
    case("max_pool", "ResNet-50, k3 s2 p1", 1, 64, 112, 112, **_STEM),
    case("max_pool", "DETR, k3 s2 p1", 1, 64, 400, 532, **_STEM),
    case("max_pool", "BiT, k3 s2", 1, 64, 114, 114, kernel=3, stride=2),
    case("max_pool", "VGG, k2 s2", 1, 64, 224, 224, kernel=2),
    case("max_pool", "VGG, k2 s2", 1, 512, 14, 14, kernel=2),
    case("max_pool", "AlexNet, k3 s2", 1, 64, 55, 55, kernel=3, stride=2),
    case("max_pool", "Inception v3, k3 s2, odd planes", 1, 64, 147, 147, kernel=3, stride=2),
    case("max_pool", "YOLO, k5 s1 p2", 1, 256, 20, 20, kernel=5, stride=1, padding=2),
    case("max_pool", "C3D, k2 s2", 1, 128, 16, 56, 56, kernel=2),
    case("avg_pool", "PoolFormer, k3 s1 p1", 1, 64, 56, 56, **_MIXER),
    case("avg_pool", "PoolFormer, k3 s1 p1", 1, 128, 28, 28, **_MIXER),
    case("avg_pool", "PoolFormer, k3 s1 p1", 1, 320, 14, 14, **_MIXER),
    case("avg_pool", "PoolFormer, k3 s1 p1", 1, 512, 7, 7, **_MIXER),
    case("avg_pool", "DenseNet, k2 s2", 1, 128, 56, 56, kernel=2),
    case("avg_pool", "Qwen2-Audio, k2 s2", 1, 1280, 1500, kernel=2),
    case("avg_pool", "UPerNet, adaptive to 6x6", 1, 2048, 16, 16, output_size=6),
    case("avg_pool", "ResNet-50, global", 1, 2048, 7, 7, output_size=1),
    case("avg_pool", "RegNet, global", 1, 512, 24, 24, output_size=1),
    case("avg_pool", "EfficientNet-B7, global", 1, 288, 75, 75, output_size=1),
    case("avg_pool", "EfficientNet-B7, global", 1, 32, 300, 300, output_size=1),
    case("group_norm", "PoolFormer, 1 group", 1, 64, 56, 56, groups=1),
    case("group_norm", "PoolFormer, 1 group", 1, 320, 14, 14, groups=1),
    case("group_norm", "PoolFormer, 1 group", 1, 512, 7, 7, groups=1),
    case("group_norm", "wav2vec2, 512 groups", 1, 512, 31_999, groups=512),
    case("group_norm", "BiT, 32 groups", 1, 256, 56, 56, groups=32),
    case("group_norm", "BiT, 32 groups", 1, 256, 14, 14, groups=32),
    case("group_norm", "BiT, 32 groups", 1, 2048, 7, 7, groups=32),
    case("group_norm", "Stable Diffusion U-Net, 32 groups", 2, 320, 64, 64, groups=32),
    case("group_norm", "Stable Diffusion VAE, 32 groups", 1, 256, 256, 256, groups=32),
    case("group_norm", "1 group, larger than L2", 1, 64, 256, 256, groups=1),
    case("rms_norm", "Phi-4 and Qwen3-32B prefill", 2048, 5120),
    case("rms_norm", "Phi-4 and Qwen3-32B decode", 1, 5120),
    case("rms_norm", "Llama 3 70B prefill", 512, 8192),
    case("rms_norm", "Llama 3.1 405B prefill, long rows", 512, 16_384),
    case("layer_norm", "Falcon-7B prefill", 2048, 4544),
    case("layer_norm", "GPT-NeoX-20B prefill", 512, 6144),
    case("layer_norm", "Falcon-40B prefill, long rows", 512, 8192),
]
