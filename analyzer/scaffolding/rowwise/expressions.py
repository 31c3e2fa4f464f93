"""Writes formulas as C++ expressions over vector_math.h."""

import math
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from iron_analyze.registry.formula import COMPARISONS, Formula, number

_LARGEST_FLOAT = 3.4028234663852886e38
_SMALLEST_FLOAT = 2.0**-126
#: A longer expression has its arguments named first.
_LONGEST = 60

_COMPARISON, _SUM, _PRODUCT, _ATOM = range(4)
_PRECEDENCE = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}
_NOUNS = {
    **dict.fromkeys(COMPARISONS, "condition"),
    "+": "summed",
    "-": "difference",
    "*": "product",
    "/": "quotient",
    "**": "power",
    "rsqrt": "scale",
    "sqrt": "root",
    "exp": "exponential",
    "log": "logarithm",
    **dict.fromkeys(["clamp", "maximum", "minimum"], "clamped"),
    "abs": "magnitude",
    "where": "chosen",
    "floor": "floored",
    "round": "rounded",
    "sum": "total",
    "mean": "average",
    "row_max": "largest",
    "row_min": "smallest",
}


class _Code(NamedTuple):
    text: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return f"({self.text})" if self.precedence < precedence else self.text


class Names:
    """Gives each value of a kernel one name, which says what it is."""

    def __init__(self) -> None:
        self._given: dict[Formula, str] = {}
        self._counts: Counter[str] = Counter()

    def of(self, value: Formula) -> str:
        if value not in self._given:
            noun = _noun(value)
            self._counts[noun] += 1
            self._given[value] = noun + (str(self._counts[noun]) if self._counts[noun] > 1 else "")
        return self._given[value]


def _noun(value: Formula) -> str:
    first, last = value.arguments[0], value.arguments[-1]
    if value.function == "-" and last == Formula("mean", (first,)):
        return "centred"
    if value.function == "mean" and first.function == "*" and len(set(first.arguments)) == 1:
        return "variance" if _is_centred(first.arguments[0]) else "mean_square"
    if value.function == "/" and first == number(1):
        return "inverse"
    return _NOUNS.get(value.function, "activation")


def _is_centred(value: Formula) -> bool:
    return value.function == "-" and _noun(value) == "centred"


class Block:
    """The statements of one C++ scope. `known` values are named in a scope around it."""

    def __init__(
        self, names: Names, loads: Mapping[str, str], known: Collection[Formula] = ()
    ) -> None:
        """`loads` has the expression that reads each operand."""
        self.lines: list[str] = []
        self.known = set(known)
        self._names, self._loads = names, loads
        self._reused: set[Formula] = set()

    def compute(self, value: Formula) -> str:
        """An expression that gives the value as lanes of numbers."""
        self._find_reused([value])
        return self._lanes(value).text

    def define(self, values: Collection[Formula]) -> None:
        self._find_reused(values)
        self._reused.update(values)
        for value in values:
            self._code(value)

    def declare(self, value: Formula, expression: str) -> _Code:
        name = value.name or self._names.of(value)
        self.lines.append(f"const auto {name} = {expression};")
        self.known.add(value)
        return _Code(name)

    def _find_reused(self, values: Iterable[Formula]) -> None:
        seen, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) in seen:
                self._reused.add(value)
            elif value not in self.known:
                seen.add(value)
                pending += value.arguments

    def _is_constant(self, value: Formula) -> bool:
        return value.is_number or (bool(value.name) and value.name not in self._loads)

    def _code(self, value: Formula) -> _Code:
        if self._is_constant(value):
            return _Code(value.name.upper() or literal(value.number))
        if value in self.known:
            return _Code(value.name or self._names.of(value))
        if value.name:
            return self.declare(value, self._loads[value.name])
        code = self._step(value)
        if len(code.text) > _LONGEST:
            for argument in value.arguments:
                if len(text := self._code(argument).text) > _LONGEST // 3:
                    self.declare(argument, text)
            code = self._step(value)
        return self.declare(value, code.text) if value in self._reused else code

    def _lanes(self, value: Formula) -> _Code:
        code = self._code(value)
        if self._is_constant(value):
            exact = value.is_number and is_bfloat16(value.number)
            return _Code(f"{'Bf16' if exact else 'Real'}({code.text})")
        return _Code(f"as_number({code.text})") if value.function in COMPARISONS else code

    def _step(self, value: Formula) -> _Code:
        function, arguments = value.function, value.arguments
        if function in _PRECEDENCE:
            return self._arithmetic(function, *arguments)
        if function == "where" and arguments[0].function in COMPARISONS:
            texts = [self._code(arguments[0]).text, *(self._lanes(a).text for a in arguments[1:])]
        else:
            texts = [self._lanes(argument).text for argument in arguments]
            if function == "where":
                texts[0] += " != Bf16(0.0f)"
        if function in COMPARISONS:
            return _Code(f" {function} ".join(texts), _COMPARISON)
        # The C library has functions of these names too.
        return _Code(f"vm::{'pow' if function == '**' else function}({', '.join(texts)})")

    def _arithmetic(self, symbol: str, left: Formula, right: Formula) -> _Code:
        if symbol in "+*" and self._is_constant(left):
            left, right = right, left
        if symbol == "*" and right == number(-1):
            return _Code(f"-{self._lanes(left).within(_ATOM)}", _PRODUCT)
        if symbol == "+" and right.is_number and right.number < 0:
            symbol, right = "-", number(-right.number)
        bare_right = self._is_constant(right) and symbol != "/"
        bare_left = self._is_constant(left) and not self._is_constant(right)
        first = self._code(left) if bare_left else self._lanes(left)
        second = self._code(right) if bare_right else self._lanes(right)
        level = _PRECEDENCE[symbol]
        return _Code(f"{first.within(level)} {symbol} {second.within(level + 1)}", level)


def literal(value: float) -> str:
    if math.isnan(value):
        return "NOT_A_NUMBER"
    if abs(value) > _LARGEST_FLOAT * (1 + 2**-25):
        return "INFINITE" if value > 0 else "-INFINITE"
    return f"{float(f'{value:.9g}') if abs(value) >= _SMALLEST_FLOAT else 0.0!r}f"


def is_bfloat16(value: float) -> bool:
    return abs(value) > 2 * _LARGEST_FLOAT or (
        abs(value) <= _LARGEST_FLOAT and struct.pack("<f", value)[:2] == b"\0\0"
    )
