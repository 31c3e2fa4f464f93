"""Operations over a sliding window: convolutions and pools."""

import math
import re
from typing import Any

from iron_analyze.scan.recognise.group import Group, Unclaimed, pieces, result_of, source
from iron_analyze.scan.trace.graph import Node, Origin, Use, whole

_POOL = re.compile(r"_?(?P<adaptive>adaptive_)?(?P<kind>max|avg)_pool(?P<rank>\d)d(_with_indices)?")
BATCH_NORMS = ("native_batch_norm", "_native_batch_norm_legit_no_training")


def find_convolutions(calls: Unclaimed) -> None:
    for node in calls.named("convolution"):
        signal, weight = node.inputs[:2]
        kernel, rank = weight.shape[2:], len(weight.shape) - 2
        groups, transposed = node.argument("groups"), node.argument("transposed")
        shape = node.output.layout.shape
        dilation = _each(node.argument("dilation"), rank)
        padding = [[side, side] for side in _each(node.argument("padding"), rank)]
        nodes = [node, *([] if transposed else _padding_before(signal, padding, calls))]
        folded = _batch_norm_after(node, calls)
        attributes = {
            "rank": rank,
            "batch": shape[0],
            "in_channels": signal.shape[1],
            "out_channels": shape[1],
            "kernel": list(kernel),
            "taps": math.prod(kernel),
            "stride": _each(node.argument("stride"), rank),
            "padding": [left for left, _ in padding],
            "padding_end": [right for _, right in padding],
            "output_padding": _each(node.argument("output_padding"), rank),
            "dilation": dilation,
            "groups": groups,
            "grouping": _grouping(groups, signal.shape[1], shape[1]),
            "square": len(set(kernel)) == 1 and len(set(node.argument("stride"))) == 1,
            "causal": rank == 1 and not transposed and _is_causal(node, padding[0], calls),
            "positions": math.prod(shape[2:]),
            "bias": len(node.inputs) > 2 or folded is not None,
        }
        positions = math.prod(signal.shape[2:]) if transposed else attributes["positions"]
        flops = 2 * shape[0] * positions * weight.layout.size
        kind = "conv_transpose" if transposed else f"conv{rank}d"
        group = Group(kind, nodes, node.call, node.inputs, result_of(node), attributes, flops)
        group.parts = {"node": node, "padding": next(iter(nodes[1:]), None), "batch_norm": folded}
        calls.claim(group)
        if folded is not None:
            remark = "batch norm, folded into the weights of the convolution before it"
            calls.claim(Group("batch_norm", [folded], folded.call, placement="host", remark=remark))


def find_pools(calls: Unclaimed) -> None:
    for node in calls.all():
        name = "adaptive_avg_pool2d" if _is_global_average(node) else node.name
        if (found := _POOL.fullmatch(name)) is None:
            continue
        rank = int(found["rank"])
        before, after = node.inputs[0].shape[-rank:], node.output.layout.shape[-rank:]
        kernel = stride = [-(-n // m) for n, m in zip(before, after, strict=True)]
        if not found["adaptive"]:
            kernel = _each(node.argument("kernel_size"), rank)
            stride = _each(node.argument("stride") or kernel, rank)
        uneven = any(n % m for n, m in zip(before, after, strict=True))
        attributes = {
            "rank": rank,
            "batch": math.prod(node.inputs[0].shape[: -rank - 1]),
            "channels": node.inputs[0].shape[-rank - 1],
            "kernel": kernel,
            "stride": stride,
            "padding": _each(node.argument("padding", 0), rank),
            "dilation": _each(node.argument("dilation", 1), rank),
            "square": len(set(kernel)) == 1,
            "ceil_mode": bool(node.argument("ceil_mode")),
            "count_include_pad": bool(node.argument("count_include_pad")),
            "divisor": node.argument("divisor_override"),
            "adaptive": bool(found["adaptive"]) and uneven,
            "indices": any(value.users for value in node.outputs[1:]),
        }
        flops = node.output.layout.size * math.prod(kernel)
        kind = f"{found['kind']}_pool"
        calls.claim(Group(kind, [node], node.call, node.inputs, result_of(node), attributes, flops))


def _is_global_average(node: Node) -> bool:
    """torch turns an average pool with a single window into this mean."""
    return (
        node.name == "mean"
        and node.argument("dim") == (-1, -2)
        and node.argument("keepdim")
        and len(node.inputs[0].shape) == 4
    )


def _each(setting: Any, rank: int) -> list[int]:
    values = [setting] if isinstance(setting, int) else list(setting)
    return values * rank if len(values) == 1 else values


def _grouping(groups: int, in_channels: int, out_channels: int) -> str:
    if groups == 1:
        return "dense"
    return "depthwise" if groups == in_channels == out_channels else "grouped"


def _padding_before(signal: Use, padding: list[list[int]], calls: Unclaimed) -> list[Node]:
    """Adds to `padding` the zeros, or the carried state, that a separate call puts on the input."""
    node = source(signal).node
    if node is None or node not in calls or node.output.layout.shape != signal.shape:
        return []
    if (
        node.name == "constant_pad_nd"
        and calls.sole_user(node.output)
        and not node.argument("value")
    ):
        sides = node.argument("pad")
        if len(sides) <= 2 * len(padding) and min(sides) >= 0:
            for axis, added in zip(
                padding[::-1], zip(sides[::2], sides[1::2], strict=True), strict=False
            ):
                axis[:] = [axis[0] + added[0], axis[1] + added[1]]
            return [node]
    if node.name == "cat" and len(padding) == 1 and node.argument("dim") in (-1, 2):
        state, *rest = pieces(node)
        if len(rest) == 1 and (calls.from_earlier_pass(state) or state.origin == Origin.KNOWN):
            padding[0][0] += state.shape[-1]
            return [node]
    return []


def _is_causal(node: Node, padding: list[int], calls: Unclaimed) -> bool:
    """Whether no output that is kept depends on a later input."""
    reach = (node.inputs[1].shape[-1] - 1) * node.argument("dilation")[0]
    if padding[0] < reach or not reach:
        return False
    kept = node.output.layout.shape[-1] - padding[1]
    return all(
        use.layout.size <= node.output.layout.size // node.output.layout.shape[-1] * kept
        for use in _final_readers(whole(node.output), calls)
    )


def _final_readers(result: Use, calls: Unclaimed) -> list[Use]:
    """The views through which a result is read, looking past an activation applied to all of it."""
    readers = []
    for user in calls.users(result.value):
        if len(user.inputs) == 1 and user.outputs and user.output.layout.shape == result.shape:
            readers += _final_readers(whole(user.output), calls)
        else:
            readers += [use for use in user.inputs if use.value is result.value]
    return readers


def _batch_norm_after(node: Node, calls: Unclaimed) -> Node | None:
    user = calls.sole_user(node.output)
    if user is None or user.name not in BATCH_NORMS or user.argument("training"):
        return None
    same_channels = user.inputs[0].shape[1] == node.output.layout.shape[1]
    return user if same_channels and node.inputs[1].origin != Origin.ACTIVATION else None
