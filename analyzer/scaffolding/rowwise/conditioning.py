"""Foresees, without running it, whether a compiled formula meets the tolerances of its test.

It errs towards no: many formulas that it doubts do pass.
"""

import functools
import math
import random

from iron_analyze.registry.formula import Formula, apply, named, number, reads_whole_rows
from iron_analyze.registry.replay import evaluate
from iron_analyze.scaffolding.rowwise import tolerance
from iron_analyze.scaffolding.rowwise.bounds import (
    FLOAT_ERROR,
    FUNCTION_ERROR,
    LARGEST_BFLOAT16,
    LARGEST_EXPONENT,
    PRODUCT_ERROR,
    STEPS,
    Bound,
    bound_parts,
)
from iron_analyze.scaffolding.rowwise.lowering import lower

#: What is left of two units in the last place once the result has been rounded.
_BUDGET = 2.0**-8
#: No sample of a test lies further out in its normal distribution.
_DEVIATIONS = 5.5
_SAMPLES = 64
#: Constants beyond these bring float32's range into play.
_MODERATE = (1e-12, 1e6)

_POLES = {"/": -1, "log": 0, "rsqrt": 0, "sqrt": 0, "**": 0}
#: These give the right result for an argument that has overflowed to infinity.
_TAKE_INFINITY = frozenset({"sigmoid", "tanh", "erf", "exp", "softplus", "relu", "abs"}) | {
    *("where", "maximum", "minimum", "clamp", "<", "<=", ">", ">=", "sign")
}


@functools.cache
def passes_on_every_bfloat16(formula: Formula) -> bool:
    """For a pointwise function of one operand."""
    formula = _without_final_offset(lower(formula))
    everything = Bound(-LARGEST_BFLOAT16, LARGEST_BFLOAT16)
    bounds = bound_parts(formula, dict.fromkeys(formula.names(), everything))
    for part in (part for part in bounds if part.arguments):
        arguments = [bounds[argument] for argument in part.arguments]
        constants = [abs(each.number) for each in part.arguments if each.is_number]
        rounded = any(bounds[each].error for each in part.arguments if not each.is_number)
        overflows = any(
            bounds[each].largest > LARGEST_BFLOAT16 for each in part.arguments if not each.is_number
        )
        stays_infinite = part.function in _TAKE_INFINITY or (
            part.function in "+-*" and constants and (part.function != "*" or constants[0] >= 1)
        )
        if overflows and not stays_infinite:
            return False
        if rounded and (part.function in STEPS or _may_vanish(part, arguments, bounds[part])):
            return False
    return _has_moderate_constants(formula) and bounds[formula].error <= _BUDGET


def _may_vanish(part: Formula, arguments: list[Bound], result: Bound) -> bool:
    """Whether a rounded value may cancel to nothing, or underflow on its way into a pole."""
    if part.function in ("+", "-"):
        return (
            result.smallest < min(each.smallest for each in arguments)
            or result.low < 0 < result.high
        )
    if part.function == "sqrt" and arguments[0].low >= 0:
        return False
    return part.function in _POLES and not arguments[_POLES[part.function]].smallest


def _without_final_offset(formula: Formula) -> Formula:
    """erf and tanh are exact to float32 as they near -1, so adding 1 at the end is harmless."""
    match formula.function, formula.arguments:
        case "*", (inner, factor) if factor.is_number and abs(factor.number) <= 1:
            return apply("*", _without_final_offset(inner), factor)
        case "+", (inner, offset) if inner.function in ("erf", "tanh") and offset == number(1):
            return inner
    return formula


