"""Exact ways to compute an operation from simpler ones, for when no single kernel does."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from iron_analyze.registry.operation import Operation
from iron_analyze.registry.trial import Trial

_BF16 = 2


@dataclass(frozen=True)
class Decomposition:
    parts: tuple[Operation, ...]
    #: What it costs beyond a single kernel.
    extra_cost: str
    #: How often the parts are run.
    repeats: int = 1


def decompositions(operation: Operation) -> Iterator[Decomposition]:
    for rule in _RULES:
        if (found := rule(operation, operation.attributes)) is not None:
            yield found


def launches(operation: Operation, trial: Trial) -> tuple[Operation, ...]:
    """The calls in which the kernel of `trial` does `operation`, with what padding adds."""
    call = replace(operation, flops=round(operation.flops * (1 + trial.waste)), count=1)
    steps = len(trial.kernel.made_of)
    if steps < 2:
        return (call,)
    # A recipe for a convolution copies its input once for each tap, and reads the copies back.
    sizes = operation.attributes
    copied = operation.bytes
    if "taps" in sizes:
        copied = _BF16 * sizes["batch"] * sizes["positions"] * sizes["taps"] * sizes["in_channels"]
    copy = replace(call, kind="copy", flops=0, bytes=2 * copied, count=steps - 1)
    return (copy, replace(call, bytes=call.bytes + copied))


def _separate_bias(operation: Operation, sizes: Mapping[str, Any]) -> Decomposition | None:
    if sizes.get("bias") is not True or operation.kind in ("attention", "moe_experts"):
        return None
    if "out_features" in sizes:
        rows, width = sizes["rows"] * (sizes["batch"] or 1), sizes["out_features"]
    elif "out_channels" in sizes:
        rows, width = sizes["batch"] * sizes["positions"], sizes["out_channels"]
    else:
        return None
    plain = replace(operation, attributes={**sizes, "bias": False})
    add = _rowwise(operation, "x + w", {"x": "full", "w": "row"}, rows, width)
    return Decomposition((plain, add), "one more pass over the output")


def _one_matrix_at_a_time(operation: Operation, sizes: Mapping[str, Any]) -> Decomposition | None:
    if operation.kind not in ("linear", "matmul") or not sizes.get("batch"):
        return None
    batch = sizes["batch"]
    share = {"flops": operation.flops // batch, "bytes": operation.bytes // batch}
    single = replace(operation, attributes={**sizes, "batch": None}, **share)
    return Decomposition((single,), f"{batch} launches", batch)


def _unfused_attention(operation: Operation, sizes: Mapping[str, Any]) -> Decomposition | None:
    if operation.kind != "attention":
        return None
    matrices = sizes["batch"] * sizes["kv_heads"]
    rows = sizes["queries"] * sizes["heads"] // sizes["kv_heads"]
    keys = sizes["keys"]

    def product(inner: int, columns: int) -> Operation:
        shape = {"rows": rows, "in_features": inner, "out_features": columns}
        batch = matrices if matrices > 1 else None
        return replace(
            operation,
            kind="matmul",
            attributes={**shape, "batch": batch},
            flops=2 * matrices * rows * inner * columns,
            bytes=_BF16 * matrices * (rows * inner + inner * columns + rows * columns),
        )

    # The scale folds into the query weights, and a sink is one more column of scores.
    scores = f"tanh(x) * {sizes['soft_cap']}" if sizes["soft_cap"] else "x"
    masked = sizes["causal"] and sizes["queries"] > 1
    if masked or any(sizes[name] for name in ("window", "chunk", "bias", "custom_mask", "sinks")):
        scores += " + w"
    operands = {"x": "full", "w": "full"}
    width = keys + bool(sizes["sinks"])
    softmax = _rowwise(operation, f"softmax({scores})", operands, matrices * rows, width)
    parts = (product(sizes["head_dim"], keys), softmax, product(keys, sizes["value_dim"]))
    megabytes = 2 * matrices * rows * keys / 1e6
    return Decomposition(
        parts, f"{megabytes:,.{0 if megabytes >= 10 else 2}f} MB of scores in DRAM"
    )


def _rowwise(
    whole: Operation, formula: str, operands: Mapping[str, str], rows: int, width: int
) -> Operation:
    size = rows * width
    sizes = {"rows": rows, "width": width, "size": size}
    attributes = {"formula": formula, "operands": operands, "prepared": ["w"], **sizes}
    return replace(
        whole, kind="pointwise", attributes=attributes, flops=size, bytes=2 * _BF16 * size
    )


_RULES: tuple[Callable[[Operation, Mapping[str, Any]], Decomposition | None], ...] = (
    _separate_bias,
    _one_matrix_at_a_time,
    _unfused_attention,
)
