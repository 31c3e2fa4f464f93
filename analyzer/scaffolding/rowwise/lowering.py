"""Rewrites a formula with just the functions of vector_math.h, in the form that costs least."""

import math

from iron_analyze.registry.formula import DEFINITIONS, Formula, apply, instantiate, number
from iron_analyze.registry.replay import evaluate

_EXPANDED = ("rms_norm", "layer_norm", "softmax")
_LARGEST_MULTIPLIED_POWER = 8


def lower(formula: Formula) -> Formula:
    done: dict[Formula, Formula] = {}
    for part in formula.parts():
        arguments = [done[argument] for argument in part.arguments]
        done[part] = _step(part.function, arguments) if arguments else part
    return done[formula]


def _step(function: str, arguments: list[Formula]) -> Formula:
    if all(argument.is_number for argument in arguments) and function != "sum":
        return number(evaluate(apply(function, *arguments), {}, 1)[0])
    if function in _EXPANDED:
        names, definition = DEFINITIONS[function]
        return lower(instantiate(definition, **dict(zip(names, arguments, strict=True))))
    first, last = arguments[0], arguments[-1]
    if function == "clamp" and arguments[1] == number(-math.inf):
        return apply("minimum", first, last)
    if function == "clamp" and last == number(math.inf):
        return apply("maximum", first, arguments[1])
    if function == "where" and first.is_number:
        return arguments[1] if first.number else last
    if function == "/" and last.is_number and last.number:
        return apply("*", first, number(1 / last.number))
    if function == "*" and first.function == "*" and last.is_number and abs(last.number) < 1:
        # Scaled first, a product overflows only if the result does.
        return apply("*", first.arguments[0], _step("*", [first.arguments[1], last]))
    if function == "+" and first.function == "relu" and last.function == "*":
        x = first.arguments[0]
        for negative_part, slope in (last.arguments, last.arguments[::-1]):
            if negative_part == apply("minimum", x, number(0)):
                return apply("where", apply("<", x, number(0)), apply("*", x, slope), x)
    if function == "**" and last.is_number and (power := _power(first, last.number)):
        return power
    return apply(function, *arguments)


def _power(base: Formula, exponent: float) -> Formula | None:
    """Products and roots are cheaper and closer than exp and log."""
    if not exponent or abs(exponent) > _LARGEST_MULTIPLIED_POWER or exponent % 0.5:
        return None
    if exponent == -0.5:
        return apply("rsqrt", base)
    whole = int(abs(exponent))
    factors = [base] * whole + [apply("sqrt", base)] * (abs(exponent) > whole)
    product = factors[0]
    for factor in factors[1:]:
        product = apply("*", product, factor)
    return product if exponent > 0 else apply("/", number(1), product)
