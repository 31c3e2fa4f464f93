"""Describes the calls that score the experts of a mixture and choose among them."""

from iron_analyze.scan.recognise.group import (
    MATMULS,
    Group,
    Matrix,
    common_call,
    known_number,
    stored_weight,
)
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.trace.graph import Node, Origin, whole

_SCORINGS = {"_softmax": "softmax", "sigmoid": "sigmoid", "softplus": "softplus", "relu": "relu"}


def router_group(
    nodes: list[Node], selection: Node, experts: int, top_k: int, tokens: int
) -> Group:
    nodes = sorted(nodes, key=lambda node: node.index)
    products = [Product.of(node).weight_last() for node in nodes if node.name in MATMULS]
    scorings = [node for node in nodes if node.name in _SCORINGS]
    before = [node for node in nodes if node.index < selection.index]
    after = [node for node in nodes if node.index > selection.index]
    attributes = {
        "tokens": tokens,
        "hidden_size": products[0].inner if products else None,
        "experts": experts,
        "top_k": top_k,
        "scoring": " then ".join(_SCORINGS[node.name] for node in scorings) or None,
        "scores_first": bool(scorings) and scorings[0] in before,
        "bias": any(product.addend is not None for product in products),
        "selection_bias": any(node.name == "add" and _has_weight(node) for node in before),
        "groups": _groups([node for node in before if node.name == "topk"]),
        "renormalize": any(node.name in ("sum", "linalg_vector_norm") for node in after),
        "scaled": any(node.name == "mul" and _scales(node) for node in after),
    }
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


def _has_weight(node: Node) -> bool:
    return any(use.origin == Origin.WEIGHT for use in node.inputs)


def _scales(node: Node) -> bool:
    return known_number(node.args[1]) != 1
