"""The shapes and operands that an operator's test uses."""

import math
import random
from dataclasses import dataclass, field

from iron_analyze.registry.formula import named, number
from iron_analyze.registry.replay import evaluate
from iron_analyze.scaffolding.rowwise.description import Description, period

#: Keeps a test to about a second on the emulator.
_MOST_VALUES = 1 << 19
_MOST_GROUPS = 64
_ODD_ROWS = 37
_ODD_WIDTH = 101
_PROBED = 64


@dataclass(frozen=True)
class Case:
    """`groups` rows, `repeats` times over."""

    label: str = field(compare=False)
    repeats: int
    groups: int
    width: int
    settings: dict[str, float | str]


def model_cases(description: Description) -> list[Case]:
    """One case for each distinct operation, at its real size."""
    cases: list[Case] = []
    for operation, settings in zip(description.operations, description.settings, strict=True):
        rows, groups = operation.attributes["rows"], period(operation)
        width = operation.attributes["width"]
        case = Case(operation.phase, rows // groups, groups, width, settings)
        if case not in cases:
            cases.append(case)
    return cases


def tested_cases(description: Description, widest: int | None) -> list[Case]:
    """The model's cases with fewer rows, and sizes that fill neither vectors nor cores evenly."""
    cases: list[Case] = []
    for case in map(_cut_down, model_cases(description)):
        if case not in cases:
            cases.append(case)
    first = cases[0]
    if all(case.repeats * case.groups > 1 for case in cases):
        cases.append(Case("single", 1, 1, first.width, first.settings))
    width = first.width
    if description.formula is None:
        width = _ODD_WIDTH + 1
    elif not description.has_fixed_width:
        width = widest - 1 if widest else _ODD_WIDTH
    groups = 3 if "tiled" in description.roles.values() else 1
    return [*cases, _cut_down(Case("uneven", _ODD_ROWS, groups, width, first.settings))]


def _cut_down(case: Case) -> Case:
    rows = max(_MOST_VALUES // case.width, 2)
    if case.repeats * case.groups <= rows:
        return case
    groups = min(case.groups, _MOST_GROUPS, rows // 2)
    return Case(case.label, min(case.repeats, rows // groups), groups, case.width, case.settings)


def needs_positive_operands(description: Description) -> bool:
    """Whether operands of either sign would leave the formula's domain, as with a logarithm."""
    if description.formula is None:
        return False
    defaults = {named(name): number(float(v[0])) for name, v in description.parameters.items()}
    generator = random.Random(0)
    operands = {name: [generator.gauss(0, 1) for _ in range(_PROBED)] for name in description.roles}
    formula = description.formula.substitute(defaults)
    return any(map(math.isnan, evaluate(formula, operands, _PROBED // 8)))
