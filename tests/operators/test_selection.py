"""Top-k and copies of single elements: traced torch calls run on them wherever `check` says so."""

import random
import tomllib
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from transformers.models.deepseek_v32.modeling_deepseek_v32 import select_topk_indices

from iron_analyze import operators
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate
from iron_analyze.operators.common.host import record_copies
from iron_analyze.operators.top_k.reference import reference as top_k
from iron_analyze.registry import load_kernels, match
from iron_analyze.running.catalogue import Catalogue
from iron_analyze.running.execution import Execution, Tally
from iron_analyze.scan.recognise.grouping import group_calls
from iron_analyze.scan.trace.recorder import Recorder, activation
from iron_analyze.scan.traced import operation_of

DEVICES = ["npu1", "npu2"]
KERNELS = load_kernels(["iron", "bundled"])


def order(count):
    """A permutation that is known while tracing."""
    return torch.arange(count).mul(0.77).sin().argsort()


def written(x):
    result = x.clone()
    result[..., 1:] = x[..., :-1]
    return result


def put(x):
    result = x.clone()
    result[..., order(x.shape[-1])[:2]] = x[..., :2]
    return result


def everywhere(index, x):
    return index.expand(*x.shape[:-1], -1)


def chequered(x):
    return torch.arange(x.numel()).view(x.shape) % 3 == 0


# Each takes a tensor of three axes, whose last is odd and at least 3.
COPIES = {
    "cat": lambda x: torch.cat([x, x[..., :1], x.mT.clone().mT], -1),
    "stack": lambda x: torch.stack([x[..., 1::2], x[..., :-1:2]], -1),
    "repeat": lambda x: x.repeat(1, 2, 3),
    "roll": lambda x: x.roll(2, -1),
    "flip": lambda x: x.flip(1, 2),
    "im2col": lambda x: functional.unfold(x[None], 3, padding=1, stride=2),
    "constant_pad_nd": lambda x: functional.pad(x, (3, -1), value=-2.5),
    "reflection_pad1d": lambda x: functional.pad(x, (1, 2), "reflect"),
    "reflection_pad2d": lambda x: functional.pad(x, (1, 2, 0, 0), "reflect"),
    "replication_pad1d": lambda x: functional.pad(x, (5, 0), "replicate"),
    "replication_pad2d": lambda x: functional.pad(x, (1, 0, 2, 1), "replicate"),
    "gather": lambda x: x.gather(2, order(x.numel()).view(x.shape) % x.shape[2]),
    "index": lambda x: x[..., order(x.shape[2])],
    "index_select": lambda x: x.index_select(2, order(x.shape[2])[1:]),
    "write": written,
    "scatter": lambda x: x.scatter(2, everywhere(order(x.shape[2])[:2], x), -torch.inf),
    "index_put": put,
    "index_copy": lambda x: x.index_copy(2, order(x.shape[2])[:2], x[..., :2]),
    "masked_scatter": lambda x: x.masked_scatter(chequered(x), x),
}


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def traced(function, *inputs, earlier=False):
    """The calls of `function`, and its results. With `earlier`, a past pass made the first."""
    stand_ins = [activation(tuple(x.shape), x.dtype) for x in inputs]
    for stand_in, x in zip(stand_ins, inputs, strict=True):
        stand_in.use.value.data = x.flatten()
    recorder = Recorder()
    with recorder:
        if earlier:
            stand_ins[0] = stand_ins[0].clone()
            recorder.nodes = []
        results = function(*stand_ins)
    return recorder.nodes, [r.use for r in (results if isinstance(results, tuple) else [results])]


def checked(nodes, device="npu2"):
    """The one operation that is not the host's, and its match."""
    groups = [g for g in group_calls(nodes) if g.kind in ("copy", "select")]
    (operation,) = [operation_of(group) for group in groups]
    return operation, match(operation, KERNELS, device)


def executed(nodes, results, device):
    """The results, and the kernels that made them."""
    tally = Tally()
    with emulate(device):
        execution = Execution(nodes, Catalogue([], device), tally)
        execution.run([use.value for use in results])
    return [execution.get(use) for use in results], {p.kernel for p in tally.calls if p.kernel}


