"""Orders a formula's work: a pass over the row for each statistic, and one for the result."""

from collections.abc import Mapping
from dataclasses import dataclass

from iron_analyze.registry.formula import Formula, apply, number
from iron_analyze.scaffolding.rowwise.expressions import Block, Names
from iron_analyze.scaffolding.rowwise.lowering import lower

#: The class of vector_math.h that gathers each statistic, and the method that gives it.
_STATISTICS = {
    "sum": ("RowSum", "result"),
    "mean": ("RowSum", "mean"),
    "row_max": ("RowMax", "result"),
    "row_min": ("RowMin", "result"),
}


@dataclass(frozen=True)
class Pass:
    #: The statistic's name and the class that gathers it; both are empty in the last pass.
    name: str
    gatherer: str
    #: The statements before the loop over a row, those inside it, and the value that they give.
    before: list[str]
    inside: list[str]
    value: str
    #: The operands that these statements read.
    operands: list[str]


@dataclass(frozen=True)
class Program:
    statistics: list[Pass]
    result: Pass


def schedule(formula: Formula, roles: Mapping[str, str], style: str) -> Program:
    """In the style long_rows each pass is a function, which takes earlier statistics from state."""
    formula = _with_inverses(lower(formula), roles)
    statistics = [part for part in formula.parts() if part.function in _STATISTICS]
    varying, names = _varying(formula, roles), Names()
    loads = {name: _load(name, role, style) for name, role in roles.items()}
    known: set[Formula] = set()
    passes = []
    for statistic in [*statistics, None]:
        value = statistic.arguments[0] if statistic else formula
        before = Block(names, loads, known)
        for index, earlier in enumerate(statistics):
            if earlier in _read_by(value) and earlier not in known:
                gatherer, method = _STATISTICS[earlier.function]
                source = f"{names.of(earlier)}_lanes"
                if style == "long_rows":
                    source = f"{gatherer}<WIDTH, PADDED>(state + {index} * LANES)"
                before.declare(earlier, f"{source}.{method}()")
        before.define(_invariants(value, varying))
        inside = Block(names, loads, before.known)
        expression = inside.compute(value)
        read = [name for name in roles if any(part.name == name for part in inside.known - known)]
        label = (names.of(statistic), _STATISTICS[statistic.function][0]) if statistic else ("", "")
        passes.append(Pass(*label, before.lines, inside.lines, expression, read))
        known = set() if style == "long_rows" else before.known
    return Program(passes[:-1], passes[-1])


def _load(name: str, role: str, style: str) -> str:
    if role == "scalar":
        return f"load({name}_in)"
    if role == "column":
        return f"spread(*{name}_in)"
    if role == "tiled" and style == "elements":
        return f"load({name}_in + (i & (segment - 1)))"
    return f"load({name}_in + i)"


def _varying(formula: Formula, roles: Mapping[str, str]) -> set[Formula]:
    """The parts that differ along a row."""
    varying = set()
    for part in formula.parts():
        is_operand = roles.get(part.name) in ("full", "tiled", "row")
        follows = part.function not in _STATISTICS and any(a in varying for a in part.arguments)
        if is_operand or follows:
            varying.add(part)
    return varying


def _with_inverses(formula: Formula, roles: Mapping[str, str]) -> Formula:
    """Dividing a whole row by one value takes one division."""
    varying = _varying(formula, roles)
    done: dict[Formula, Formula] = {}
    for part in formula.parts():
        arguments = [done[argument] for argument in part.arguments]
        if part.function == "/" and part in varying and part.arguments[1] not in varying:
            done[part] = apply("*", arguments[0], apply("/", number(1), arguments[1]))
        else:
            done[part] = apply(part.function, *arguments) if arguments else part
    return done[formula]


def _read_by(value: Formula) -> set[Formula]:
    """The value's parts, down to the statistics that it uses."""
    found, pending = set(), [value]
    while pending:
        if (part := pending.pop()) not in found:
            found.add(part)
            pending += part.arguments if part.function not in _STATISTICS else ()
    return found


def _invariants(value: Formula, varying: set[Formula]) -> list[Formula]:
    """The largest parts that are the same all along a row."""
    read = _read_by(value) & varying
    used = {value, *(argument for part in read for argument in part.arguments)}
    return [part for part in value.parts() if part in used and part not in varying]
