"""Seeded random geometries, each run with a plain body and compared with torch."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from iron_analyze import IronAnalyzeError
from iron_analyze.registry import Operation, Tensor
from iron_analyze.scaffolding.tiled import tiling_of
from iron_analyze.scaffolding.tiled.files import operator_files
from iron_analyze.scaffolding.tiled.tiling import families
from tests.scaffolding import bodies
from tests.scaffolding.folders import imported, write_body


def normal(*shape, mean=0):
    return (mean + torch.randn(shape)).bfloat16().float()


def operation_of(kind, attributes, operands, result):
    inputs = tuple(Tensor(tuple(each.shape), "bfloat16") for each in operands)
    return Operation(kind, attributes, inputs, (Tensor(tuple(result.shape), "bfloat16"),))


def assert_computes(folder, kind, attributes, body, operands, expected):
    operation = operation_of(kind, attributes, operands, expected)
    (family,) = families([operation])
    for name, text in operator_files(family, "layer", "a test").items():
        (folder / name).write_text(text)
    write_body(folder, body)
    with imported(folder, "op") as op:
        actual = op.Layer()(*(each.numpy().astype(bfloat16) for each in operands))
    (tiling, *_) = tiling_of([operation], "npu2")
    assert sum(tiling.l1.values()) <= 64 * 1024
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype(np.float32), expected, rtol=2**-7, atol=1e-3)


def window(seed, rank):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    kernel, stride, dilation = ([rng.randint(1, most) for _ in range(rank)] for most in (4, 3, 2))
    padding = [rng.randint(0, taps // 2) for taps in kernel]
    lengths = [rng.randint(7, 10) for _ in range(rank - 1)] + [rng.randint(7, 220)]
    attributes = {"rank": rank, "batch": 2, "kernel": kernel, "taps": math.prod(kernel)}
    return attributes | {"stride": stride, "dilation": dilation, "padding": padding}, lengths


@pytest.mark.parametrize("seed", range(9))
def test_convolutions(tmp_path, seed):
    rank, form = seed % 3 + 1, ("dense", "depthwise", "transposed")[seed // 3]
    a, lengths = window(seed, rank)
    groups, inputs, outputs = (140, 1, 1) if form == "depthwise" else (1 + seed % 2, 5, 70 // rank)
    x, bias = normal(2, groups * inputs, *lengths), normal(groups * outputs)
    more = [step - 1 if form == "transposed" else 0 for step in a["stride"]]
    end = [side + (seed % 2 and form != "transposed") for side in a["padding"]]
    if form == "transposed":
        kind, weight = "conv_transpose", normal(groups * inputs, outputs, *a["kernel"])
        settings = a["stride"], a["padding"], more, groups, a["dilation"]
        expected = getattr(F, f"conv_transpose{rank}d")(x, weight, bias, *settings)
    else:
        kind, weight = f"conv{rank}d", normal(groups * outputs, inputs, *a["kernel"])
        padded = F.pad(x, np.array([a["padding"], end]).T[::-1].ravel().tolist())
        expected = getattr(F, kind)(padded, weight, bias, a["stride"], 0, a["dilation"], groups)
    a |= {"in_channels": groups * inputs, "out_channels": groups * outputs, "groups": groups}
    a |= {"grouping": form, "bias": True, "causal": False}
    a |= {"padding_end": end, "output_padding": more}
    body = bodies.DEPTHWISE if form == "depthwise" else bodies.CONVOLUTION
    assert_computes(tmp_path, kind, a, body, [x, weight, bias], expected)


@pytest.mark.parametrize("seed", range(6))
def test_pools(tmp_path, seed):
    rank, kind = seed % 3 + 1, ("max_pool", "avg_pool")[seed % 2]
    a, lengths = window(20 + seed, rank)
    a |= {"channels": 140, "adaptive": False, "divisor": None}
    a |= {"ceil_mode": seed > 1, "count_include_pad": seed != 3}
    x, pool = normal(2, 140, *lengths, mean=-2), getattr(F, f"{kind}{rank}d")
    if kind == "max_pool":
        body, flags = bodies.MAX_POOL, (a["dilation"], a["ceil_mode"])
    else:
        body, flags = bodies.AVG_POOL, (a["ceil_mode"], a["count_include_pad"])
        a["dilation"] = [1] * rank
    expected = pool(x, a["kernel"], a["stride"], a["padding"], *flags)
    assert_computes(tmp_path, kind, a, body, [x], expected)


@pytest.mark.parametrize("shape", [(150, 700, 1), (3, 45, 2100)])
def test_reductions(tmp_path, shape):
    outer, width, inner = shape
    x = normal(*shape)
    attributes = {"function": "mean", "rows": outer * inner, "width": width, "inner": inner}
    body = bodies.MEAN_OF_ROWS if inner == 1 else bodies.MEAN_OF_COLUMNS
    assert_computes(tmp_path, "reduce", attributes, body, [x], x.mean(1))


def test_group_norm(tmp_path):
    operands = [normal(2, 21, 33, 25), normal(21), normal(21)]
    attributes = {"channels": 21, "groups": 3, "group_size": 5775, "eps": 0.1, "affine": True}
    expected = F.group_norm(operands[0], 3, *operands[1:], eps=0.1)
    assert_computes(tmp_path, "group_norm", attributes, bodies.GROUP_NORM, operands, expected)


def test_the_general_form(tmp_path):
    x = normal(3, 5, 1000)
    attributes = {"function": "constant_pad_nd", "size": 15150, "run": 1}
    assert_computes(tmp_path, "copy", attributes, bodies.PAD, [x], F.pad(x, (3, 7)))


def test_a_formula_that_is_not_compiled(tmp_path):
    x, w, y = normal(40, 999), normal(999), normal(40, 1)
    attributes = {"formula": "x * w + y", "operands": {"x": "full", "w": "row", "y": "column"}}
    attributes |= {"rows": 40, "width": 999}
    assert_computes(tmp_path, "pointwise", attributes, bodies.MULTIPLY_ADD, [x, w, y], x * w + y)


def test_a_layer_too_wide_for_any_tile_is_refused():
    attributes = {"batch": 1, "tokens": 8, "channels": 64, "state_size": 4096, "gate": False}
    with pytest.raises(IronAnalyzeError, match="a core has 65,536"):
        tiling_of([Operation("selective_scan", attributes)], "npu2")
