"""`linear` and the convolutions against torch, and their limits against what runs."""

import importlib
import itertools
import math
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import iron_analyze
from iron_analyze import operators
from iron_analyze.emulator.session import emulate
from iron_analyze.operators.common.host import record_copies
from iron_analyze.operators.common.streams import Stream
from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.registry import Operation, load_kernels, match

CLASSES = {
    "linear": "Linear",
    "conv1d": "Conv1d",
    "conv2d": "Conv2d",
    "conv3d": "Conv3d",
    "conv_transpose": "ConvTranspose",
}
SIZES = {1: [1, 2, 5, 16, 33, 257, 1000], 2: [1, 2, 7, 8, 14, 17, 45], 3: [1, 2, 5, 8]}


def load(kind, module="op"):
    found = importlib.import_module(f"iron_analyze.operators.{kind}.{module}")
    return getattr(found, CLASSES[kind] if module == "op" else "reference")


def in_torch(kind, *operands, **settings):
    tensors = [torch.from_numpy(operand.astype(np.float32)) for operand in operands]
    return getattr(F, f"{kind}{tensors[0].ndim - 2}d" if "transpose" in kind else kind)(
        *tensors, **settings
    ).numpy()


def random_convolution(kind, rng):
    rank = rng.choice([1, 2]) if kind == "conv_transpose" else int(kind[4])

    def each(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    groups = rng.choice([1, 1, 1, 2, 3, 8, 19])
    inputs, outputs = (rng.choice([1, 2] if groups > 3 else [1, 3, 8, 9, 40]) for _ in "io")
    settings = {
        "stride": each(1, 1, 1, 2, 2, 3, 8),
        "padding": each(0, 0, 1, 1, 2, 9),
        "dilation": each(1, 1, 1, 2, 3),
        "groups": groups,
    }
    kernel = each(*[1, 1, 2, 3, 3, 4, 7, 9][: 6 if rank == 3 else 8])
    weight = (groups * outputs, inputs, *kernel)
    if kind == "conv_transpose":
        weight = (groups * inputs, outputs, *kernel)
        settings["output_padding"] = [rng.randrange(stride) for stride in settings["stride"]]
    x = normal(rng.choice([1, 1, 2, 3]), groups * inputs, *each(*SIZES[rank]))
    return (x, normal(*weight, seed=1), normal(groups * outputs)), settings


@pytest.mark.parametrize("kind", list(CLASSES)[1:])
def test_random_convolutions_equal_torch(kind, device):
    rng, ran = random.Random(f"{kind} {device}"), 0
    while ran < 5:
        operands, settings = random_convolution(kind, rng)
        operator = load(kind)(**settings)
        try:
            expected = in_torch(kind, *operands, **settings)
        except RuntimeError:
            with pytest.raises(ValueError, match=r"kernel spans|leaves no output"):
                operator(*operands)
            continue
        if 0 < expected.size < 200_000:
            assert_close(load(kind, "reference")(*operands, **settings), expected, 1e-5)
            assert_close(operator(*operands), expected)
            ran += 1


def test_random_products_equal_torch(device):
    rng = random.Random(device)
    for _ in range(12):
        rows, inner, columns = (rng.choice([1, 2, 7, 64, rng.randint(1, 500)]) for _ in "mkn")
        batch = rng.choice([(), (), (3,)])
        x, w = normal(*batch, rows, inner), normal(*batch, inner, columns, seed=1)
        bias = rng.choice([None, normal(columns)])
        left, right = (torch.from_numpy(each.astype(np.float32)) for each in (x, w))
        expected = (left @ right).numpy() + (0 if bias is None else bias.astype(np.float32))
        assert_close(load("linear")()(x, w, bias), expected)


def corners(kind):
    """The largest settings that each entry of operator.toml allows, and then each one past them."""
    path = Path(operators.__file__).with_name(kind) / "operator.toml"
    for entry in tomllib.loads(path.read_text())["kernel"]:
        largest = {name: entry["limits"][name]["max"] for name in ("kernel", "dilation", "stride")}
        yield largest
        yield largest | {"stride": 1}
        yield from (largest | {name: value + 1} for name, value in largest.items())


@pytest.mark.parametrize("kind", list(CLASSES)[1:])
def test_what_check_accepts_runs_and_the_rest_is_refused(kind, device):
    kernels, rank = load_kernels(["bundled"]), {"conv2d": 2, "conv3d": 3}.get(kind, 1)
    accepted = []
    for corner, axis in itertools.product(corners(kind), {0, rank - 1}):
        sizes = {
            name: [value if i == axis else 1 for i in range(rank)] for name, value in corner.items()
        }
        operation = Operation(kind, sizes | {"rank": rank})
        kernel = sizes.pop("kernel")
        lengths = [(k - 1) * d + 1 + 2 * s for k, d, s in zip(kernel, *sizes.values(), strict=True)]
        x = normal(1, 2, *([3] if kind == "conv_transpose" else lengths))
        weight, operator = normal(2, 2, *kernel), load(kind)(**sizes)
        accepted.append(match(operation, kernels, device).status == "native")
        if accepted[-1]:
            assert_close(operator(x, weight), in_torch(kind, x, weight, **sizes))
        else:
            with pytest.raises(ValueError, match=f"{kind} needs"):
                operator(x, weight)
    assert any(accepted)
    assert not all(accepted)


@pytest.mark.parametrize(
    ("x", "weight", "settings", "copied"),
    [
        ((1, 64, 28, 28), (64, 64, 3, 3), {"padding": 1}, 0),
        ((1, 96, 28, 28), (96, 1, 7, 7), {"padding": 3, "groups": 96}, 0),
        ((1, 8, 1, 1001), (8, 1, 1, 2), {"groups": 8}, 0),
        ((1, 8, 1, 9001), (8, 1, 1, 2), {"groups": 8}, 8 * 9001),
        ((1, 8, 1, 9000), (16, 8, 1, 2), {}, 16 * 8999),
    ],
)
def test_the_host_copies_only_long_rows_of_odd_length(x, weight, settings, copied):
    with emulate("npu2"), record_copies() as copies:
        load("conv2d")(**settings)(normal(*x), normal(*weight))
    assert sum(copies) == 4 * copied


def visited(offset, loops):
    grids = np.ix_(*(np.arange(count) * stride for count, stride in loops))
    return (offset + sum(grids)).ravel()


def test_descriptors_visit_what_the_loops_do():
    rng = random.Random(0)
    for _ in range(200):
        counts, strides = [1, 2, 3, 70, 1030], [0, 2, 6, 4100, 2**22]
        loops = [(rng.choice(counts), rng.choice(strides)) for _ in range(rng.randrange(5))]
        loops = (*loops, (rng.choice([2, 6, 2048, 4106]), 1))
        if math.prod(count for count, _ in loops) < 200_000:
            parts = [visited(*each) for each in Stream(4, loops, ((0,),)).descriptors()]
            np.testing.assert_array_equal(np.concatenate(parts), visited(4, loops))


@pytest.mark.parametrize(
    "model", ["resnet", "mobilenet_v2", "convnext", "vivit", "wav2vec2", "mamba", "encodec"]
)
def test_check_finds_an_operator_for_every_convolution_and_product(model):
    for device in ("npu1", "npu2"):
        found = iron_analyze.check(model, device=device).to_dict()["operations"]
        ours = [each for each in found if each["kind"] in CLASSES]
        assert any(each["kind"].startswith("conv") for each in ours)
        assert {each["status"] for each in ours} == {"native"}
