"""State-space scans and delta rules.

transformers has two functions for each: a chunked one for prompts, and the plain step. The
reference is lifted from the step and tested against the other, so the two share no code.
"""

import math
from typing import Any

from iron_analyze.lifting.draft import Draft, call_text, from_template
from iron_analyze.lifting.functions import UnliftableError, function_of
from iron_analyze.lifting.lifter import Lifter
from iron_analyze.lifting.observing import Site
from iron_analyze.lifting.probe import Probe
from iron_analyze.scaffolding.rendering import render

_STEPS = {
    "selective_scan_fn": "selective_state_update",
    "mamba_chunk_scan_combined": "selective_state_update",
    "chunk_gated_delta_rule": "fused_recurrent_gated_delta_rule",
    "chunk_kda": "fused_recurrent_kda",
}
_SCAN_OPERANDS = ("x", "dt", "A", "B", "C", "D", "dt_bias", "state")
_DELTA_OPERANDS = {"query": "q", "key": "k", "value": "v", "g": "g", "beta": "beta"}
#: The step's arguments at token `t`.
_AT_TOKEN = {
    "selective_scan": {
        "hidden_states": "x[..., t]",
        "dt": "dt[..., t]",
        "A": "A",
        "B": "B[..., t]",
        "C": "C[..., t]",
        "D": "D",
        "dt_bias": "dt_bias",
        "z": "z[..., t]",
    },
    "ssd_scan": {
        "hidden_states": "x[:, t]",
        "dt": "dt[:, t, :, None]",
        "A": "A[:, None, None]",
        "B": "B[:, t]",
        "C": "C[:, t]",
        "D": "D[:, None]",
        "z": "z[:, t]",
    },
}


def marked_functions(site: Site) -> dict[str, tuple[str, Any]]:
    """By its Hub kernel's name, each of the operation's functions and what its file calls it."""
    node = site.own[0]
    return {
        name: (variable, item)
        for variable, item in site.stack(node)[-1].frame.f_globals.items()
        if (name := getattr(item, "kernel_layer_name", None)) in (node.name, _STEPS.get(node.name))
        and name is not None
    }


def reference(site: Site) -> Draft:
    node, kind, attributes = site.own[0], site.group.kind, site.group.attributes
    functions = marked_functions(site)
    if (name := _STEPS.get(node.name, node.name)) not in functions:
        raise UnliftableError(f"its file has no {name}")
    step, lifter = function_of(functions[name][1]), Lifter()
    if kind == "gated_delta_rule":
        operands = [*_DELTA_OPERANDS.values(), "state"]
        values = _DELTA_OPERANDS | {"initial_state": "state"}
        known = {"output_final_state": True, "use_qk_l2norm_in_kernel": attributes["l2_norm"]}
        lifted = lifter.lift(step, known, values, "delta_rule")
        return from_template("delta_rule", operands, lifter, call=call_text(lifted, values))
    operands = [*_SCAN_OPERANDS, *["z"] * attributes["gate"]]
    values = {"state": "state", **_AT_TOKEN[kind]}
    known = {"dt_softplus": True}
    if kind == "ssd_scan":
        known = {"dt_softplus": False, "dt_bias": None}
    if not attributes["gate"]:
        known["z"] = None
    lifted = lifter.lift(step, known, values.keys() - known.keys(), "scan_step")
    limit = node.argument("dt_limit", (0, math.inf))
    context = {"kind": kind, "a": attributes, "limit": limit, "call": call_text(lifted, values)}
    return from_template("scan", operands, lifter, **context)


def comparison(site: Site, draft: Draft, probe: Probe) -> str:
    node = site.own[0]
    if node.name not in _STEPS:
        raise UnliftableError("the layer reaches it only through a cache")
    context = {
        "kind": site.group.kind,
        "file": site.stack(node)[-1].frame.f_globals["__name__"],
        "function": marked_functions(site)[node.name][0],
        "wants_state": next(
            name for name in node.kwargs if name.startswith(("return_", "output_"))
        ),
        "chunked": "chunk_size" in vars(probe.layer),
        "gate": "z" in draft.operands,
    }
    probe.preparation = render("reference/test/spy.py.jinja", **context)
    probe.needs_output = True
    return render("reference/test/recurrence.py.jinja", **context)
