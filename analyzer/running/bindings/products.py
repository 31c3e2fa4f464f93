"""Linear layers and other matrix products."""

import torch

from iron_analyze.running.launcher import Launcher, UnboundError, Weight
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.graph import Use


def product(group: Group, values: Replay, launch: Launcher) -> None:
    node, addend = group.parts["node"], group.parts["addend"]
    traced = Product.of(node)
    turned = traced.weight_last().weight_first
    columns = group.attributes["out_features"]
    if node.argument("alpha", 1) != 1 or (addend and node.argument("beta", 1) != 1):
        raise UnboundError("the product is scaled")
    if addend and (turned or addend.layout.distinct not in (1, addend.shape[-1])):
        raise UnboundError("what is added to the product is not one row")

    def matrices(use: Use, *shape: int) -> torch.Tensor:
        found = values.get(use).reshape(traced.batch, *shape)
        return found.mT if turned else found

    sides = [(traced.left, traced.rows, traced.inner), (traced.right, traced.inner, traced.columns)]
    signal, weight = sides[::-1] if turned else sides
    x = matrices(*signal)
    shared = not group.attributes["batch"]
    result = launch(
        x.flatten(0, 1) if shared else x,
        Weight((weight[0],), lambda: matrices(*weight)[0 if shared else slice(None)]),
        bias=addend and values.get(addend)[(0,) * (len(addend.shape) - 1)].expand(columns),
    ).reshape(traced.batch, -1, columns)
    values.put(group.parts["result"], result.mT if turned else result)
