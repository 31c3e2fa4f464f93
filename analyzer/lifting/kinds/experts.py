"""The experts of a mixture: from the router's choices to one row for each token."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from iron_analyze.lifting.arguments import TOKENS
from iron_analyze.lifting.draft import Draft, call_text, from_template
from iron_analyze.lifting.functions import UnliftableError, function_of
from iron_analyze.lifting.gating import expert_activation
from iron_analyze.lifting.kinds import router
from iron_analyze.lifting.lifter import Lifter
from iron_analyze.lifting.observing import Site
from iron_analyze.lifting.probe import Probe
from iron_analyze.scaffolding.rendering import render
from iron_analyze.scaffolding.rowwise.torch_source import torch_statements
from iron_analyze.scan.recognise.group import is_inside

_TEST_WIDTH = 8


def reference(site: Site) -> Draft:
    attributes, module = site.group.attributes, site.module
    operands = ["x", "indices", "weights", "up", "down"]
    operands += ["up_bias", "down_bias"] * attributes["bias"]
    with contextlib.suppress(UnliftableError):
        banks, forward = _banks(site), function_of(type(module).forward)
        sizes = router.size_arguments(module, attributes)
        lifter = Lifter({(module, name): name for name in banks} | sizes)
        parameters = forward.code.co_varnames[1 : forward.code.co_argcount]
        inputs = ["rows"] if len(parameters) == 1 else ["x", "indices", "weights"]
        values = dict(zip(parameters, inputs, strict=False))
        values |= {name: _stored(site, name, operand) for name, operand in banks.items()}
        values |= {"experts": "len(up)", "hidden_size": "x.shape[-1]"}
        call = call_text(lifter.lift(forward, {"self": module}, parameters, "run_experts"), values)
        dense = len(parameters) == 1
        return from_template("experts", operands, lifter, call=call, dense=dense, a=attributes)
    return from_attributes(attributes, operands)


def from_attributes(attributes: Mapping[str, Any], operands: Sequence[str]) -> Draft:
    if attributes.get("irregular") or (formula := expert_activation(attributes)) is None:
        raise UnliftableError("its experts are more than two products around an activation")
    lines = torch_statements(formula, formula.names())
    return from_template("experts", operands, call=None, activation=lines, a=attributes)


def comparison(site: Site, draft: Draft, probe: Probe) -> str:
    attributes, module = site.group.attributes, site.module
    prefix = f"{site.call.path}.".removeprefix(f"{probe.call.path}.")
    weights = {}
    for name, operand in _banks(site).items():
        shape = list(module.get_parameter(name).shape)
        if operand != "down_bias":
            last = operand == "up_bias" or (operand == "up") == _is_transposed(site)
            axis = -1 if last else -2
            shape[axis] = shape[axis] // attributes["intermediate_size"] * _TEST_WIDTH
        text = probe.weight(prefix + name, tuple(shape))
        weights[operand] = _stored(site, name, text, back=True)
    if probe.call is site.call:
        x = f"inputs[{next(iter(probe.arguments))!r}]"
        choices = f"torch.rand({TOKENS}, {attributes['experts']}).topk({attributes['top_k']})"
        texts = [f"torch.randn({TOKENS}, {attributes['hidden_size']})", "indices", "weights"]
        probe.arguments = dict(zip(probe.arguments, texts, strict=False))
        probe.preparation = f"weights, indices = {choices}"
        probe.needs_output = True
        routing, expected = [f"x = {x}"], "output"
    else:
        routed = next(
            g for g in site.groups if g.kind == "moe_router" and is_inside(g.nodes[0], probe.call)
        )
        assert routed.call is not None
        chooser = Site(site.observation, routed, routed.call, site.nodes, site.groups)
        routing, expected = router.tapped(chooser, probe), probe.result(site.own[-1])
    context = {"routing": routing, "weights": weights, "expected": expected}
    return render("reference/test/experts.py.jinja", operands=draft.operands, **context)


def _banks(site: Site) -> dict[str, str]:
    """By parameter, the operand that it is, for experts that are stacked as transformers does."""
    banks = {}
    for name, _ in site.module.named_parameters():
        stem = name.removesuffix("_bias")
        if stem not in ("gate_up_proj", "up_proj", "down_proj"):
            raise UnliftableError("its experts are not stacked in two tensors")
        banks[name] = ("down" if stem == "down_proj" else "up") + name.removeprefix(stem)
    if not banks:
        raise UnliftableError("its experts are not stacked in two tensors")
    return banks


def _is_transposed(site: Site) -> bool:
    """Whether a matrix is stored as (inputs, outputs)."""
    module: nn.Module = site.module
    stored = module.get_parameter("down_proj").shape[-1] == site.group.attributes["hidden_size"]
    up = module.get_parameter(next(iter(_banks(site)))).shape
    if up[-1] != up[-2] and up[1:].count(site.group.attributes["hidden_size"]) == 1:
        stored = up[-2] == site.group.attributes["hidden_size"]
    return bool(getattr(module, "is_transposed", stored))


def _stored(site: Site, name: str, text: str, back: bool = False) -> str:
    """Converts between an operand and the layout in which the layer keeps parameter `name`."""
    steps = []
    if name.startswith("gate_up") and not getattr(site.module, "is_concatenated", True):
        # The rows of the gate and of the up projection alternate.
        steps.append(f".unflatten(1, {(-1, 2) if back else (2, -1)}).transpose(1, 2).flatten(1, 2)")
    if not name.endswith("_bias") and _is_transposed(site):
        steps.append(".mT")
    return text + "".join(steps[::-1] if back else steps)
