"""The router and the experts of a mixture."""

import torch

from iron_analyze.running.launcher import Float32, Launcher, UnboundError, Weight
from iron_analyze.scan.recognise.group import Group, source
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.graph import Node, Origin, Use, Value, whole


def router(group: Group, values: Replay, launch: Launcher) -> None:
    product, sizes = group.parts["product"], group.attributes
    selection_bias = group.parts["selection_bias"]
    weights, indices = launch(
        values.get(product.left).reshape(sizes["tokens"], -1),
        Weight((product.right,), lambda: values.get(product.right)),
        bias=product.addend and values.get(product.addend).flatten(),
        selection_bias=selection_bias and Float32(values.get(selection_bias).flatten()),
    )
    values.put(group.parts["indices"], indices)
    if group.parts["weights"].layout.size != weights.numel():
        every_expert = torch.zeros(sizes["tokens"], sizes["experts"])
        weights = every_expert.scatter(1, indices.long(), weights.float())
    values.put(group.parts["weights"], weights)


def experts(group: Group, values: Replay, launch: Launcher) -> None:
    sizes, routing = group.attributes, group.parts["router"].parts
    if len(group.parts["steps"]) != 2 or routing["weights"] is None:
        raise UnboundError("its experts are not two stacks of matrices")
    up, down = group.parts["steps"]
    indices = values.get(whole(routing["indices"])).reshape(sizes["tokens"], -1)
    weights = values.get(whole(routing["weights"])).reshape(sizes["tokens"], -1)
    if weights.shape != indices.shape:
        weights = weights.gather(1, indices)
    halves = [operand.use for operand in group.parts["activation"].operands.values()]
    order = torch.cat([_columns(half, up.columns) for half in halves])
    biases = [values.get(bank) for bank in _bias_banks(group)]
    result = launch(
        values.get(_tokens(group, up)).reshape(sizes["tokens"], -1),
        indices.int(),
        Float32(weights),
        Weight((_bank(up.right),), lambda: _matrices(up, values)[:, order]),
        Weight((_bank(down.right),), lambda: _matrices(down, values)),
        up_bias=biases[0][:, order] if biases else None,
        down_bias=biases[1] if biases else None,
    )
    values.put(_result(group), result)


def _picked(use: Use) -> Node | None:
    """The call that picks each token's expert from a stack."""
    node = source(use).node
    return node if node is not None and node.name in ("index", "index_select") else None


def _bank(use: Use) -> Use:
    node = _picked(use)
    return node.inputs[0] if node else use


def _matrices(step: Product, values: Replay) -> torch.Tensor:
    """Each expert's matrix, with a row for each of its outputs."""
    bank = values.get(_bank(step.right))
    if bank.dim() != 3:
        raise UnboundError("its experts are run one at a time")
    # The product reads either the rows or the columns of what was picked along its inner axis.
    inner_axis = -1 if step.weight_first else -2
    inner_is_last = source(step.right).layout.strides[inner_axis] == 1
    return bank if _picked(step.right) and inner_is_last else bank.mT


def _bias_banks(group: Group) -> list[Use]:
    adds = sorted((node for node in group.nodes if node.name == "add"), key=lambda n: n.index)
    banks = [_bank(use) for node in adds for use in node.inputs]
    banks = [bank for bank in banks if bank.origin == Origin.WEIGHT]
    if len(banks) != 2 * group.attributes["bias"]:
        raise UnboundError("its experts do not have a bias on each product")
    return banks


def _columns(half: Use, columns: int) -> torch.Tensor:
    """Which outputs of the first product one operand of the activation is."""
    return half.layout.offset % columns + half.layout.strides[-1] * torch.arange(half.shape[-1])


def _tokens(group: Group, up: Product) -> Use:
    """The experts' input before it is repeated for each choice."""
    use, size = up.left, group.attributes["tokens"] * up.inner
    while use.node in group.nodes and use.node is not None:
        inputs = [inner for inner in use.node.inputs if inner.origin == Origin.ACTIVATION]
        use = max(inputs, key=lambda inner: inner.layout.distinct)
    if use.layout.distinct != size:
        raise UnboundError("its experts' input was not found")
    steps = zip(use.shape, use.layout.strides, strict=True)
    return Use(use.value, use.layout._replace(shape=tuple(n if s else 1 for n, s in steps)))


def _result(group: Group) -> Value:
    size = group.outputs[0].layout.size
    nodes = sorted(group.nodes, key=lambda node: node.index)
    sums = [n for n in nodes if n.name in ("sum", "bmm") and n.output.layout.size == size]
    if not sums:
        raise UnboundError("its experts' results are not summed in one call")
    return sums[-1].output
