"""Attention: a product of two activations, a softmax over it, and a product with the result."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from iron_analyze.scan.recognise.group import (
    MATMULS,
    Group,
    Unclaimed,
    copied,
    distinct,
    is_plain_copy,
    known_number,
    source,
)
from iron_analyze.scan.recognise.masks import HIDDEN, Mask
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.trace.graph import Node, Origin, Use, Value, whole
from iron_analyze.scan.trace.recorder import contiguous

_MAX_STEPS = 24
_STEPS = ("mul", "div", "add", "sub", "tanh", "masked_fill", "where", "maximum", "clamp_min", "cat")


def find_attention(calls: Unclaimed) -> None:
    samples: dict[tuple[Any, ...], Any] = {}
    for softmax in calls.named("_softmax", "_safe_softmax"):
        rank = len(softmax.inputs[0].shape)
        if rank < 2 or softmax.argument("dim") % rank != rank - 1:
            continue
        path = _path_to_product(softmax.inputs[0], calls, _MAX_STEPS)
        weighing = _weighing(softmax, calls)
        if path and weighing and (group := _attention(path, softmax, weighing, calls, samples)):
            calls.claim(group)


@dataclass
class _Scores:
    """Everything that is done to the scores between the product and the softmax."""

    mask: Mask
    scale: float = 1.0
    soft_cap: float | None = None
    sinks: Use | None = None
    biases: list[Use] = field(default_factory=list)
    helpers: list[Node] = field(default_factory=list)
    #: Known factors, which are harmless if they are 1 wherever the mask leaves a score visible.
    factors: list[tuple[Use, tuple[int, ...]]] = field(default_factory=list)

    def apply(self, node: Node, scores: Value) -> bool:
        """Takes in one step; false if it is not one that attention has."""
        shape = node.output.layout.shape
        others = [use for use in node.inputs if use.value is not scores]
        first = node.inputs[0].value is scores
        if is_plain_copy(node):
            return True
        if (factor := _factor(node, scores)) is not None:
            if self.soft_cap is None:
                self.scale *= factor
            else:
                self.soft_cap *= factor
            return factor > 0
        match node.name:
            case "tanh" if self.soft_cap is None and self.mask.visible.all() and not self.mask.bias:
                self.soft_cap = 1.0
            case "add" if len(others) == 1 and node.argument("alpha") == 1:
                self.add(others[0], shape)
            case "mul" if len(others) == 1 and others[0].origin == Origin.KNOWN:
                self.factors.append((others[0], shape))
            case "sub" if first and others and _is_row_maximum(others[0], scores):
                self.helpers += filter(None, [others[0].node])
            case "masked_fill" if first and _hides(node.args[2]):
                self.mask.keep(node.inputs[1], shape, where=False)
            case "where" if _hides(node.args[2]) or _hides(node.args[1]):
                self.mask.keep(node.inputs[0], shape, where=_hides(node.args[2]))
            case "maximum" | "clamp_min" if _hides(node.args[1]):
                pass
            case "cat" if first and len(others) == 1 and others[0].shape[-1] == 1:
                self.sinks = others[0]
                return others[0].origin != Origin.ACTIVATION and node.argument("dim") in (
                    -1,
                    len(shape) - 1,
                )
            case _:
                return False
        return True

    def add(self, term: Use, shape: tuple[int, ...]) -> None:
        self.mask.add(term, shape)
        if self.mask.bias:
            self.biases.append(term)


def _attention(
    path: list[Node],
    softmax: Node,
    weighing: list[Node],
    calls: Unclaimed,
    samples: dict[tuple[Any, ...], Any],
) -> Group | None:
    first, second = Product.of(path[0]), Product.of(weighing[-1])
    keys = first.columns
    if second.inner != keys or second.batch * second.rows != first.batch * first.rows or not keys:
        return None
    # Multi-query models fold the heads into the rows of the product, and unfold them after it.
    shape = softmax.inputs[0].shape
    queries = shape[-2] if first.rows % shape[-2] == 0 else first.rows
    scores = _Scores(Mask(queries, keys, samples), float(path[0].argument("alpha", 1)))
    if first.addend is not None:
        scores.add(first.addend, path[0].output.layout.shape)
    for before, node in itertools.pairwise(path):
        if not scores.apply(node, before.output):
            return None
    zeroings = [(n.inputs[1], n.output.layout.shape) for n in weighing if n.name == "masked_fill"]
    if not all(scores.mask.changes_nothing(*factor, True) for factor in scores.factors):
        return None
    if not all(scores.mask.changes_nothing(*zeroing, False) for zeroing in zeroings):
        return None
    nodes = [*path, *scores.helpers, softmax, *weighing]
    if rescaling := _sink_rescaling(path, weighing[-1], calls):
        scores.sinks = rescaling[0]
        nodes += rescaling[1]
    if any(not calls.users(node.output) <= set(nodes) for node in nodes[:-1]):
        return None
    if not all(node in calls for node in nodes):
        return None

    scalings = []
    for operand in (first.left, first.right):
        scaling, factor = _scaling(operand, calls)
        scalings += scaling
        scores.scale *= factor
    matrices = first.batch * first.rows // queries
    batch = shape[0] if len(shape) > 3 else _batch_of_call(path[0], matrices)
    heads = matrices // batch
    kv_heads = distinct(first.right) // (batch * keys * first.inner)
    kv_heads = kv_heads if kv_heads and heads % kv_heads == 0 else heads
    attributes: dict[str, Any] = {
        "batch": batch,
        "heads": heads,
        "kv_heads": kv_heads,
        "head_dim": first.inner,
        "value_dim": second.columns,
        "group_width": heads // kv_heads * first.inner,
        "queries": queries,
        "keys": keys,
        "scale": _tidy(scores.scale * (scores.soft_cap or 1)),
        "soft_cap": scores.soft_cap and _tidy(scores.soft_cap),
        "sinks": scores.sinks is not None,
        **scores.mask.attributes(),
    }
    if queries == 1:
        attributes["causal"] = _is_causal_step(path[0], first.right, calls)
    same_source = _projected_from(first.left) & _projected_from(first.right)
    attributes["cross"] = not attributes["causal"] and not same_source
    inputs = [
        _shaped(first.left, (batch, heads, queries, first.inner)),
        _shaped(first.right, (batch, kv_heads, keys, first.inner)),
        _shaped(second.right, (batch, kv_heads, keys, second.columns)),
    ]
    output = _shaped(whole(weighing[-1].output), (batch, heads, queries, second.columns))
    moved = 2 * sum(use.layout.size for use in [*inputs, output])
    moved += 2 * max(map(distinct, scores.biases), default=0)
    flops = first.flops + second.flops
    nodes += scalings
    group = Group("attention", nodes, path[0].call, inputs, [output], attributes, flops, moved)
    group.parts = {
        "products": (first, second),
        "scalings": scalings,
        "scores": path,
        "sinks": scores.sinks,
        "result": (rescaling[1] if rescaling else weighing)[-1].output,
    }
    return group


def _path_to_product(use: Use, calls: Unclaimed, steps: int) -> list[Node] | None:
    """The calls from a batched product to `use`, in order, following the first way back."""
    node = use.node
    if node is None or node not in calls or not steps:
        return None
    if node.name in ("bmm", "baddbmm"):
        return [node]
    if node.output.layout.size < use.layout.size or not (
        is_plain_copy(node) or node.name in _STEPS
    ):
        return None
    for inner in node.inputs:
        is_whole = inner.layout.size == inner.layout.distinct == inner.value.layout.size
        if is_whole and _keeps_order(inner) and (path := _path_to_product(inner, calls, steps - 1)):
            return [*path, node]
    return None


def _keeps_order(use: Use) -> bool:
    """Whether the keys are still the last axis."""
    return use.shape[-1:] == (1,) or use.layout.strides[-1:] == (1,)


def _weighing(softmax: Node, calls: Unclaimed) -> list[Node] | None:
    """The copies after the softmax, and then the product that weighs the values."""
    nodes, value = [], softmax.output
    while (node := calls.sole_user(value)) is not None:
        nodes.append(node)
        if node.name == "bmm":
            return nodes if node.inputs[0].value is value and _keeps_order(node.inputs[0]) else None
        zeroes = node.name == "masked_fill" and known_number(node.args[2]) == 0
        if not (is_plain_copy(node) or zeroes):
            break
        value = node.output
    return None


def _sink_rescaling(
    path: list[Node], weighted: Node, calls: Unclaimed
) -> tuple[Use, list[Node]] | None:
    """Sinks written as `result * sigmoid(logsumexp(scores) - sinks)`, and the calls for that."""
    nodes = [user for step in path for user in calls.users(step.output) if user.name == "logsumexp"]
    final_scores = source(whole(path[-1].output)).value
    if len(nodes) != 1 or source(nodes[0].inputs[0]).value is not final_scores:
        return None
    while nodes[-1].name != "mul" and (user := calls.sole_user(nodes[-1].output)) is not None:
        nodes.append(user)
    steps = [node for node in nodes if not is_plain_copy(node)]
    if [node.name for node in steps] != ["logsumexp", "sub", "sigmoid", "mul"]:
        return None
    sinks = steps[1].inputs[-1]
    scales_result = any(use.node is weighted for use in steps[-1].inputs)
    return (sinks, nodes) if scales_result and sinks.origin == Origin.WEIGHT else None


def _scaling(operand: Use, calls: Unclaimed) -> tuple[list[Node], float]:
    """The calls that multiply the queries or keys by a number, and that number."""
    nodes: list[Node] = []
    factor, node = 1.0, operand.node
    while node is not None and node in calls and calls.sole_user(node.output) is not None:
        if is_plain_copy(node):
            node = copied(node).node
        elif (step := _factor(node, node.inputs[0].value) if node.inputs else None) and step > 0:
            nodes.append(node)
            factor *= step
            node = node.inputs[0].node
        else:
            break
    return nodes, factor


def _factor(node: Node, scaled: Value) -> float | None:
    if node.name not in ("mul", "div") or node.argument("rounding_mode"):
        return None
    first, second = node.args[:2]
    if isinstance(first, Use) and first.value is scaled and (number := known_number(second)):
        return number if node.name == "mul" else 1 / number
    is_commuted = node.name == "mul" and isinstance(second, Use) and second.value is scaled
    return known_number(first) if is_commuted else None


def _is_causal_step(product: Node, keys: Use, calls: Unclaimed) -> bool:
    """One query sees every key either way, so its mask cannot tell; a growing cache can."""
    node = source(keys).node
    grows = node is not None and node.name == "cat" and calls.from_earlier_pass(node.inputs[0])
    return grows or getattr(product.call and product.call.module, "is_causal", False) is True


def _projected_from(use: Use) -> set[Value]:
    """The activations behind `use`, just before the nearest products or convolutions."""
    found: set[Value] = set()
    seen: set[Node] = set()
    pending = [use]
    while pending and len(seen) < _MAX_STEPS:
        node = pending.pop().node
        if node is not None and node not in seen:
            seen.add(node)
            active = [inner for inner in node.inputs if inner.origin == Origin.ACTIVATION]
            if node.name in MATMULS or node.name == "convolution":
                found.update(_unclamped(inner).value for inner in active)
            else:
                pending += active
    return found


def _unclamped(use: Use) -> Use:
    """A model may clamp the same input to other bounds for each projection."""
    use = source(use)
    return source(use.node.inputs[0]) if use.node and use.node.name == "clamp" else use


def _hides(fill: Any) -> bool:
    number = known_number(fill)
    return number is not None and number <= HIDDEN


def _is_row_maximum(use: Use, scores: Value) -> bool:
    node = use.node
    if node is None or node.name not in ("max", "amax") or node.inputs[0].value is not scores:
        return False
    return use.shape == (*node.inputs[0].shape[:-1], 1)


def _batch_of_call(product: Node, matrices: int) -> int:
    """Where batch and heads share an axis, the module's own head count tells them apart."""
    module = product.call.module if product.call else None
    heads = next(filter(None, (getattr(module, n, None) for n in ("num_heads", "n_heads"))), None)
    return matrices // heads if isinstance(heads, int) and matrices % heads == 0 else 1


def _shaped(use: Use, shape: tuple[int, ...]) -> Use:
    return Use(use.value, contiguous(shape))


def _tidy(number: float) -> float:
    return float(f"{number:.7g}") if math.isfinite(number) else number