@functools.cache
def passes_on_random_operands(formula: Formula, changed: str) -> bool:
    """`changed` is the operand that the test also makes wide, or gives outliers and a mean."""
    if reads_whole_rows(formula):
        changes = [(1.0, 0.0), (tolerance.OUTLIER, 0.0), (1.0, tolerance.LARGE_MEAN)]
    else:
        changes = [(1.0, 0.0), (tolerance.WIDE, 0.0)]
    reach = max(scale * _DEVIATIONS + mean for scale, mean in changes)
    operands = {name: Bound(-_DEVIATIONS, _DEVIATIONS) for name in formula.names()}
    formula = lower(formula)
    bounds = bound_parts(formula, {**operands, changed: Bound(-reach, reach)})
    if not all(_is_stable(part, bounds) for part in bounds if part.arguments):
        return False
    if not bounds[formula].error:
        return True
    noisy = _with_noise(formula, bounds)
    return _has_moderate_constants(formula) and all(
        _survives_noise(formula, noisy, changed, *change) for change in changes
    )


def _is_stable(part: Formula, bounds: dict[Formula, Bound]) -> bool:
    """False for steps whose rare large errors a few samples would miss."""
    arguments = [bounds[argument] for argument in part.arguments]
    if part.function in STEPS:
        return all(not bounds[each].error for each in part.arguments if not each.is_number)
    if part.function == "exp":
        high, error = arguments[0].high, arguments[0].error
        return high <= 0 or (high < LARGEST_EXPONENT / 2 and high * error <= _BUDGET / 2)
    if part.function in _POLES:
        argument = arguments[_POLES[part.function]]
        return part.function != "**" and (argument.error <= _BUDGET / 2 or argument.smallest > 0.1)
    return True


def _with_noise(formula: Formula, bounds: dict[Formula, Bound]) -> Formula:
    """Each step is off by its own error, times an operand `noise<n>` that is 1 or -1."""
    done: dict[Formula, Formula] = {}
    for index, (part, bound) in enumerate(bounds.items()):
        done[part] = part
        if part.arguments:
            own = {"+": FLOAT_ERROR, "-": FLOAT_ERROR, "*": PRODUCT_ERROR}
            own |= dict.fromkeys(["sum", "mean", "where", "row_max", "row_min"], FLOAT_ERROR)
            error = number(min(own.get(part.function, FUNCTION_ERROR / 4), bound.error))
            factor = apply("+", apply("*", named(f"noise{index}"), error), number(1))
            done[part] = apply(
                "*", apply(part.function, *map(done.__getitem__, part.arguments)), factor
            )
    return done[formula]


def _survives_noise(
    clean: Formula, noisy: Formula, changed: str, scale: float, mean: float
) -> bool:
    generator = random.Random(0)
    operands = {
        name: [
            generator.choice((-1, 1)) if name.startswith("noise") else generator.gauss(0, 1)
            for _ in range(_SAMPLES)
        ]
        for name in noisy.names()
    }
    operands[changed] = [value * scale + mean for value in operands.get(changed, [0.0] * _SAMPLES)]
    exact, rounded = (evaluate(each, operands, _SAMPLES // 2) for each in (clean, noisy))
    if any(map(math.isnan, exact)):
        # The test then takes positive operands, as needs_positive_operands finds.
        positive = {n: v if "noise" in n else list(map(abs, v)) for n, v in operands.items()}
        exact, rounded = (evaluate(each, positive, _SAMPLES // 2) for each in (clean, noisy))
    pairs = [(a, b) for a, b in zip(exact, rounded, strict=True) if not (a == b and math.isinf(a))]
    typical = math.hypot(*(a for a, _ in pairs)) / math.sqrt(_SAMPLES)
    return _MODERATE[0] < typical < math.inf and all(
        abs(a - b) <= (tolerance.RELATIVE * abs(a) + tolerance.OF_TYPICAL * typical) / 8
        for a, b in pairs
    )


def _has_moderate_constants(formula: Formula) -> bool:
    """Any constant may be chosen or compared with; these are the ones that enter arithmetic."""
    return all(
        _MODERATE[0] <= abs(argument.number) <= _MODERATE[1]
        for part in formula.parts()
        if part.function in ("*", "/")
        for argument in part.arguments
        if argument.is_number
    )
