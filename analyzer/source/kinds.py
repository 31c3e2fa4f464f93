"""Guesses what a layer is from what its `forward` calls. Class names have no say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from iron_analyze.source.vocabulary import (
    COMMON,
    KIND_OF_CALL,
    NOT_COMPUTE,
    POINTWISE,
    PRODUCTS,
    REDUCTIONS,
)

#: The fused functions of fla, mamba_ssm, flash-attn and xformers, and their stand-ins.
_FUSED_FUNCTIONS = {
    "gated_delta_rule": re.compile("gated_delta_rule"),
    "ssd_scan": re.compile("chunk_scan_combined|conv1d_scan_combined"),
    "selective_scan": re.compile("selective_scan|mamba_inner_fn"),
    "attention": re.compile(r"^flash_attn\..*_func|memory_efficient_attention"),
}
_CONCERNS = {
    "gated_delta_rule": "runs a gated delta rule, a recurrence over tokens",
    "selective_scan": "runs a selective scan, a recurrence over tokens",
    "moe_router": "picks experts for each token",
    "moe_experts": "sends each token to its own experts",
}
_SPREADS_TOKENS = {"index_add", "grouped_mm", "_grouped_mm", "argsort", "bincount"}


@dataclass(frozen=True)
class Guess:
    kind: str
    #: The tensor operations, in the order in which the code first calls them.
    calls: tuple[str, ...]
    #: Why the layer is a likely gap; empty if it is not.
    concern: str


def guess(recorded: Iterable[str], has_repeated_children: bool) -> Guess:
    """Judge a layer by its recorded calls: `name`, `package.name`, or `name()` for a helper."""
    recorded = list(recorded)
    calls = tuple(
        call
        for call in recorded
        if not call.endswith("()") and call.rpartition(".")[2] not in NOT_COMPUTE
    )
    fused = [kind for kind, names in _FUSED_FUNCTIONS.items() if any(map(names.search, recorded))]
    kind = fused[0] if fused else _kind(set(calls), has_repeated_children)
    return Guess(kind, calls, _concern(kind, calls))


def _kind(calls: set[str], has_repeated_children: bool) -> str:
    direct = [kind for name, kind in KIND_OF_CALL.items() if name in calls]
    multiplies = bool(calls & PRODUCTS)
    if {"softplus", "exp"} <= calls and (multiplies or "sum" in calls) and "softmax" not in calls:
        if "cumsum" not in calls:
            return "selective_scan"
        return "gated_delta_rule" if {"sigmoid", "rsqrt"} <= calls else "ssd_scan"
    if "attention" in direct or ("softmax" in calls and multiplies and "topk" not in calls):
        return "attention"
    if calls & _SPREADS_TOKENS and ("linear" in calls or multiplies or has_repeated_children):
        return "moe_experts"
    if "topk" in calls and calls & {"softmax", "sigmoid", "linear"}:
        return "moe_experts" if has_repeated_children else "moe_router"
    if direct:
        return direct[0]
    if calls & {"rsqrt", "sqrt"} and calls & {"mean", "var"} and not multiplies:
        return "layer_norm" if calls & {"sub", "var"} else "rms_norm"
    if {"cos", "sin"} <= calls or "polar" in calls:
        return "rope"
    if multiplies and calls <= COMMON:
        return "matmul"
    if calls and calls <= POINTWISE | REDUCTIONS:
        return "reduce" if calls & REDUCTIONS else "pointwise"
    return "layer"


def _concern(kind: str, calls: tuple[str, ...]) -> str:
    if kind in _CONCERNS:
        return _CONCERNS[kind]
    if kind == "ssd_scan":
        return ""
    if kind == "attention" and "tanh" in calls:
        return "caps its attention scores with tanh"
    fused_attention = _FUSED_FUNCTIONS["attention"]
    unusual = [call for call in calls if call not in COMMON and not fused_attention.search(call)]
    if kind == "attention":
        # Its fused path brings helpers that pad and unpad a batch.
        unusual = [call for call in unusual if "bert_padding" not in call]
        unusual = [call for call in unusual if call != "cumsum" or "softmax" not in calls]
    return f"calls {', '.join(unusual[:4])}" if unusual else ""
