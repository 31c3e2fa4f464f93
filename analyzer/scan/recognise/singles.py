"""Calls that are an operation by themselves. One that is not listed here is unknown."""

import math
from collections.abc import Mapping

from iron_analyze.scan.recognise import arithmetic
from iron_analyze.scan.recognise.group import (
    Group,
    Matrix,
    Unclaimed,
    is_plain_copy,
    pieces,
    result_of,
    rounds_coarsely,
    size_in_bytes,
    stored_weight,
)
from iron_analyze.scan.recognise.windows import BATCH_NORMS
from iron_analyze.scan.trace.graph import Node, Origin, Use, whole

_LOOKUPS = (
    "embedding",
    "index",
    "index_select",
    "gather",
    "take",
    "masked_select",
    "_embedding_bag",
)
_WRITES = ("index_put", "index_copy", "scatter", "masked_scatter", "index_fill")
_MOVES = (
    *(
        "cat",
        "stack",
        "repeat",
        "roll",
        "flip",
        "write",
        "constant_pad_nd",
        "im2col",
        "tril",
        "triu",
    ),
    *("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "unfold_copy", "diag_embed"),
    *(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
)
_KINDS: Mapping[str, str] = {
    **dict.fromkeys(_LOOKUPS, "gather"),
    **dict.fromkeys([*_WRITES, "index_add", "scatter_add", "scatter_reduce", "col2im"], "scatter"),
    **dict.fromkeys(["topk", "sort", "argmax", "argmin", "max", "min", "median"], "select"),
    **dict.fromkeys(["kthvalue", "searchsorted", "bucketize"], "select"),
    **dict.fromkeys(["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"], "cumulative"),
    **dict.fromkeys(["_fft_r2c", "_fft_c2c", "_fft_c2r"], "fft"),
    **dict.fromkeys(["randn", "randn_like", "rand", "rand_like", "normal", "uniform"], "random"),
    **dict.fromkeys(["bernoulli", "multinomial", "exponential", "randint", "randperm"], "random"),
    **dict.fromkeys(["grid_sampler_2d", "grid_sampler_3d"], "resample"),
}


def find_singles(calls: Unclaimed) -> None:
    for node in calls.all():
        if not is_plain_copy(node):
            calls.claim(_single(node, calls))


def _single(node: Node, calls: Unclaimed) -> Group:
    if node.name == "branch":
        remark = f"{node.kwargs['where']} acts on a computed value; only one outcome was traced"
        return Group("branch", [node], node.call, node.inputs, placement="unknown", remark=remark)
    outputs = [whole(value) for value in node.outputs]
    group = Group(node.name.strip("_"), [node], node.call, node.inputs, outputs)
    size = max((use.layout.size for use in outputs), default=0)
    indices_known = all(
        use.origin != Origin.ACTIVATION
        for use in node.inputs[1:]
        if not use.value.dtype.is_floating_point
    )
    if (
        node.name in _LOOKUPS
        and node.inputs[0].origin != Origin.ACTIVATION
        and node.name != "gather"
    ):
        _embedding(group, node)
    elif node.name in _MOVES or (
        node.name in (*_LOOKUPS, *_WRITES)
        and indices_known
        and not node.argument("accumulate")
        and not node.argument("reduce")
    ):
        _copy(group, node, calls)
    elif node.name in arithmetic.REDUCTIONS and not any(value.users for value in node.outputs[1:]):
        _reduce(group, node)
    elif node.name in BATCH_NORMS and not node.argument("training"):
        _channel_affine(group, node)
    elif node.name == "native_group_norm" or node.name in BATCH_NORMS:
        _group_norm(group, node)
    elif node.name in _KINDS or "upsample" in node.name:
        group.kind = _KINDS.get(node.name, "resample")
        group.attributes = {"function": _function(node), "size": size}
        group.flops = size
        if group.kind == "select":
            group.attributes |= _selection(node)
    elif rounds_coarsely(node):
        group.kind, group.placement = "rounding", "unknown"
        group.remark = f"rounding to {node.output.dtype} is not recognised"
    else:
        group.placement = "unknown"
        on_complex = any(use.value.dtype.is_complex for use in node.inputs)
        group.remark = f"aten.{node.name}{' of complex numbers' * on_complex} is not recognised"
    return group


def _function(node: Node) -> str:
    if node.name == "upsample_nearest2d":
        before, after = node.inputs[0].shape[2:], node.output.layout.shape[2:]
        if after == tuple(2 * side for side in before):
            return "nearest 2x"
    return node.name.strip("_")


def _selection(node: Node) -> dict[str, int]:
    """`k` results come from each row of `width` values, which lie `inner` apart."""
    shape, axis = node.inputs[0].shape or (1,), node.argument("dim")
    if node.name in ("searchsorted", "bucketize"):
        shape, axis = node.argument("sorted_sequence", node.argument("boundaries")).shape, -1
    elif axis is None:
        shape, axis = (math.prod(shape),), 0
    axis %= len(shape)
    inner = math.prod(shape[axis + 1 :])
    rows = math.prod(shape[:axis]) * inner
    is_sort = node.name == "sort"
    return {
        "rows": rows,
        "width": shape[axis],
        "inner": inner,
        "k": node.output.layout.size // max(rows, 1),
        "sorted": is_sort or bool(node.argument("sorted")),
        "smallest": not node.argument("descending" if is_sort else "largest", True),
    }


def _embedding(group: Group, node: Node) -> None:
    table, index = node.inputs[0], node.inputs[-1]
    rows = index.layout.size
    width = node.output.layout.size // max(rows, 1)
    entries = table.layout.size // max(width, 1)
    group.kind, group.outputs = "embedding", result_of(node)
    group.attributes = {"rows": rows, "entries": entries, "width": width}
    group.bytes = 2 * size_in_bytes(group.outputs[0])
    if (weight := stored_weight(table)) is not None and len(weight.layout.shape) == 2:
        group.matrices = [Matrix(weight, "embedding", (entries, width), rows)]


def _copy(group: Group, node: Node, calls: Unclaimed) -> None:
    function, moved = node.name.strip("_"), group.outputs[0]
    if node.name == "write" or node.name in _WRITES:
        moved = node.inputs[-1]
    elif node.name == "cat" and len(pieces(node)) == 2 and calls.from_earlier_pass(node.inputs[0]):
        function, moved = "cache append", node.inputs[1]
    group.kind = "copy"
    group.attributes = {"function": function, "size": moved.layout.size, "run": _run(node)}
    group.attributes["whole"] = node.output.layout.size
    group.bytes = 2 * size_in_bytes(moved)


def _run(node: Node) -> int:
    """How many neighbouring elements stay together, with an image's channels stored last."""
    shape = node.output.layout.shape
    if node.name in ("cat", "stack"):
        axis = node.argument("dim") % len(shape)
        return math.gcd(*(math.prod(use.shape[axis:]) for use in pieces(node)))
    if node.name == "write":
        target = node.kwargs["target"]
        return _contiguous_run(Use(node.output, target))
    if "pad" in node.name:
        sides = node.argument("pad") or node.argument("padding")
        padded = [axis for axis in range(len(sides) // 2) if any(sides[2 * axis : 2 * axis + 2])]
        if padded[:1] == [0]:
            spatial = len(shape) > 2 and len(sides) <= 2 * (len(shape) - 2)
            return shape[1] if spatial and len(shape) > 3 else math.gcd(shape[-1], *sides[:2])
        return shape[-1]
    if node.name in ("index", "index_put"):
        indexed = max(axis for axis, index in enumerate(node.args[1]) if index is not None)
        return math.prod(node.inputs[0].shape[indexed + 1 :])
    if node.name == "repeat":
        return node.inputs[0].shape[-1] if node.inputs[0].shape else 1
    axes = node.argument("dims", node.argument("dim"))
    if axes is None or axes == ():
        return shape[1] if node.name.startswith("pixel") else 1
    last = max(axis % len(shape) for axis in ([axes] if isinstance(axes, int) else axes))
    return math.prod(shape[last + 1 :])


def _contiguous_run(use: Use) -> int:
    run = 1
    for stride, length in sorted(zip(use.layout.strides, use.shape, strict=True)):
        if stride == run:
            run *= length
    return math.gcd(run, use.layout.offset)


def _reduce(group: Group, node: Node) -> None:
    shape, axes = node.inputs[0].shape, arithmetic.reduced_axes(node)
    width = math.prod(shape[axis] for axis in axes)
    group.kind, group.outputs = "reduce", result_of(node)
    norm = "l2_norm" if node.argument("ord") == 2 else "norm"
    names = {"amax": "max", "amin": "min", "linalg_vector_norm": norm}
    group.attributes = {
        "function": names.get(node.name, node.name),
        "rows": node.output.layout.size,
        "width": width,
        "inner": math.prod(shape[axes[-1] + 1 :]) if axes else 1,
    }
    group.flops = math.prod(shape)


def _channel_affine(group: Group, node: Node) -> None:
    """At inference a batch norm is a scale and a shift per channel, which the host works out."""
    signal = node.inputs[0]
    size, width = signal.layout.size, signal.shape[1]
    group.kind, group.inputs, group.outputs = "pointwise", node.inputs[:3], result_of(node)
    group.attributes = {
        "formula": "x * w + w2",
        "operands": {"x": "full", "w": "row", "w2": "row"},
        "prepared": ["w", "w2"],
        "rows": size // width,
        "width": width,
        "size": size,
    }
    group.flops = 2 * size


def _group_norm(group: Group, node: Node) -> None:
    """An instance norm reaches ATen as a batch norm that takes its statistics from the input."""
    shape = node.inputs[0].shape
    groups = node.argument("group", shape[1])
    group.kind, group.outputs = "group_norm", result_of(node)
    group.attributes = {
        "channels": shape[1],
        "groups": groups,
        "group_size": math.prod(shape[1:]) // groups,
        "eps": node.argument("eps"),
        "affine": node.argument("weight") is not None,
    }
    group.flops = 8 * math.prod(shape)
