"""What each pointwise or row-wise ATen call computes, as a formula."""

from collections.abc import Mapping
from typing import Any

from iron_analyze.registry.formula import Formula, apply, instantiate, number, parse
from iron_analyze.scan.trace.graph import Node

#: Names in a formula are the call's arguments, as the ATen schema names them.
POINTWISE: Mapping[str, str] = {
    "add": "self + alpha * other",
    "sub": "self - alpha * other",
    "rsub": "other - alpha * self",
    "mul": "self * other",
    "div": "self / other",
    "floor_divide": "floor(self / other)",
    "remainder": "self - floor(self / other) * other",
    "neg": "-self",
    "reciprocal": "1 / self",
    "pow": "self ** exponent",
    "addcmul": "self + value * tensor1 * tensor2",
    "addcdiv": "self + value * tensor1 / tensor2",
    "lerp": "self + weight * (end - self)",
    **{name: f"{name}(self)" for name in ("exp", "log", "tanh", "erf", "sqrt", "rsqrt", "sin")},
    **{name: f"{name}(self)" for name in ("cos", "atan", "abs", "sign", "floor", "round")},
    **{name: f"{name}(self)" for name in ("relu", "sigmoid", "silu", "gelu")},
    "sgn": "sign(self)",
    "copysign": "where(other < 0, -abs(self), abs(self))",
    "trunc": "sign(self) * floor(abs(self))",
    "ceil": "-floor(-self)",
    "expm1": "exp(self) - 1",
    "exp2": "exp(self * 0.6931471805599453)",
    "log1p": "log(1 + self)",
    "log2": "log(self) * 1.4426950408889634",
    "log10": "log(self) * 0.4342944819032518",
    "logit": "log(self / (1 - self))",
    "logaddexp": "self + softplus(other - self)",
    "erfc": "1 - erf(self)",
    "maximum": "maximum(self, other)",
    "minimum": "minimum(self, other)",
    "clamp": "clamp(self, min, max)",
    "clamp_min": "maximum(self, min)",
    "clamp_max": "minimum(self, max)",
    "hardtanh": "clamp(self, min_val, max_val)",
    "hardsigmoid": "clamp(self + 3, 0, 6) * 0.16666666666666666",
    "hardswish": "self * clamp(self + 3, 0, 6) * 0.16666666666666666",
    "leaky_relu": "relu(self) + negative_slope * minimum(self, 0)",
    "_prelu_kernel": "relu(self) + weight * minimum(self, 0)",
    "elu": "scale * where(self > 0, self, alpha * (exp(self * input_scale) - 1))",
    "celu": "where(self > 0, self, alpha * (exp(self / alpha) - 1))",
    "softplus": "softplus(self * beta) / beta",
    "mish": "self * tanh(softplus(self))",
    "log_sigmoid_forward": "-softplus(-self)",
    "threshold": "where(self > threshold, self, value)",
    "where": "where(condition, self, other)",
    "masked_fill": "where(mask, value, self)",
    # Kernels are specified on finite numbers, on which this changes nothing.
    "nan_to_num": "self",
    **{name: f"self {sign} other" for name, sign in (("lt", "<"), ("le", "<="), ("gt", ">"))},
    **{name: f"self {sign} other" for name, sign in (("ge", ">="), ("eq", "=="), ("ne", "!="))},
}

#: `count` is the number of elements that one result is made from.
REDUCTIONS: Mapping[str, str] = {
    "mean": "mean(self)",
    "sum": "mean(self) * count",
    "amax": "row_max(self)",
    "max": "row_max(self)",
    "amin": "row_min(self)",
    "min": "row_min(self)",
    "var": "mean((self - mean(self)) ** 2) * count / (count - correction)",
    "std": "sqrt(mean((self - mean(self)) ** 2) * count / (count - correction))",
    "linalg_vector_norm": "(mean(abs(self) ** ord) * count) ** (1 / ord)",
    "logsumexp": "row_max(self) + log(mean(exp(self - row_max(self))) * count)",
}

