"""What one operator must compute to serve a set of operations. Imports nothing heavy."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry import Operation
from iron_analyze.registry.formula import Formula, named, parse, reads_whole_rows
from iron_analyze.registry.kinds import KINDS
from iron_analyze.registry.patterns import MAX_OPERANDS

ROPE_LAYOUTS = ("halves", "pairs")
#: A row's length must be exact in float32.
LONGEST_ROW = 1 << 24

_NOT_COMPILED = frozenset({"sin", "cos", "atan", "swap_halves", "swap_pairs"})
_OPERAND_NAME = re.compile(r"[u-z]\d*")


@dataclass(frozen=True)
class Description:
    #: The heaviest comes first.
    operations: tuple[Operation, ...]
    #: None for RoPE. Constants on which the operations differ are named in it.
    formula: Formula | None
    roles: Mapping[str, str]
    #: What the operations differ in, each with its value for every operation.
    parameters: Mapping[str, tuple[float | str, ...]]

    @property
    def kind(self) -> str:
        return self.operations[0].kind

    @property
    def widths(self) -> list[int]:
        return list(dict.fromkeys(each.attributes["width"] for each in self.operations))

    @property
    def reads_rows(self) -> bool:
        return self.formula is not None and reads_whole_rows(self.formula)

    @property
    def has_fixed_width(self) -> bool:
        """A scan writes a sum as the mean times the row's length, which holds at that length."""
        return self.formula is not None and "mean" in self.formula.functions()

    @property
    def is_boolean(self) -> bool:
        return any(tensor.dtype == "bool" for tensor in self.operations[0].outputs)

    @property
    def main_operand(self) -> str:
        """The first that is a whole tensor, if any is."""
        return min(self.roles, key=lambda name: self.roles[name] != "full")

    @property
    def masks(self) -> list[int]:
        """The positions of the operands that are true or false, and that the host leaves so."""
        first = self.operations[0]
        prepared = first.attributes.get("prepared", ())
        operands = enumerate(zip(self.roles, first.inputs, strict=False))
        return [i for i, (name, t) in operands if t.dtype == "bool" and name not in prepared]

    @property
    def settings(self) -> list[dict[str, float | str]]:
        """The parameters of each operation."""
        indices = range(len(self.operations))
        return [{name: values[i] for name, values in self.parameters.items()} for i in indices]

    @property
    def is_function_of_one(self) -> bool:
        return list(self.roles.values()) == ["full"] and not self.reads_rows


def obstacle(operation: Operation) -> str | None:
    """Why the operation cannot be compiled, if it cannot."""
    attributes = operation.attributes
    if operation.placement != "npu" or "width" not in attributes:
        return "it is not arithmetic on rows that was traced"
    if operation.kind == "rope":
        known = attributes["layout"] in ROPE_LAYOUTS
        return None if known else f"its pairs are laid out as {attributes['layout']}"
    if operation.kind not in KINDS or not KINDS[operation.kind].by_formula:
        return f"{operation.kind} is neither pointwise nor row-wise"
    formula = parse(attributes["formula"])
    if lacking := sorted(formula.functions() & _NOT_COMPILED):
        return f"the vector maths has no {', '.join(lacking)}"
    if not 1 <= len(formula.names()) <= MAX_OPERANDS:
        return f"it has {len(formula.names())} operands; a kernel takes 1 to {MAX_OPERANDS}"
    if not all(map(_OPERAND_NAME.fullmatch, formula.names())):
        return "its operands are not named as a scan names them"
    for tensor in (*operation.inputs, *operation.outputs):
        if "float" not in tensor.dtype and tensor.dtype != "bool":
            return f"it works on {tensor.dtype}, which bfloat16 cannot hold"
    if reads_whole_rows(formula) and attributes["width"] > LONGEST_ROW:
        return f"its rows are longer than {LONGEST_ROW}"
    return None


def variants(operations: Iterable[Operation]) -> list[list[Operation]]:
    """The operations in groups that one operator each can serve, in the order given."""
    groups: dict[object, list[Operation]] = {}
    for operation in operations:
        formula = operation.attributes.get("formula")
        groups.setdefault(formula and _outline(parse(formula)), []).append(operation)
    return list(groups.values())


def describe(operations: Sequence[Operation]) -> Description:
    for operation in operations:
        if reason := obstacle(operation):
            raise IronAnalyzeError(
                f"{operation.layer or operation.kind} cannot be compiled: {reason}",
                "write its kernel by hand",
            )
    if len(variants(operations)) != 1:
        raise IronAnalyzeError(
            "the operations compute different formulas", "scaffold one layer at a time"
        )
    if operations[0].kind == "rope":
        layouts = tuple(each.attributes["layout"] for each in operations)
        differing = {"layout": layouts} if len(set(layouts)) > 1 else {}
        roles = {"x": "full", "cos": "tiled", "sin": "tiled"}
        return Description(tuple(operations), None, roles, differing)
    names: dict[tuple[float, ...], str] = {}
    formula = _generalised([parse(each.attributes["formula"]) for each in operations], names)
    roles = {name: _role(name, operations) for name in operations[0].attributes["operands"]}
    parameters = {name: values for values, name in names.items()}
    return Description(tuple(operations), formula, roles, parameters)


def _outline(formula: Formula) -> Formula:
    """The formula without the constants that a float literal can hold."""
    literals = [part for part in formula.parts() if part.is_number and abs(part.number) < 3.4e38]
    return formula.substitute(dict.fromkeys(literals, named("constant")))


def _generalised(
    formulas: Sequence[Formula], names: dict[tuple[float, ...], str], noun: str = "constant"
) -> Formula:
    """Adds to `names` each constant that differs, under its values."""
    first = formulas[0]
    if all(formula == first for formula in formulas):
        return first
    if first.is_number:
        earlier = sum(name.startswith(noun) for name in names.values())
        values = tuple(formula.number for formula in formulas)
        return named(names.setdefault(values, f"{noun}{earlier + 1}" if earlier else noun))
    noun = "eps" if first.function.endswith("_norm") else "constant"
    columns = zip(*(formula.arguments for formula in formulas), strict=True)
    return Formula(first.function, tuple(_generalised(column, names, noun) for column in columns))


def _role(name: str, operations: Sequence[Operation]) -> str:
    """The narrowest role that holds the operand of every operation."""
    found = {each.attributes["operands"][name] for each in operations}
    if "row" in found:
        # With a single row, a whole tensor is no more than that row.
        found = {
            "row" if role == "full" and each.attributes["rows"] == 1 else role
            for each in operations
            for role in [each.attributes["operands"][name]]
        }
    if "column" in found and found & {"row", "tiled"}:
        return "full"
    return next(role for role in ("full", "column", "tiled", "row", "scalar") if role in found)


def period(operation: Operation) -> int:
    """After how many rows the operation's tiled operands repeat."""
    rows, width = operation.attributes["rows"], operation.attributes["width"]
    if operation.kind == "rope":
        # A rotation by complex numbers lists no table; its tokens come before its heads.
        first, *tables = (tensor.shape for tensor in operation.inputs)
        lengths = [math.prod(shape[:-1]) for shape in tables] or [math.prod(first[:-2])]
    else:
        roles = zip(operation.attributes["operands"].values(), operation.inputs, strict=False)
        lengths = [math.prod(tensor.shape) // width for role, tensor in roles if role == "tiled"]
    return math.gcd(rows, max([1, *lengths]))
