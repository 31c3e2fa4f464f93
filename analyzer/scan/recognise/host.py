"""Work that belongs on the CPU: no input of the model changes it, or it only makes indices."""

import math

from iron_analyze.scan.recognise.group import MATMULS, Group, Unclaimed
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.trace.graph import Node, Origin
from iron_analyze.scan.trace.recorder import read_inputs

_PURPOSES = {
    Origin.KNOWN: ("table", "depends only on positions: a table, a mask or indices"),
    Origin.WEIGHT: ("weight_preparation", "depends only on weights, so it is done once at load"),
    Origin.ACTIVATION: ("indices", "arithmetic on indices or masks"),
}


def find_fixed_work(calls: Unclaimed) -> None:
    """Comes first, so that other recognisers see only what depends on the input."""
    _claim([node for node in calls.all() if node.origin != Origin.ACTIVATION], calls)


def find_index_work(calls: Unclaimed) -> None:
    """Comes after mixtures of experts, whose indices are part of their kernels."""
    _claim([node for node in calls.all() if _only_integers(node)], calls)


def _only_integers(node: Node) -> bool:
    dtypes = [value.dtype for value in [*node.outputs, *(use.value for use in read_inputs(node))]]
    empty = not any(value.layout.size for value in node.outputs)
    exact = not any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes)
    return bool(node.outputs) and (exact or empty)


def _claim(nodes: list[Node], calls: Unclaimed) -> None:
    """One operation for each module call and purpose."""
    by_purpose: dict[tuple[object, Origin], list[Node]] = {}
    for node in nodes:
        by_purpose.setdefault((node.call, node.origin), []).append(node)
    for (_, origin), members in by_purpose.items():
        kind, remark = _PURPOSES[origin]
        flops = sum(map(_product_flops, members))
        calls.claim(
            Group(kind, members, members[0].call, flops=flops, placement="host", remark=remark)
        )


def _product_flops(node: Node) -> int:
    if node.name == "convolution":
        shape = node.output.layout.shape
        return 2 * shape[0] * math.prod(shape[2:]) * node.inputs[1].layout.size
    return Product.of(node).flops if node.name in MATMULS else 0
