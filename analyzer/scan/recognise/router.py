"""Describes the calls that score the experts of a mixture and choose among them."""

from typing import Any

from iron_analyze.scan.recognise.group import (
    MATMULS,
    Group,
    Matrix,
    common_call,
    stored_weight,
)
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.recognise.routing import routing_scale
from iron_analyze.scan.trace.graph import Node, Origin, Use, Value, whole

_SCORINGS = {"_softmax": "softmax", "sigmoid": "sigmoid", "softplus": "softplus", "relu": "relu"}


def router_group(
    nodes: list[Node], selection: Node, experts: int, top_k: int, tokens: int, used: list[Value]
) -> Group:
    """`used` are the router's values that the experts read."""
    nodes = sorted(nodes, key=lambda node: node.index)
    products = [Product.of(node).weight_last() for node in nodes if node.name in MATMULS]
    scorings = [node for node in nodes if node.name in _SCORINGS]
    before = [node for node in nodes if node.index < selection.index]
    after = [node for node in nodes if node.index > selection.index]
    choices = [node for node in before if node.name == "topk"]
    groups = _groups(choices)
    biases = [use for n in before if n.name == "add" for use in n.inputs if _is_weight(use)]
    attributes: dict[str, Any] = {
        "tokens": tokens,
        "hidden_size": products[0].inner if products else None,
        "experts": experts,
        "top_k": top_k,
        "scoring": " then ".join(_SCORINGS[node.name] for node in scorings) or None,
        "scores_first": bool(scorings) and scorings[0] in before,
        "bias": any(product.addend is not None for product in products),
        "selection_bias": bool(biases),
        "groups": groups,
        "top_groups": groups and choices[-1].argument("k"),
        # A group is ranked by the sum of this many of its best scores.
        "group_best": groups and (choices[0].argument("k") if len(choices) > 1 else 1),
        "renormalize": any(node.name in ("sum", "linalg_vector_norm") for node in after),
    }
    scoring = [node for node in nodes if node.name in MATMULS]
    floats = [value for value in used if value.dtype.is_floating_point]
    parts = {
        "product": products[0] if products else None,
        "logits": scoring[0].output if scoring else None,
        "selection_bias": biases[0] if biases else None,
        "indices": selection.outputs[-1],
        "weights": floats[0] if len(floats) == 1 else None,
    }
    scale = (
        routing_scale(set(nodes) - set(scoring), parts, attributes) if len(scoring) == 1 else None
    )
    attributes |= {"scale": scale, "scaled": scale not in (None, 1), "irregular": scale is None}
    call = selection.call
    for node in before:
        call = common_call(call, node.call)
    inputs = [use for product in products[:1] for use in (product.left, product.right)]
    group = Group(
        "moe_router",
        nodes,
        call,
        inputs or selection.inputs,
        [whole(value) for value in selection.outputs],
        attributes,
        sum(product.flops for product in products),
    )
    group.parts = parts
    group.matrices = [
        Matrix(weight, "router", (product.columns, product.inner), 1)
        for product in products
        if (weight := stored_weight(product.right)) is not None
    ]
    return group


def _groups(choices: list[Node]) -> int | None:
    """The number of groups, if an earlier choice rules some of them out."""
    among = choices[-1].inputs[0].shape[-1] if choices else 0
    return among if choices and choices[-1].argument("k") < among else None


def _is_weight(use: Use) -> bool:
    return use.origin == Origin.WEIGHT
