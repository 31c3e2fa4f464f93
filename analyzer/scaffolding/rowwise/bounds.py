"""Bounds each value of a lowered formula, and the relative error with which a kernel has it."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from iron_analyze.registry.formula import COMPARISONS, Formula, apply, named
from iron_analyze.registry.replay import evaluate
from iron_analyze.scaffolding.rowwise.expressions import is_bfloat16

LARGEST_BFLOAT16 = 3.3895313892515355e38
#: Relative errors of vector_math.h: of a float32 step, a product and a function.
FLOAT_ERROR, PRODUCT_ERROR, FUNCTION_ERROR = 2.0**-23, 2.0**-15, 2.0**-12
#: The error of a value that is a small difference of inexact ones.
CANCELLED = math.inf
#: Past this argument, exp leaves float32's range.
LARGEST_EXPONENT = 88.0

STEPS = frozenset({*COMPARISONS, "floor", "round", "sign"})
_SELECTING = frozenset(
    {"where", "maximum", "minimum", "clamp", "relu", "abs", "row_max", "row_min"}
)
#: Where the functions turn or have a pole, and so may leave the span of their ends.
_TURNING_POINTS = (-1.2785, -0.7518, -1e-300, 0.0, 1e-300)


@dataclass(frozen=True)
class Bound:
    low: float
    high: float
    error: float = 0.0

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    @property
    def smallest(self) -> float:
        return max(self.low, -self.high, 0.0)


def bound_parts(formula: Formula, operands: Mapping[str, Bound]) -> dict[Formula, Bound]:
    bounds: dict[Formula, Bound] = {}
    for part in formula.parts():
        if part.is_number:
            error = 0.0 if is_bfloat16(part.number) else FLOAT_ERROR
            bounds[part] = Bound(part.number, part.number, error)
        elif part.name:
            bounds[part] = operands[part.name]
        else:
            arguments = [bounds[argument] for argument in part.arguments]
            bounds[part] = Bound(*_span(part, arguments), _error(part, arguments))
    return bounds


def _span(part: Formula, arguments: list[Bound]) -> tuple[float, float]:
    first, last = part.arguments[0], part.arguments[-1]
    if part.function in COMPARISONS:
        return 0.0, 1.0
    if part.function == "where":
        return min(each.low for each in arguments[1:]), max(each.high for each in arguments[1:])
    if part.function == "sum":
        return -math.inf if arguments[0].low < 0 else 0.0, math.inf if arguments[
            0
        ].high > 0 else 0.0
    if part.function == "-" and last == apply("row_max", first):
        return arguments[0].low - arguments[0].high, 0.0
    distinct = dict(zip(part.arguments, arguments, strict=True))
    names = {argument: f"a{index}" for index, argument in enumerate(distinct)}
    points = [
        [each.low, each.high, *(x for x in _TURNING_POINTS if each.low < x < each.high)]
        for each in distinct.values()
    ]
    operands = dict(zip(names.values(), zip(*itertools.product(*points), strict=True), strict=True))
    step = apply(part.function, *(named(names[argument]) for argument in part.arguments))
    values = [value for value in evaluate(step, operands, 1) if not math.isnan(value)]
    return min(values, default=-math.inf), max(values, default=math.inf)


def _error(part: Formula, arguments: list[Bound]) -> float:
    function, first, last = part.function, arguments[0], arguments[-1]
    errors = [each.error for each in arguments]
    if function in STEPS:
        return 0.0
    if function in _SELECTING:
        return max(errors[function == "where" :])
    if function in ("sum", "mean"):
        if first.low >= 0:
            # Whatever cancelled in single terms is small beside a sum of many.
            return min(first.error, FUNCTION_ERROR) + FLOAT_ERROR
        return FLOAT_ERROR if first.error < PRODUCT_ERROR else CANCELLED
    if function in ("+", "-"):
        low, high = (last.low, last.high) if function == "+" else (-last.high, -last.low)
        same_sign = min(first.low, low) >= 0 or max(first.high, high) <= 0
        return max(errors) + FLOAT_ERROR if same_sign or max(errors) < PRODUCT_ERROR else CANCELLED
    if function == "*":
        pairs = zip(part.arguments, errors, strict=True)
        exact = not any(error for argument, error in pairs if not argument.is_number)
        return sum(errors) + (FLOAT_ERROR if exact else PRODUCT_ERROR)
    if function == "**" or (function == "log" and first.error and first.low < 2 < 4 * first.high):
        return CANCELLED
    return FUNCTION_ERROR + (sum(errors) and sum(errors) * _gain(function, first))


def _gain(function: str, argument: Bound) -> float:
    """By how much at most the function multiplies its argument's relative error."""
    if function == "exp":
        return 1 + min(argument.largest, LARGEST_EXPONENT)
    if function in ("sigmoid", "softplus", "silu", "gelu", "gelu_tanh"):
        tail = min(max(-argument.low, 0), LARGEST_EXPONENT)
        return 1 + (min(tail * tail, 2 * LARGEST_EXPONENT) if "gelu" in function else tail)
    return 2.0 if function == "log" else 1.0
