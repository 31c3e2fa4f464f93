"""State-space scans and delta rules, which the trace records as single calls."""

import math
from typing import Any

from iron_analyze.scan.recognise.group import Group, Unclaimed
from iron_analyze.scan.trace.boundaries import RECURRENCES
from iron_analyze.scan.trace.graph import Node, whole

#: Per element of state and token: decay it, add an outer product, and read it out.
_SCAN_FLOPS = 6
#: The delta rule also reads the state once more, to correct it.
_DELTA_RULE_FLOPS = 7


def find_recurrences(calls: Unclaimed) -> None:
    for node in calls.named("recurrent"):
        attributes = {"function": node.kwargs["function"], "size": node.output.layout.size}
        outputs, flops = [whole(value) for value in node.outputs], node.kwargs["flops"]
        calls.claim(Group("recurrent", [node], node.call, node.inputs, outputs, attributes, flops))
    for node in calls.named(*RECURRENCES):
        state = node.outputs[1].layout
        if "value" in node.kwargs:
            kind, attributes, cost = "gated_delta_rule", _delta_rule(node), _DELTA_RULE_FLOPS
        elif len(state.shape) == 4:
            kind, attributes, cost = "ssd_scan", _ssd_scan(node), _SCAN_FLOPS
        else:
            kind, attributes, cost = "selective_scan", _selective_scan(node), _SCAN_FLOPS
        per_token = state.size // state.shape[-2 if kind == "gated_delta_rule" else -1]
        tokens = node.output.layout.size // per_token
        attributes = {"batch": state.shape[0], "tokens": tokens, **attributes}
        outputs = [whole(value) for value in node.outputs]
        flops = cost * tokens * state.size
        calls.claim(Group(kind, [node], node.call, node.inputs, outputs, attributes, flops))


def _selective_scan(node: Node) -> dict[str, Any]:
    _, channels, state_size = node.outputs[1].layout.shape
    return {
        "channels": channels,
        "state_size": state_size,
        "gate": node.argument("z") is not None,
        "plain_step": not (node.argument("delta_softplus") or node.argument("dt_softplus")),
    }


def _ssd_scan(node: Node) -> dict[str, Any]:
    _, heads, head_dim, state_size = node.outputs[1].layout.shape
    groups = node.kwargs["B"].shape[-2]
    low, high = node.argument("dt_limit", (0, math.inf))
    return {
        "heads": heads,
        "head_dim": head_dim,
        "state_size": state_size,
        "groups": groups,
        "row_width": heads * (head_dim + 1) + 2 * groups * state_size,
        "softplus": bool(node.argument("dt_softplus")),
        "gate": node.argument("z") is not None,
        "step_limit": f"{low:g} to {high:g}" if low > 0 or high < math.inf else None,
    }


def _delta_rule(node: Node) -> dict[str, Any]:
    _, heads, key_dim, value_dim = node.outputs[1].layout.shape
    return {
        "heads": heads,
        "key_heads": node.kwargs["key"].shape[-2],
        "key_dim": key_dim,
        "value_dim": value_dim,
        "l2_norm": bool(node.argument("use_qk_l2norm_in_kernel")),
        "channel_decay": len(node.kwargs["g"].shape) == 4,
    }
