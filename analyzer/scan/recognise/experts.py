"""Mixtures of experts: a selection, and the matrix products whose weights it selects."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from iron_analyze.registry.formula import named
from iron_analyze.scan.recognise.arithmetic import template
from iron_analyze.scan.recognise.group import (
    MATMULS,
    Group,
    Matrix,
    Unclaimed,
    common_call,
    is_inside,
    is_stored,
    source,
    stored_weight,
)
from iron_analyze.scan.recognise.lowering import Lowered, lower
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.recognise.regions import split_into_regions
from iron_analyze.scan.recognise.router import router_group
from iron_analyze.scan.trace.graph import Call, Node, Origin, Use, Value, whole
from iron_analyze.scan.trace.recorder import contiguous, read_inputs

_SELECTIONS = ("topk", "argmax", "max", "sort")
#: Calls that add the experts' results back into one row per token.
_COMBINERS = ("sum", "index_add", "scatter_add", "index_put", "bmm")


@dataclass
class _Mixture:
    selection: Node
    experts: int = 0
    #: The experts' products, each with its parameter.
    products: dict[Node, Value] = field(default_factory=dict)


def find_experts(calls: Unclaimed) -> None:
    for mixture in _mixtures(calls):
        if mixture.selection in calls and all(node in calls for node in mixture.products):
            _claim(mixture, calls)


def _mixtures(calls: Unclaimed) -> list[_Mixture]:
    """Follows each selection forward until a product shows what it selects."""
    routed: dict[Value, _Mixture] = {}
    mixtures = []
    for node in calls.all():
        found = [routed[use.value] for use in node.inputs if use.value in routed]
        mixture = max(found, key=lambda candidate: candidate.selection.index, default=None)
        if _selects(node, mixture):
            mixture = _Mixture(node)
            mixtures.append(mixture)
        if mixture is None:
            continue
        if node.name in MATMULS:
            weight = Product.of(node).weight_last().right
            if (bank := _bank(weight, node, mixture.selection)) is not None:
                mixture.products[node], mixture.experts = bank
            elif weight.origin != Origin.ACTIVATION or not mixture.products:
                continue
        if mixture.products and not is_inside(node, _block(mixture)):
            continue
        routed.update(dict.fromkeys(node.outputs, mixture))
    return [mixture for mixture in mixtures if mixture.products]


def _selects(node: Node, current: _Mixture | None) -> bool:
    if not node.outputs or node.outputs[-1].dtype.is_floating_point:
        return False
    if node.name in _SELECTIONS:
        return node.inputs[0].value.dtype.is_floating_point
    # Hash routing looks the experts up by token.
    return current is None and node.name in ("index", "embedding")


def _bank(weight: Use, product: Node, selection: Node) -> tuple[Value, int] | None:
    """The parameter and the number of experts, if `weight` is one of a bank of them."""
    origin = source(weight)
    if origin.node is not None and origin.node.name in ("index", "index_select"):
        bank = origin.node.inputs[0]
        parameter = stored_weight(bank)
        return (parameter, bank.shape[0]) if parameter and len(bank.shape) == 3 else None
    parameter = stored_weight(weight)
    if parameter is None or not selection.inputs[0].shape:
        return None
    choices = selection.inputs[0].shape[-1]
    shape = parameter.layout.shape
    stacked = len(shape) == 3 and shape[0] == choices
    if stacked or weight.layout.distinct * choices == parameter.layout.size:
        return parameter, choices
    return (parameter, choices) if _bank_member(product, choices, selection) else None


def _bank_member(product: Node, choices: int, selection: Node) -> Call | None:
    """The enclosing call of a module that sits in a container with one module per choice."""
    for call in product.call.lineage() if product.call else ():
        if call.parent is None or is_inside(selection, call):
            break
        containers = (
            m for m in call.parent.module.modules() if isinstance(m, nn.ModuleList | nn.ModuleDict)
        )
        if any(len(bank) == choices and call.module in bank.children() for bank in containers):
            return call
    return None


def _block(mixture: _Mixture) -> Call | None:
    return common_call(mixture.selection.call, next(iter(mixture.products)).call)


def _claim(mixture: _Mixture, calls: Unclaimed) -> None:
    block, selection = _block(mixture), mixture.selection
    products = list(mixture.products)
    indices = selection.outputs[-1].layout
    top_k = indices.shape[-1] if selection.name not in ("argmax", "max") and indices.shape else 1
    tokens = indices.size // top_k
    homes = {_child_towards(block, node) for node in products} - {None}
    last = products[-1]
    combined_size = tokens * Product.of(last).weight_last().columns

    router = _ancestors(selection, block, calls)
    members: dict[Node, None] = {}
    routed = {value for node in router for value in node.outputs}
    for node in calls.all():
        if node in router or not is_inside(node, block):
            continue
        at_home = _child_towards(block, node) in homes or node in mixture.products
        active = [use for use in node.inputs if use.origin == Origin.ACTIVATION]
        has_weights = node.name in MATMULS and len(active) < len(node.inputs)
        if not at_home and (has_weights or not any(use.value in routed for use in active)):
            continue
        if not at_home and all(use.node in router for use in active):
            router[node] = None
        else:
            members[node] = None
        # Once the results are back to one row per token, what follows is ordinary work.
        combines = at_home or node.name in _COMBINERS or (top_k == 1 and node.index > last.index)
        routed.update(v for v in node.outputs if not (combines and v.layout.size == combined_size))
    # Dense experts are fed one copy of the tokens each.
    members |= {n: None for n in calls.named("repeat") if calls.sole_user(n.output) in members}
    read = (source(use) for node in members for use in read_inputs(node))
    used = list(dict.fromkeys(use.value for use in read if use.node in router))
    calls.claim(router_group(list(router), selection, mixture.experts, top_k, tokens, used))
    home = next(iter(homes)) if len(homes) == 1 else block
    calls.claim(_experts_group(mixture, list(members), home, top_k, tokens, calls))


def _child_towards(block: Call | None, node: Node) -> Call | None:
    return next((c for c in (node.call.lineage() if node.call else ()) if c.parent is block), None)


def _ancestors(selection: Node, block: Call | None, calls: Unclaimed) -> dict[Node, None]:
    """The selection and what leads to it, back to the product that scores the experts."""
    found: dict[Node, None] = {}
    pending = [selection]
    while pending:
        node = pending.pop()
        if node not in found and node in calls and is_inside(node, block):
            found[node] = None
            if node.name not in MATMULS:
                pending += [use.node for use in node.inputs if use.node is not None]
    return found


def _experts_group(
    mixture: _Mixture,
    nodes: list[Node],
    call: Call | None,
    top_k: int,
    tokens: int,
    calls: Unclaimed,
) -> Group:
    # Where a loop runs several experts, the first stands for all.
    first = next(iter(mixture.products))
    member = _bank_member(first, mixture.experts, mixture.selection)
    one_expert: dict[Value, Product] = {}
    for node, parameter in mixture.products.items():
        if member is None or is_inside(node, member):
            one_expert.setdefault(parameter, Product.of(node).weight_last())
    steps = list(one_expert.values())
    hidden, intermediate = steps[0].inner, steps[-1].inner
    weights = sum(step.inner * step.columns for step in steps)
    scaled = source(steps[0].left).node
    region, activation = _activation(steps[-1].left, nodes, calls) if len(steps) > 1 else ([], None)
    attributes: dict[str, Any] = {
        "tokens": tokens,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "experts": mixture.experts,
        "top_k": top_k,
        "gated": sum(step.columns for step in steps[:-1]) == 2 * intermediate,
        "activation": activation and str(activation.formula),
        "bias": any(step.addend for step in steps) or any(map(_adds_bias, nodes)),
        "scales_input": scaled is not None and scaled in nodes and scaled.name == "mul",
        "irregular": _does_more([node for node in nodes if node not in region], activation),
    }
    rows = Use(steps[0].left.value, contiguous((tokens, hidden)))
    result = Use(steps[0].left.value, contiguous((tokens, steps[-1].columns)))
    choices = whole(mixture.selection.outputs[-1])
    used = min(mixture.experts, tokens * top_k)
    moved = 2 * (used * weights + math.prod(rows.shape) + math.prod(result.shape))
    flops = 2 * tokens * top_k * weights
    group = Group("moe_experts", nodes, call, [rows, choices], [result], attributes, flops, moved)
    group.parts = {
        "steps": steps,
        "activation": activation,
        "router": calls.owner[mixture.selection],
    }
    group.matrices = [
        Matrix(parameter, "experts", (step.columns, step.inner), used)
        for parameter, step in one_expert.items()
    ]
    return group


def _adds_bias(node: Node) -> bool:
    return node.name == "add" and any(is_stored(use) and use.origin for use in node.inputs)


def _does_more(others: list[Node], activation: Lowered | None) -> bool:
    """Whether there is arithmetic besides an activation, biases, one weighting and a sum."""
    steps = [
        node
        for node in others
        if template(node) and node.output.dtype.is_floating_point and not _adds_bias(node)
    ]
    weightings = [node for node in steps if node.name == "mul" and len(node.inputs) == 2]
    rest = [node for node in steps if node not in weightings and node.name not in ("sum", "add")]
    return bool(rest or weightings[1:] or activation is None or activation.attributes["prepared"])


def _activation(
    result: Use, nodes: list[Node], calls: Unclaimed
) -> tuple[list[Node], Lowered | None]:
    """The calls between the experts' two products, and their formula if it is plain arithmetic."""
    root = source(result).node
    arithmetic = [node for node in nodes if not _adds_bias(node)]
    for region in split_into_regions(arithmetic, calls, across_modules=True):
        if region[0] is root:
            lowered = lower(region[0], set(region))
            return region, lowered and _in_stored_order(lowered)
    return [], None


def _in_stored_order(activation: Lowered) -> Lowered:
    """Names the two halves of a gated product x and y in the order of the experts' rows."""
    x, y = (activation.operands.get(name) for name in "xy")
    if x is None or y is None or x.use.layout.offset <= y.use.layout.offset:
        return activation
    swapped = activation.formula.substitute({named("x"): named("y"), named("y"): named("x")})
    return replace(activation, formula=swapped, operands={**activation.operands, "x": y, "y": x})
