"""Formulas over rows of numbers: their vocabulary, parser and printer.

A formula is written like a Python expression, but it is only ever parsed, never executed.
"""

import ast
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

MAX_LENGTH = 4000

#: Functions of a whole row. The first four give one value per row.
ROW_FUNCTIONS = frozenset({"sum", "mean", "row_max", "row_min", "swap_halves", "swap_pairs"})

PRIMITIVES: Mapping[str, int] = {
    **dict.fromkeys(ROW_FUNCTIONS, 1),
    **dict.fromkeys(["exp", "log", "tanh", "erf", "sqrt", "sin", "cos", "atan"], 1),
    **dict.fromkeys(["abs", "sign", "floor", "round"], 1),
    "maximum": 2,
    "minimum": 2,
    "where": 3,
}

#: Name to parameters and definition.
DEFINITIONS: Mapping[str, tuple[tuple[str, ...], str]] = {
    "rsqrt": (("x",), "1 / sqrt(x)"),
    "relu": (("x",), "maximum(x, 0)"),
    "clamp": (("x", "low", "high"), "minimum(maximum(x, low), high)"),
    "sigmoid": (("x",), "1 / (1 + exp(-x))"),
    "softplus": (("x",), "maximum(x, 0) + log(1 + exp(-abs(x)))"),
    "silu": (("x",), "x * sigmoid(x)"),
    "gelu": (("x",), "0.5 * x * (1 + erf(x * 0.7071067811865476))"),
    "gelu_tanh": (("x",), "0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))"),
    "rms_norm": (("x", "eps"), "x * rsqrt(mean(x * x) + eps)"),
    "layer_norm": (("x", "eps"), "rms_norm(x - mean(x), eps)"),
    "softmax": (("x",), "exp(x - row_max(x)) / sum(exp(x - row_max(x)))"),
}

_SYMBOLS: Mapping[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
_PRECEDENCE = {**dict.fromkeys(COMPARISONS, 0), "+": 1, "-": 1, "*": 2, "/": 2, "**": 4}


class FormulaError(ValueError):
    """Text that is not a formula."""


@dataclass(frozen=True)
class Formula:
    """A function applied to arguments, or with none a `name` or a `number`."""

    function: str
    arguments: tuple["Formula", ...] = ()
    name: str = ""
    number: float = 0.0
    # Shared subformulas would make a recursive hash exponential.
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        key = (self.function, self.arguments, self.name, self.number)
        object.__setattr__(self, "_hash", hash(key))

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return _text(self, 0)

    @property
    def is_number(self) -> bool:
        return self.function == "number"

    def parts(self) -> Iterator["Formula"]:
        """Each distinct subformula once, arguments before their users."""
        seen: set[Formula] = set()

        def visit(part: Formula) -> Iterator[Formula]:
            if part not in seen:
                seen.add(part)
                for argument in part.arguments:
                    yield from visit(argument)
                yield part

        return visit(self)

    def names(self) -> list[str]:
        return [part.name for part in self.parts() if part.name]

    def functions(self) -> set[str]:
        return {part.function for part in self.parts() if part.arguments}

    def substitute(self, replacements: Mapping["Formula", "Formula"]) -> "Formula":
        done: dict[Formula, Formula] = {}
        for part in self.parts():
            if part in replacements:
                done[part] = replacements[part]
            elif part.arguments:
                done[part] = Formula(part.function, tuple(done[a] for a in part.arguments))
            else:
                done[part] = part
        return done[self]


def named(name: str) -> Formula:
    return Formula("name", name=name)


def number(value: float) -> Formula:
    return Formula("number", number=float(value))


def apply(function: str, *arguments: Formula) -> Formula:
    return Formula(function, arguments)


def instantiate(text: str, **values: Formula) -> Formula:
    """The formula `text` with some of its names replaced."""
    return parse(text).substitute({named(name): value for name, value in values.items()})


@cache
def expand(formula: Formula) -> Formula:
    """The same function, written with primitives only."""
    if not formula.arguments:
        return formula
    arguments = tuple(expand(argument) for argument in formula.arguments)
    if formula.function not in DEFINITIONS:
        return Formula(formula.function, arguments)
    parameters, definition = DEFINITIONS[formula.function]
    bound = dict(zip(map(named, parameters), arguments, strict=True))
    return expand(parse(definition)).substitute(bound)


def reads_whole_rows(formula: Formula) -> bool:
    return bool(expand(formula).functions() & ROW_FUNCTIONS)


@cache
def parse(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"it is longer than {MAX_LENGTH} characters")
    try:
        return _convert(ast.parse(" ".join(text.split()), mode="eval").body)
    except (SyntaxError, RecursionError, OverflowError) as error:
        raise FormulaError(f"it does not parse ({error.args[0]})") from error


def _convert(node: ast.expr) -> Formula:
    match node:
        case ast.Constant(value=int() | float() as value):
            return number(value)
        case ast.Name(id=name):
            return number(math.inf) if name == "inf" else named(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            inner = _convert(operand)
            return number(-inner.number) if inner.is_number else apply("*", inner, number(-1))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
            return apply(_SYMBOLS[type(op)], _convert(left), _convert(right))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            arity = len(DEFINITIONS[name][0]) if name in DEFINITIONS else PRIMITIVES.get(name)
            if arity is None:
                known = ", ".join(sorted([*PRIMITIVES, *DEFINITIONS]))
                raise FormulaError(f"`{name}` is not one of the functions {known}")
            if arity != len(arguments):
                raise FormulaError(f"`{name}` takes {arity} argument(s), not {len(arguments)}")
            return apply(name, *map(_convert, arguments))
    raise FormulaError(f"`{ast.unparse(node)}` is not arithmetic")


def _text(formula: Formula, outer: int) -> str:
    if formula.name:
        return formula.name
    if formula.is_number:
        text, level = f"{formula.number:.9g}", 3 if formula.number < 0 else 5
    elif formula.function in _PRECEDENCE:
        level = _PRECEDENCE[formula.function]
        left, right = formula.arguments
        chains = formula.function != "**" and formula.function not in COMPARISONS
        text = f"{_text(left, level + (not chains))} {formula.function} {_text(right, level + 1)}"
    else:
        return f"{formula.function}({', '.join(_text(a, 0) for a in formula.arguments)})"
    return f"({text})" if level < outer else text
