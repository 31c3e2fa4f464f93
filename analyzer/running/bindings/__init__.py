"""For each kind, takes an operator's operands from the trace and puts its results back."""

from collections.abc import Callable, Mapping

from iron_analyze.registry.kinds import KINDS
from iron_analyze.running.bindings import (
    attention,
    experts,
    products,
    rope,
    rows,
    scans,
    selection,
    windows,
)
from iron_analyze.running.launcher import Launcher
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.replay import Replay

BINDINGS: Mapping[str, Callable[[Group, Replay, Launcher], None]] = {
    **{name: rows.formula for name, kind in KINDS.items() if kind.by_formula},
    **dict.fromkeys(["linear", "matmul"], products.product),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "conv_transpose"], windows.convolution),
    **dict.fromkeys(["max_pool", "avg_pool"], windows.pool),
    "group_norm": windows.group_norm,
    "reduce": rows.reduce,
    "select": selection.select,
    "copy": selection.copy,
    "rope": rope.rope,
    "attention": attention.attention,
    "moe_router": experts.router,
    "moe_experts": experts.experts,
    "selective_scan": scans.selective_scan,
    "ssd_scan": scans.ssd_scan,
    "gated_delta_rule": scans.gated_delta_rule,
}
