"""The table of tiling plans, by kind of operation."""

from collections.abc import Callable, Mapping

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.tiled.plan import Use
from iron_analyze.scaffolding.tiled.plans import (
    attention,
    general,
    mixtures,
    products,
    reductions,
    scans,
    unpacking,
    windows,
)

_PLANS: Mapping[str, Callable[[Operation], Use]] = {
    "attention": attention.attention,
    **dict.fromkeys(["linear", "matmul"], products.matmul),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "conv_transpose"], windows.convolution),
    **dict.fromkeys(["max_pool", "avg_pool"], windows.pool),
    "reduce": reductions.reduce,
    "group_norm": reductions.group_norm,
    "selective_scan": scans.selective_scan,
    "ssd_scan": scans.ssd_scan,
    "gated_delta_rule": scans.gated_delta_rule,
    "moe_router": mixtures.router,
    "moe_experts": mixtures.experts,
    "dequantize": unpacking.dequantize,
}


def use_of(operation: Operation) -> Use:
    if "formula" in operation.attributes:
        return general.formula(operation)
    return _PLANS.get(operation.kind, general.general)(operation)
