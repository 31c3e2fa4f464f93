"""Reductions, pools and norms against torch and transformers, and their limits against runs."""

import importlib
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import iron_analyze
from iron_analyze.emulator.devices import NPUS
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate
from iron_analyze.operators.common.host import record_copies
from iron_analyze.operators.common.pooling.testing import CASES
from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.registry import Operation, load_kernels, match
from iron_analyze.scaffolding import bundled_norms

KINDS = {"reduce", "max_pool", "avg_pool", "group_norm"}
SIZES = {1: [1, 2, 31, 64, 257, 9001], 2: [1, 2, 7, 14, 33, 130], 3: [1, 2, 5, 16]}
IN_TORCH = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "l2_norm": lambda x, dim: torch.linalg.vector_norm(x, 2, dim),
    "var": torch.var,
}


def load(name, module="op"):
    found = importlib.import_module(f"iron_analyze.operators.{name}.{module}")
    return getattr(found, name.title().replace("_", "") if module == "op" else "reference")


def tensor(array):
    return torch.from_numpy(array.astype(np.float64))


def is_accepted(kind, device, **attributes):
    found = match(Operation(kind, attributes), load_kernels(["bundled"]), device)
    return found.status == "native"


def compare(actual, expected, exact):
    if exact:
        np.testing.assert_array_equal(actual.astype(float), expected, strict=True)
    else:
        assert_close(actual, expected)


def pool_in_torch(kind, x, **settings):
    names = {"kernel": "kernel_size", "divisor": "divisor_override"}
    function = getattr(F, f"{'adaptive_' * ('output_size' in settings)}{kind}{x.ndim - 2}d")
    return function(
        tensor(x), **{names.get(key, key): each for key, each in settings.items()}
    ).numpy()


@pytest.mark.parametrize("kind", ["max_pool", "avg_pool"])
def test_the_pools_references_equal_torch(kind):
    for shape, settings in CASES:
        x = normal(*shape)
        expected = pool_in_torch(kind, x, **settings)
        np.testing.assert_allclose(load(kind, "reference")(x, **settings), expected, atol=1e-12)


