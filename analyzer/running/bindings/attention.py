"""Attention."""

import itertools
from collections.abc import Collection

import torch

from iron_analyze.running.launcher import Launcher
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.recognise.masks import HIDDEN
from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.graph import Node, Origin, Value, whole


class _OnZeroScores(Replay):
    """What is done to scores of zero is what the model adds to its scores."""

    def __init__(self, steps: Collection[Node], outer: Replay) -> None:
        super().__init__()
        self.steps, self.outer = steps, outer

    def is_leaf(self, value: Value) -> bool:
        return value.node not in self.steps

    def leaf(self, value: Value) -> torch.Tensor:
        return self.outer.storage(value)


def attention(group: Group, values: Replay, launch: Launcher) -> None:
    sizes, (scoring, weighing) = group.attributes, group.parts["products"]
    batch, heads, queries, keys = (sizes[name] for name in ("batch", "heads", "queries", "keys"))
    for node in reversed(group.parts["scalings"]):
        # These factors are part of the operator's `scale`.
        scaled = next(use for use in node.inputs if use.origin != Origin.KNOWN)
        values.put(node.output, values.get(scaled))
    q = values.get(scoring.left).reshape(batch, heads, queries, -1)
    k = values.get(scoring.right).mT.reshape(batch, -1, keys, sizes["head_dim"])
    v = values.get(weighing.right).reshape(batch, -1, keys, sizes["value_dim"])
    k, v = _without_repeats(k, v, sizes["kv_heads"])
    bias = None
    if sizes["bias"] or sizes["custom_mask"]:
        bias = _added(group, values).reshape(batch, heads, queries, keys)
        if sizes["custom_mask"]:
            launch = launch.but(causal=False, window=None, chunk=None)
    elif sizes["window"] and not sizes["causal"]:
        # Models differ by one on the reach of a two-sided window.
        launch = launch.but(window=_seen_by_last_query(group, values) - 1)
    elif sizes["chunk"] and queries == 1:
        # A trimmed cache does not say where the chunk starts; the mask does.
        visible = _seen_by_last_query(group, values)
        k, v, launch = k[:, :, -visible:], v[:, :, -visible:], launch.but(chunk=None)
    sinks = group.parts["sinks"]
    if sinks is not None:
        sinks = values.get(sinks).reshape(len(values.get(sinks)), heads, -1)[0, :, 0]
    values.put(group.parts["result"], launch(q, k, v, bias=bias, sinks=sinks))


def _without_repeats(k: torch.Tensor, v: torch.Tensor, kv_heads: int) -> list[torch.Tensor]:
    """Models repeat each KV head for its queries. Where they do it otherwise, all are kept."""
    grouped = [tensor.unflatten(1, (kv_heads, -1)) for tensor in (k, v)]
    repeated = all(torch.equal(each[:, :, 0], each[:, :, -1]) for each in grouped)
    return [each[:, :, 0] for each in grouped] if repeated else [k, v]


def _seen_by_last_query(group: Group, values: Replay) -> int:
    return int((_added(group, values).flatten(0, -2)[-1] > HIDDEN).sum())


def _added(group: Group, values: Replay) -> torch.Tensor:
    product, *later = group.parts["scores"]
    steps = [product, *itertools.takewhile(lambda node: node.name not in ("cat", "sub"), later)]
    replay = _OnZeroScores(steps, values)
    start = torch.zeros(product.output.layout.shape)
    if (addend := group.parts["products"][0].addend) is not None:
        start += product.argument("beta", 1) * values.get(addend)
    replay.put(product.output, start)
    lowest = torch.finfo(torch.bfloat16).min
    return replay.get(whole(steps[-1].output))[..., : group.attributes["keys"]].clamp(min=lowest)
