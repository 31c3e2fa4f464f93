"""Attention, from the scaled scores to the weighted values."""

import contextlib
import math

from torch import nn

from iron_analyze.lifting.arguments import TOKENS
from iron_analyze.lifting.draft import Draft, call_text, from_template, samples
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.lifter import Lifter
from iron_analyze.lifting.observing import Site
from iron_analyze.lifting.probe import Probe
from iron_analyze.lifting.settings import is_plain
from iron_analyze.scaffolding.rendering import render
from iron_analyze.scan.recognise.group import known_number, stored_weight
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.trace.graph import Node, Origin, Use

#: The parameters of transformers' attention interface, and what a reference gives them.
_INTERFACE = {
    "query": "q",
    "key": "k",
    "value": "v",
    "attention_mask": "mask",
    "scaling": "scale",
}
_ATTRIBUTES = {"num_key_value_groups": "groups", "sinks": "sinks", "scaling": "scaling"}


def reference(site: Site) -> Draft:
    attributes = site.group.attributes
    biased = attributes["bias"] or attributes["custom_mask"]
    operands = ["q", "k", "v", *["bias"] * biased, *["sinks"] * attributes["sinks"]]
    traced = from_template("attention", operands, call=None, a=attributes)
    step = site.shared_step()
    if step is None or not {"module", *_INTERFACE} <= step.names.keys():
        return traced
    with contextlib.suppress(UnliftableError):
        module: nn.Module = step.names["module"]
        values = _INTERFACE | {"groups": "q.shape[1] // k.shape[1]", "sinks": "sinks"}
        values |= {"softcap": "soft_cap"} if attributes["soft_cap"] else {}
        known = {
            name: step.names[name] if is_plain(step.names[name]) else None
            for name in step.code.co_varnames[: step.code.co_argcount]
            if name not in values
        }
        lifter = Lifter({(module, name): argument for name, argument in _ATTRIBUTES.items()})
        call = call_text(lifter.lift(step.function, known | {"module": module}, _INTERFACE), values)
        lifted = from_template("attention", operands, lifter, call=call, a=attributes)
        shapes = {"q": (1, 4, 3, 8), "k": (1, 2, 5, 8), "v": (1, 2, 5, 6)}
        shapes |= {"bias": (1, 4, 3, 5), "sinks": (4,)}  # type: ignore[dict-item]
        if attributes["heads"] == attributes["kv_heads"]:
            shapes |= {"k": (1, 4, 5, 8), "v": (1, 4, 5, 6)}
        if lifted.agrees_with(traced, samples(*(shapes[name] for name in operands))):
            return lifted
    return traced


def comparison(site: Site, draft: Draft, probe: Probe) -> str:
    attributes = site.group.attributes
    first, second = (node for node in site.own if node.name in ("bmm", "baddbmm"))
    scores, weighted = Product.of(first), Product.of(second)
    factors = [_factor(node) for node in site.own if node.index < first.index]
    sinks = bias = None
    for node in site.own:
        for use in node.inputs:
            is_term = node.name in ("add", "baddbmm") and _is_foreign(use, site)
            if attributes["sinks"] and node.name in ("cat", "sub") and (w := stored_weight(use)):
                sinks = probe.weight(w.name.removeprefix(f"{probe.call.path}."))
            elif "bias" in draft.operands and is_term and use not in (scores.left, scores.right):
                bias = bias or probe.operand(use, node)
    if "bias" in draft.operands and (bias is None or attributes["custom_mask"]):
        raise UnliftableError("its irregular mask is made outside the layer")
    mask_name = probe.mask_parameter() if attributes["causal"] or attributes["window"] else None
    if mask_name:
        probe.arguments[mask_name] = "mask"
    context = {
        "a": attributes,
        "tokens": TOKENS,
        "masked": bool(mask_name),
        "q": probe.operand(scores.left, first),
        "k": probe.operand(scores.right, first),
        "v": probe.operand(weighted.right, second),
        "factor": math.prod(factors),
        "bias": bias,
        "sinks": sinks,
        "expected": probe.result(site.own[-1]),
    }
    probe.preparation = render("reference/test/mask.py.jinja", **context)
    return render("reference/test/attention.py.jinja", operands=draft.operands, **context)


def _factor(node: Node) -> float:
    """Some layers scale the queries or the keys, not the scores."""
    number = next(filter(None, map(known_number, node.args[:2])), 1.0)
    return 1 / number if node.name == "div" else number


def _is_foreign(use: Use, site: Site) -> bool:
    is_mask = use.origin == Origin.KNOWN and not site.group.attributes["bias"]
    return use.node not in site.group.nodes and not is_mask