def random_pool(kind, rng):
    rank = rng.choice([1, 2, 2, 3])

    def each(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    shape = (rng.choice([1, 2]), rng.choice([1, 3, 8, 35]), *each(*SIZES[rank]))
    if rng.random() < 0.25:
        return shape, {"output_size": each(1, 2, 3, 7, 20)}
    kernel = each(1, 2, 2, 3, 3, 5, 13, 100, 3000)
    settings = {
        "kernel": kernel,
        "stride": each(1, 1, 2, 2, 3, 50, 5000),
        "padding": [rng.choice([0, size // 2, rng.randint(0, size // 2)]) for size in kernel],
        "ceil_mode": rng.random() < 0.5,
    }
    if kind == "max_pool":
        return shape, settings | {"dilation": each(1, 1, 1, 2, 3, 128, 129)}
    divisor = {"divisor": 5} if rank > 1 and rng.random() < 0.2 else {}
    return shape, settings | divisor | {"count_include_pad": rng.random() < 0.5}


@pytest.mark.parametrize("kind", ["max_pool", "avg_pool"])
def test_pools_that_check_accepts_run(kind, device, cases=15):
    rng, ran = random.Random(f"{kind} {device}"), 0
    while ran < cases:
        shape, settings = random_pool(kind, rng)
        if math.prod(shape) > 100_000:
            continue
        x, operator = normal(*shape), load(kind)(**settings)
        try:
            expected = pool_in_torch(kind, x, **settings)
        except RuntimeError:
            continue
        np.testing.assert_allclose(load(kind, "reference")(x, **settings), expected, atol=1e-12)
        attributes = {"rank": x.ndim - 2, "dilation": [1], "adaptive": "output_size" in settings}
        if is_accepted(kind, device, **attributes | settings):
            compare(operator(x), expected, exact=kind == "max_pool")
            ran += 1
        else:
            with pytest.raises(ValueError, match=f"{kind} needs"):
                operator(x)


def test_the_most_dilated_window_runs(device):
    x, settings = normal(1, 2, 40_001), {"kernel": 300, "stride": 77, "dilation": 128}
    assert is_accepted("max_pool", device, rank=1, dilation=[128])
    assert not is_accepted("max_pool", device, rank=1, dilation=[129])
    compare(load("max_pool")(**settings)(x), load("max_pool", "reference")(x, **settings), True)


def test_reductions_that_check_accepts_run(device, cases=25):
    rng = random.Random(device)
    for _ in range(cases):
        shape = [
            rng.choice([1, 1, 2, 33, rng.randint(1, 300), rng.randint(1, 30_000)]) for _ in "owi"
        ]
        while math.prod(shape) > 500_000:
            shape[rng.randrange(3)] = rng.randint(1, 9)
        function, x = rng.choice(list(IN_TORCH)), normal(*shape)
        operator = load("reduction")(function=function)
        if is_accepted(
            "reduce", device, function=function, rows=shape[0] * shape[2], width=shape[1]
        ):
            compare(
                operator(x), IN_TORCH[function](tensor(x), 1).numpy(), function in ("max", "min")
            )
        else:
            with pytest.raises(ValueError, match="reduction needs"):
                operator(x)


def test_a_reduction_uses_the_columns_that_it_is_given(device):
    for columns in range(1, NPUS[device].columns + 1):
        with record_launches() as launches:
            load("reduction")(columns=columns)(normal(64, 64))
        assert len({core.column for core in launches[0].cores}) == columns


def test_group_norms_that_check_accepts_run(device, cases=12):
    rng, ran = random.Random(device), 0
    while ran < cases:
        groups, each = rng.choice([1, 2, 3, 32, 75]), rng.choice([1, 1, 2, 5, 64, 4001])
        size = rng.choice([1, 2, 49, 64, rng.randint(1, 500), rng.randint(1, 300_000)])
        shape = (rng.choice([1, 3]), groups * each, size)
        if each * size > 1 and math.prod(shape) < 600_000 and shape[1] <= 65_536:
            operands = normal(*shape), normal(shape[1], seed=1), normal(shape[1], seed=2)
            x, weight, bias = map(tensor, operands)
            expected = F.group_norm(x, groups, weight, bias).numpy()
            assert is_accepted("group_norm", device, channels=shape[1], group_size=each * size)
            assert_close(load("group_norm", "reference")(*operands, groups=groups), expected, 1e-9)
            assert_close(load("group_norm")(groups=groups)(*operands), expected)
            ran += 1


def test_the_largest_groups_have_a_plan(device):
    from iron_analyze.operators.common.plan import Machine
    from iron_analyze.operators.group_norm.tiling import plan_group_norm

    assert not is_accepted("group_norm", device, channels=1, group_size=2**23 + 1)
    for size, channel in [(2**23, 128), (65_535, 1), (65_535 * 65, 65), (2**23 - 1, 2**23 - 1)]:
        assert is_accepted("group_norm", device, channels=size // channel, group_size=size)
        assert plan_group_norm(3, size, channel, Machine.current()).fits


@pytest.mark.parametrize(
    ("name", "settings", "shapes", "copied"),
    [
        ("max_pool", {"kernel": 3, "stride": 2, "padding": 1}, [(1, 64, 112, 112)], False),
        ("avg_pool", {"kernel": 3, "stride": 1, "padding": 1}, [(1, 512, 7, 7)], False),
        ("avg_pool", {"output_size": 1}, [(1, 5, 175, 175)], False),
        ("group_norm", {"groups": 4}, [(1, 4, 31_999)], False),
        ("rms_norm", {"eps": 1e-6}, [(3, 5120), (5120,)], False),
        ("rms_norm", {"eps": 1e-6}, [(3, 40_001), (40_001,)], True),
    ],
)
def test_host_copies_are_counted(name, settings, shapes, copied):
    with emulate("npu2"), record_copies() as copies:
        load(name)(**settings)(*(normal(*shape) for shape in shapes))
    assert bool(copies) == copied


def test_the_wide_norms_are_what_the_generator_writes():
    files = bundled_norms.generated_files()
    stale = [path for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert len(files) == 8
    assert not stale, f"run python -m {bundled_norms.__name__}"


def test_the_wide_norms_references_equal_transformers():
    from transformers.models.cohere.modeling_cohere import CohereLayerNorm
    from transformers.models.phi3.modeling_phi3 import Phi3RMSNorm
    from transformers.models.qwen3.modeling_qwen3 import Qwen3RMSNorm

    x = normal(3, 5120, scale=0.01).astype(np.float32) + 0.01
    layers = {
        Phi3RMSNorm: "rms",
        Qwen3RMSNorm: "rms",
        CohereLayerNorm: "layer",
        torch.nn.LayerNorm: "layer",
    }
    for make, kind in layers.items():
        layer = make(5120, eps=1e-4).requires_grad_(False)
        weights = [
            each.copy_(tensor(normal(5120, seed=i))).numpy()
            for i, each in enumerate(layer.parameters())
        ]
        expected = layer(torch.from_numpy(x)).numpy()
        assert_close(load(f"{kind}_norm", "reference")(x, *weights, eps=1e-4), expected, 1e-5)


@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        ("rms_norm(x, 1e-06) * w", "rms_norm"),
        ("layer_norm(x, 1e-05) * w", "layer_norm"),
        ("layer_norm(x, 1e-12) * w + w2", "layer_norm"),
    ],
)
def test_check_accepts_wide_norms(formula, kind):
    operands = {"x": "full", "w": "row"} | ({"w2": "row"} if "w2" in formula else {})
    for device in NPUS:
        for width in (4096, 4097, 5120, 40_001):
            sizes = {"rows": 3, "width": width, "size": 3 * width}
            accepted = is_accepted(kind, device, formula=formula, operands=operands, **sizes)
            assert accepted == (width > 4096 or kind == "layer_norm")


@pytest.mark.parametrize("model", ["resnet", "convnext", "poolformer"])
def test_check_finds_an_operator_for_every_pool_reduction_and_group_norm(model):
    for device in NPUS:
        found = iron_analyze.check(model, device=device).to_dict()["operations"]
        assert {each["status"] for each in found if each["kind"] in KINDS} == {"native"}