def assert_runs_on_rearrange(name, function, inputs, device, earlier=False):
    nodes, results = traced(function, *inputs, earlier=earlier)
    operation, found = checked(nodes, device)
    assert operation.attributes["function"] == name
    assert (found.status, found.kernels[0].id) == ("native", "bundled.rearrange")
    with record_copies() as host_copies:
        (result,), kernels = executed(nodes, results, device)
    assert kernels == {"bundled.rearrange"}
    assert host_copies == []
    assert torch.equal(result, function(*inputs).float())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", COPIES)
def test_every_copy_that_check_accepts_runs(name, device):
    sizes = random.Random(f"{name} {device}")
    for most in (4, 40, 3000):
        width = 2 * sizes.randint(1, most) + 1
        x = normal(sizes.randint(1, 3), sizes.randint(1, min(70, 9000 // width)), width)
        assert_runs_on_rearrange(name, COPIES[name], [x], device)


def test_a_state_of_odd_length_is_appended_to():
    inputs = [normal(1, 300, 3), normal(1, 300, 1)]
    assert_runs_on_rearrange("cache append", lambda *x: torch.cat(x, -1), inputs, "npu2", True)


def test_no_copy_is_claimed_that_is_not_tested():
    entry = Path(operators.__file__).with_name("rearrange") / "operator.toml"
    (kernel,) = tomllib.loads(entry.read_text())["kernel"]
    assert set(kernel["limits"]["function"]["one_of"]) == {*COPIES, "cache append"}


def test_a_copy_of_whole_words_is_left_to_dma():
    inputs = [normal(1, 2, 5, 64), normal(1, 2, 1, 64)]
    nodes, results = traced(lambda *x: torch.cat(x, 2), *inputs, earlier=True)
    assert checked(nodes)[1].kernels[0].id == "iron.Copy"
    with record_launches() as launches:
        (result,), kernels = executed(nodes, results, "npu2")
    assert (launches, kernels) == ([], set())
    assert torch.equal(result, torch.cat(inputs, 2).float())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(12))
def test_every_top_k_that_check_accepts_runs(seed, device):
    sizes = random.Random(f"{seed} {device}")
    width = sizes.randint(1, sizes.choice([40, 700, 5000, 20_000]))
    k, largest = sizes.randint(1, min(width, sizes.choice([8, 600, 5000]))), seed % 3 > 0
    shape = (sizes.randint(1, min(40, 40_000 // width)), width, *[1] * (seed % 2))
    x = normal(*shape, dtype=sizes.choice([torch.bfloat16, torch.float32]))
    nodes, results = traced(lambda x: tuple(x.topk(k, 1, largest)), x)
    operation, found = checked(nodes, device)
    wanted = {"rows": shape[0], "width": width, "inner": 1, "k": k, "smallest": not largest}
    assert wanted.items() <= operation.attributes.items()
    assert found.status == "native"
    (values, indices), kernels = executed(nodes, results, device)
    assert kernels == {"bundled.top_k"}
    assert torch.equal(values, x.topk(k, 1, largest).values.float())
    assert torch.equal(indices, x.sort(dim=1, descending=largest, stable=True).indices[:, :k])


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_is_stable(descending):
    x = normal(3, 196).round()
    nodes, results = traced(lambda x: x.sort(descending=descending, stable=True).indices, x)
    (indices,), kernels = executed(nodes, results, "npu2")
    assert kernels == {"bundled.top_k"}
    assert torch.equal(indices, x.sort(descending=descending, stable=True).indices)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.topk(2, 0).values, "inner at most 1, found 6"),
        (lambda x: x.median(1).values, "function topk or sort, found median"),
        (lambda x: x.argmax(), "found argmax"),
        (lambda x: torch.bucketize(x, torch.arange(3.0)), "found bucketize"),
    ],
)
def test_other_selections_are_not_claimed(function, reason):
    _, found = checked(traced(function, normal(4, 6))[0])
    assert found.status == "missing"
    assert reason in found.reason


def test_the_reference_chooses_as_the_indexer_does():
    scores = normal(9, 40, dtype=torch.float32).round()
    scores.masked_fill_(torch.arange(40) > 4 * torch.arange(9)[:, None], -torch.inf)
    values, indices = map(torch.from_numpy, top_k(scores.numpy(), 16))
    wanted = select_topk_indices(scores, 16, deterministic=True)
    assert torch.equal(indices.long().masked_fill(values.isinf(), -1), wanted)
