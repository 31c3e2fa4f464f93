"""The router of a mixture: it scores the experts, and chooses and weighs a few for each token."""

import contextlib
from collections.abc import Mapping
from typing import Any

from torch import nn

from iron_analyze.lifting.calls import Replay
from iron_analyze.lifting.draft import Draft, call_text, from_template
from iron_analyze.lifting.functions import UnliftableError, function_of
from iron_analyze.lifting.lifter import Lifter
from iron_analyze.lifting.observing import Site, uses_in
from iron_analyze.lifting.probe import Probe
from iron_analyze.scaffolding.rendering import identifier, render
from iron_analyze.scan.recognise.group import MATMULS, is_inside, source, stored_weight
from iron_analyze.scan.recognise.products import Product
from iron_analyze.scan.trace.graph import Node, Origin, Use, whole

_ORDER = ("x", "w", "bias", "selection_bias")


def reference(site: Site) -> Draft:
    attributes, operands = site.group.attributes, _operands(site)
    names = list(dict.fromkeys(operands.values()))
    with contextlib.suppress(UnliftableError):
        return _lifted(site, operands, names)
    replay = Replay(operands, attributes["tokens"])
    lines = replay.statements(site.own)
    lines += [f"weights = {replay.tensor(whole(_weighing(site).output))}.reshape(tokens, -1)"]
    lines += [f"indices = {replay.tensor(site.group.outputs[-1])}.reshape(tokens, -1)"]
    context = {"lines": ["tokens = len(x)", *lines], "dense": _is_dense(site), "top_k": None}
    return from_template("router", names, **context)


def comparison(site: Site, draft: Draft, probe: Probe) -> str:
    stored = {name: use for use, name in reversed(_operands(site).items()) if name != "x"}
    weights = {name: _parameter(use, probe) for name, use in stored.items()}
    context = {"routing": tapped(site, probe), "weights": weights}
    return render("reference/test/router.py.jinja", operands=draft.operands, **context)


def tapped(site: Site, probe: Probe) -> list[str]:
    """Lines that define `x`, and the `indices` and `weights` that the layer gave its rows."""
    selection = site.group.outputs[-1].node
    assert selection is not None
    x = next(iter(_operands(site)))
    reader = next(node for node in site.own if x in node.inputs)
    indices = probe.result(selection, len(selection.outputs) - 1)
    lines = [
        f"x = {probe.operand(x, reader)}.reshape(-1, {x.shape[-1]})",
        f"indices = {indices}.reshape(len(x), -1)",
        f"weights = {probe.result(_weighing(site))}.reshape(len(x), -1)",
    ]
    return lines + ["weights = weights.gather(1, indices)"] * _is_dense(site)


def size_arguments(module: nn.Module, attributes: Mapping[str, Any]) -> dict[Any, str]:
    """The layer's sizes that a reference takes from its operands' shapes."""
    words = {"experts": "expert", "hidden_size": "hidden"}
    return {
        (module, name): size
        for name, value in vars(module).items()
        for size, word in words.items()
        if word in name and "_per_" not in name and type(value) is int and value == attributes[size]
    }


def _lifted(site: Site, operands: Mapping[Use, str], names: list[str]) -> Draft:
    """For a router that is a module of its own, from the rows to the choices."""
    attributes, module = site.group.attributes, site.module
    invocation = site.observation.invocations.get(site.call)
    within = list(site.inside(site.call))
    given = uses_in([invocation.args, list(invocation.kwargs.values())]) if invocation else []
    whole_module = all(is_inside(node, site.call) for node in site.own) and all(
        node in site.group.nodes or node.origin != Origin.ACTIVATION or node.name == "_to_copy"
        for node in within
    )
    if invocation is None or not whole_module or not given:
        raise UnliftableError("the router is only a part of its module")
    results = [source(use).value for use in uses_in(invocation.result)]
    roles = {_weighing(site).output: "weights", site.group.outputs[-1].value: "indices"}
    targets = [roles.get(value, "_") for value in results]
    if "weights" not in targets or ("indices" not in targets and not _is_dense(site)):
        raise UnliftableError("the router's module does not return its choices")

    arguments = size_arguments(module, attributes) | {(module, "top_k"): "top_k"}
    values = {"experts": "w.shape[1]", "hidden_size": "x.shape[-1]", "top_k": "top_k"}
    for use, name in operands.items():
        if name != "x":
            path = _weight_path(use, site.call.path)
            owner, _, leaf = path.rpartition(".")
            arguments[module.get_submodule(owner), leaf] = identifier(path)
            values[identifier(path)] = name + ".T" * _is_transposed(use)
    lifter, forward = Lifter(arguments), function_of(type(module).forward)
    first = forward.code.co_varnames[1]
    call = call_text(
        lifter.lift(forward, {"self": module}, [first], "route"), values | {first: "x"}
    )
    lines = [f"{', '.join(targets)} = {call}"]
    if "indices" not in targets:
        lines.append("indices = weights.topk(top_k).indices")
    context = {"lines": lines, "dense": _is_dense(site), "top_k": attributes["top_k"]}
    return from_template("router", names, lifter, **context)


def _operands(site: Site) -> dict[Use, str]:
    """The rows first, then the weights in the order of a reference's parameters."""
    products = [Product.of(node).weight_last() for node in site.own if node.name in MATMULS]
    if len(products) != 1 or len(products[0].left.shape) != 2:
        raise UnliftableError("its scores are not one product of the rows with a matrix")
    found = {products[0].left: "x", products[0].right: "w"}
    selection = site.group.outputs[-1].node
    for node in site.own:
        for use in node.inputs:
            if use not in found and (weight := stored_weight(use)) is not None:
                before = selection is not None and node.index < selection.index
                name = "selection_bias" if node.name == "add" and before else weight.name
                found[use] = (
                    "bias" if use == products[0].addend else identifier(name.split(".")[-1])
                )
    rank = {name: index for index, name in enumerate(_ORDER)}
    return dict(sorted(found.items(), key=lambda item: rank.get(item[1], len(rank))))


def _weighing(site: Site) -> Node:
    """The last call that gives the chosen experts their weights."""
    return next(n for n in reversed(site.own) if n.outputs and n.output.dtype.is_floating_point)


def _is_dense(site: Site) -> bool:
    """Whether the layer gives every expert a weight, which is 0 unless it is chosen."""
    attributes = site.group.attributes
    chosen: int = attributes["tokens"] * attributes["top_k"]
    return _weighing(site).output.layout.size > chosen


def _weight_path(use: Use, inside: str) -> str:
    weight = stored_weight(use)
    if weight is None or source(use).value is not weight:
        raise UnliftableError("the host prepares one of its weights")
    return weight.name.removeprefix(f"{inside}.")


def _is_transposed(use: Use) -> bool:
    return len(use.shape) == 2 and use.layout.strides[0] == 1 and min(use.shape) > 1


def _parameter(use: Use, probe: Probe) -> str:
    try:
        return probe.weight(_weight_path(use, probe.call.path)) + ".T" * _is_transposed(use)
    except UnliftableError:
        return probe.operand(use)