#: Calls whose result is as long as their row.
ROWWISE: Mapping[str, str] = {
    "_softmax": "softmax(self)",
    "_safe_softmax": "softmax(self)",
    "_log_softmax": "self - row_max(self) - log(mean(exp(self - row_max(self))) * count)",
    "native_layer_norm": "layer_norm(input, eps) * weight + bias",
    "_fused_rms_norm": "rms_norm(input, eps) * weight",
}

#: The value of an optional argument that was left out.
_ABSENT = {
    "alpha": 1.0,
    "weight": 1.0,
    "bias": 0.0,
    "min": -float("inf"),
    "max": float("inf"),
    "correction": 1.0,
    "eps": 2.0**-23,
}
_FOLDED = {"+": float.__add__, "-": float.__sub__, "*": float.__mul__, "/": float.__truediv__}


def template(node: Node) -> Formula | None:
    """The call's formula over its own arguments, or None if it is not plain arithmetic."""
    text = POINTWISE.get(node.name) or REDUCTIONS.get(node.name) or ROWWISE.get(node.name)
    if text is None or any(use.value.dtype.is_complex for use in node.inputs):
        return None
    if node.name == "gelu" and node.argument("approximate") == "tanh":
        text = "gelu_tanh(self)"
    elif node.name == "div" and (rounding := node.argument("rounding_mode")):
        text = "floor(self / other)"
        if rounding == "trunc":
            text = "sign(self / other) * floor(abs(self / other))"
    elif node.name == "linalg_vector_norm" and node.argument("ord") == 2:
        text = "sqrt(mean(self * self) * count)"
    elif (node.name == "round" and node.argument("decimals")) or (
        node.name == "logit" and node.argument("eps")
    ):
        return None
    return parse(text)


def reduced_axes(node: Node) -> list[int]:
    """The axes of the first input that a reduction or a row-wise call runs over."""
    rank = len(node.inputs[0].shape)
    if (trailing := node.argument("normalized_shape")) is not None:
        return list(range(rank - len(trailing), rank))
    axes: Any = node.argument("dim")
    axes = [axes] if isinstance(axes, int) else axes or range(rank)
    return sorted(axis % rank for axis in axes) if rank else []


def absent(name: str) -> Formula:
    return number(_ABSENT[name])


def tidy(formula: Formula) -> Formula:
    """Drops what does nothing, and writes each remaining step in one standard way."""
    done: dict[Formula, Formula] = {}
    for part in formula.parts():
        arguments = [done[argument] for argument in part.arguments]
        done[part] = _tidy_step(part.function, arguments) if arguments else part
    return done[formula]


def _tidy_step(function: str, arguments: list[Formula]) -> Formula:
    if function not in (*_FOLDED, "**"):
        return apply(function, *arguments)
    left, right = arguments
    if left.is_number and right.is_number and function in _FOLDED and right.number:
        return number(_FOLDED[function](left.number, right.number))
    if left.is_number and function in ("+", "*"):
        left, right = right, left
    if not right.is_number:
        return apply(function, left, right)
    if function in ("/", "-") and right.number:
        inverse = 1 / right.number if function == "/" else -right.number
        return _tidy_step("*" if function == "/" else "+", [left, number(inverse)])
    if right.number == (0 if function in ("+", "-") else 1):
        return left
    if function == "*" and left.function == "*" and left.arguments[1].is_number:
        product = left.arguments[1].number * right.number
        return _tidy_step("*", [left.arguments[0], number(float(f"{product:.12g}"))])
    powers = {2: "x * x", 3: "x * x * x", 0.5: "sqrt(x)", -0.5: "rsqrt(x)", -1: "1 / x"}
    if function == "**" and right.number in powers:
        return instantiate(powers[right.number], x=left)
    return apply(function, left, right)
