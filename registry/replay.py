"""Runs formulas on sample rows, to tell whether two of them compute the same function.

Plain Python, because importing NumPy would take longer than a whole repeated `check`.
"""

import math
import operator
import random
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from iron_analyze.registry.formula import COMPARISONS, Formula, expand

WIDTH = 12

#: One sample row per magnitude. Tiny rows expose an epsilon, huge rows a distant clamp.
_SCALES = (1.0, 3.0, 0.3, 8.0, 0.03, 1e-3, 1e-5, 1e-7, 40.0, 300.0, 1e4, 1e6, 1e10)
#: Multiples of a threshold to try; with both signs they fill a row.
_STEPS = (0.5, 0.999, 1.0, 1.001, 1.1, 2.0)
#: Above this, two spellings of one function may overflow in different places.
_LARGEST_MODERATE_SCALE = 8.0
#: Admits constants written to six digits; the tanh and erf GELUs differ by far more.
_RELATIVE_TOLERANCE = 1e-5
_ABSOLUTE_TOLERANCE = 1e-6

Numbers = Sequence[float]

_ELEMENTWISE: Mapping[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": math.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "abs": abs,
    "round": round,
    "maximum": max,
    "minimum": min,
    "sign": lambda x: (x > 0) - (x < 0),
    "where": lambda condition, if_true, if_false: if_true if condition else if_false,
    **{name: getattr(math, name) for name in ("exp", "log", "tanh", "erf", "sqrt", "floor")},
    **{name: getattr(math, name) for name in ("sin", "cos", "atan")},
}

_ROWWISE: Mapping[str, Callable[[Numbers], Numbers]] = {
    "sum": lambda row: [sum(row)] * len(row),
    "mean": lambda row: [sum(row) / len(row)] * len(row),
    "row_max": lambda row: [max(row)] * len(row),
    "row_min": lambda row: [min(row)] * len(row),
    "swap_halves": lambda row: [*row[len(row) // 2 :], *row[: len(row) // 2]],
    "swap_pairs": lambda row: [row[index ^ 1] for index in range(len(row))],
}


def evaluate(formula: Formula, operands: Mapping[str, Numbers], width: int) -> Numbers:
    """The formula's value on equally long operands, each a run of rows of `width` numbers."""
    length = max(map(len, operands.values()), default=width)
    values: dict[Formula, Numbers] = {}
    for part in expand(formula).parts():
        arguments = [values[argument] for argument in part.arguments]
        if part.name:
            result = operands[part.name]
        elif part.is_number:
            result = [part.number] * length
        elif part.function in _ROWWISE:
            rows = (arguments[0][start : start + width] for start in range(0, length, width))
            result = [value for row in rows for value in _ROWWISE[part.function](row)]
        else:
            result = _elementwise(_ELEMENTWISE[part.function], arguments)
        values[part] = result
    return result


def same_function(first: Formula, second: Formula) -> bool:
    """Whether two formulas over the same operand names agree on every sample."""
    if first == second:
        return True
    comparable = 0
    for index, (a, b) in enumerate(zip(_replay(first), _replay(second), strict=True)):
        scale = _SCALES[index // WIDTH]
        if math.isfinite(a) and math.isfinite(b):
            comparable += 1
            floor = _ABSOLUTE_TOLERANCE * min(scale, 1.0)
            if not math.isclose(a, b, rel_tol=_RELATIVE_TOLERANCE, abs_tol=floor):
                return False
        elif scale <= _LARGEST_MODERATE_SCALE and math.isfinite(a) != math.isfinite(b):
            return False
    return comparable >= WIDTH and _agree_at_constants(first, second)


def _agree_at_constants(first: Formula, second: Formula) -> bool:
    """A threshold may change a function only where no random sample falls."""
    parts = [part for formula in (first, second) for part in expand(formula).parts()]
    thresholds = {
        argument.number
        for part in parts
        if part.function in (*COMPARISONS, "maximum", "minimum")
        for argument in part.arguments
        if argument.is_number and 0 < abs(argument.number) < math.inf
    }
    near = [sign * step * at for at in thresholds for sign in (1, -1) for step in _STEPS]
    if not near:
        return True
    operands = dict.fromkeys([*first.names(), *second.names()], near)
    pairs = zip(evaluate(first, operands, WIDTH), evaluate(second, operands, WIDTH), strict=True)
    return all(
        math.isclose(a, b, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
        for a, b in pairs
        if math.isfinite(a) and math.isfinite(b)
    )


@lru_cache(maxsize=8192)
def _replay(formula: Formula) -> Numbers:
    operands = {name: _samples(name) for name in ["", *formula.names()]}
    return evaluate(formula, operands, WIDTH)


@cache
def _samples(name: str) -> Numbers:
    generator = random.Random(name)
    return [generator.gauss(0.2, 1) * scale for scale in _SCALES for _ in range(WIDTH)]


def _elementwise(function: Callable[..., Any], arguments: list[Numbers]) -> Numbers:
    """Applies `function` as IEEE arithmetic would, where Python raises instead."""
    results = []
    for values in zip(*arguments, strict=True):
        try:
            results.append(float(function(*values)))
        except (OverflowError, ZeroDivisionError):
            results.append(math.inf)
        except ValueError:
            results.append(math.nan)
    return results
