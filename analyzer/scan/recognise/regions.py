"""Regions: the pointwise and row-wise arithmetic that one module does towards one result."""

from collections.abc import Iterable

from iron_analyze.registry.formula import expand, reads_whole_rows
from iron_analyze.scan.recognise import arithmetic
from iron_analyze.scan.recognise.group import Group, Unclaimed, is_plain_copy, result_of
from iron_analyze.scan.recognise.lowering import Lowered, lower
from iron_analyze.scan.trace.graph import Node

#: Keeps a loop over positions from becoming one enormous formula.
MAX_REGION = 40


def find_regions(calls: Unclaimed) -> None:
    for region in split_into_regions(calls.all(), calls):
        if (lowered := lower(region[0], set(region))) is not None:
            calls.claim(_group(region, lowered))
            continue
        for node in region:
            is_result = not is_plain_copy(node) and node.name not in arithmetic.REDUCTIONS
            if is_result and (lowered := lower(node, {node})) is not None:
                calls.claim(_group([node], lowered))


def split_into_regions(
    nodes: Iterable[Node], calls: Unclaimed, across_modules: bool = False
) -> list[list[Node]]:
    """Each region starts with the call that gives its result; only that result leaves it."""
    steps = [node for node in nodes if _is_step(node)]
    follows_reduction: set[Node | None] = set()
    for node in steps:
        if node.name in arithmetic.REDUCTIONS or any(
            u.node in follows_reduction for u in node.inputs
        ):
            follows_reduction.add(node)
    regions: list[list[Node]] = []
    region_of: dict[Node, list[Node]] = {}
    for node in reversed(steps):
        users = calls.users(node.output)
        joined = [region_of.get(user) for user in users]
        region = joined[0] if joined and all(other is joined[0] for other in joined) else None
        if region is not None and len(region) < MAX_REGION:
            root = region[0]
            # A smaller tensor is worked out once by itself, unless it is a row's statistic.
            as_large = node.output.layout.size >= root.output.layout.size
            if (across_modules or node.call is root.call) and (
                as_large or node in follows_reduction
            ):
                region.append(node)
                region_of[node] = region
                continue
        if not is_plain_copy(node) and node.name not in arithmetic.REDUCTIONS:
            region_of[node] = [node]
            regions.append(region_of[node])
    return regions[::-1]


def _is_step(node: Node) -> bool:
    if not node.outputs or not node.output.layout.size or any(v.users for v in node.outputs[1:]):
        return False
    if is_plain_copy(node):
        return not any(value.dtype.is_complex for value in (node.output, node.inputs[-1].value))
    return arithmetic.template(node) is not None


def _group(region: list[Node], lowered: Lowered) -> Group:
    root, formula = region[0], lowered.formula
    if not formula.arguments:
        return Group("identity", region, root.call)
    named_kinds = [
        kind for kind in ("rms_norm", "layer_norm", "softmax") if kind in formula.functions()
    ]
    kind = (
        named_kinds[0] if named_kinds else "rowwise" if reads_whole_rows(formula) else "pointwise"
    )
    steps = sum(1 for part in expand(formula).parts() if part.arguments)
    flops = steps * root.output.layout.size
    operands = [operand.use for operand in lowered.operands.values()]
    group = Group(kind, region, root.call, operands, result_of(root), lowered.attributes, flops)
    group.parts = {"lowered": lowered}
    return group
