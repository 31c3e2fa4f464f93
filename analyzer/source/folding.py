"""Constant folding: the only computation that a scan does, on plain data of bounded size."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from iron_analyze.source.values import UNKNOWN, External

MAX_ITEMS = 100_000
_MAX_INTEGER = 2**128
_FAULTS = (ArithmeticError, LookupError, TypeError, ValueError)
_SCALARS = (type(None), bool, int, float, str, External)
_COLLECTIONS = (list, tuple, dict)

#: libcst's name for an operator, with its function and torch's name for it.
OPERATORS: dict[str, tuple[Callable[..., Any], str]] = {
    "Add": (operator.add, "add"),
    "Subtract": (operator.sub, "sub"),
    "Multiply": (operator.mul, "mul"),
    "Divide": (operator.truediv, "div"),
    "Power": (operator.pow, "pow"),
    "MatrixMultiply": (operator.matmul, "matmul"),
    "Minus": (operator.neg, "neg"),
    "Plus": (operator.pos, ""),
    "FloorDivide": (operator.floordiv, ""),
    "Modulo": (operator.mod, ""),
    "BitOr": (operator.or_, ""),
    "BitAnd": (operator.and_, ""),
    "Equal": (operator.eq, ""),
    "NotEqual": (operator.ne, ""),
    "LessThan": (operator.lt, ""),
    "LessThanEqual": (operator.le, ""),
    "GreaterThan": (operator.gt, ""),
    "GreaterThanEqual": (operator.ge, ""),
    "In": (lambda item, group: item in group, ""),
    "NotIn": (lambda item, group: item not in group, ""),
}
#: These compute with their arguments, so all of them must be known.
_ON_VALUES: dict[str, Callable[..., Any]] = {
    **{f"builtins.{f.__name__}": f for f in (abs, all, any, bool, float, int, max, min, sorted)},
    **{f"math.{f.__name__}": f for f in (math.ceil, math.floor, math.log, math.log2, math.sqrt)},
    "builtins.range": range,
    "builtins.round": lambda number, digits=None: round(number, digits and max(digits, -40)),
    "builtins.sum": lambda numbers: sum(numbers),
    "builtins.set": lambda items=(): list(dict.fromkeys(items)),
    "builtins.str": str,
}
#: These only rearrange a collection, whose members may be anything.
_ON_COLLECTIONS: dict[str, Callable[..., Any]] = {
    **{f"builtins.{f.__name__}": f for f in (len, list, tuple, enumerate, zip, reversed, dict)},
    "collections.OrderedDict": dict,
}
_METHODS: dict[type, set[str]] = {
    str: {"lower", "upper", "split", "strip", "startswith", "endswith", "count"},
    list: {"append", "extend", "insert", "pop", "copy", "reverse", "index", "count"},
    tuple: {"index", "count"},
    dict: {"get", "items", "keys", "values", "pop", "setdefault", "update", "copy"},
}


class OutOfSteps(Exception):
    """The source asks for more work than any real model's constructor does."""


class Folder:
    """Folds operations, and counts all the work of a scan against one budget."""

    def __init__(self, steps: int) -> None:
        self.steps_left = steps

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise OutOfSteps

    def is_known(self, value: Any) -> bool:
        """Whether `value` is plain data all the way down, and small enough to compare."""
        if type(value) in _SCALARS:
            return True
        pending = [value]
        size = 0
        for member in pending:
            if type(member) in _COLLECTIONS:
                pending += member.items() if isinstance(member, dict) else member
            elif type(member) not in _SCALARS:
                size = MAX_ITEMS
            size += len(member) if isinstance(member, str) else 1
            if max(size, len(pending)) >= MAX_ITEMS:
                break
        self.spend(len(pending) // 8)
        return max(size, len(pending)) < MAX_ITEMS

    def operator(self, name: str, *operands: Any) -> Any:
        if name not in OPERATORS or _would_explode(name, operands):
            return UNKNOWN
        if name in ("In", "NotIn") and isinstance(operands[1], dict):
            operands = (operands[0], list(operands[1]))
        rearranges = name in ("Add", "Multiply") and isinstance(operands[0], list | tuple)
        if not rearranges and not all(map(self.is_known, operands)):
            return UNKNOWN
        # Two imported names may be one thing, and an imported constant may equal anything.
        if any(isinstance(operand, External) for operand in operands):
            return UNKNOWN
        return self._apply(OPERATORS[name][0], operands, {})

    def function(self, dotted: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if dotted in _ON_VALUES and self.is_known([*args, kwargs]):
            if any(isinstance(argument, External) for argument in args):
                return UNKNOWN
            return self._apply(_ON_VALUES[dotted], args, kwargs)
        if dotted in _ON_COLLECTIONS:
            if _ON_COLLECTIONS[dotted] is dict and not self._has_safe_keys(args):
                return UNKNOWN
            return self._apply(_ON_COLLECTIONS[dotted], args, kwargs)
        return UNKNOWN

    def method(self, receiver: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name not in _METHODS.get(type(receiver), ()):
            return UNKNOWN
        if name in ("index", "count"):
            safe = self.is_known([receiver, *args])
        elif name in ("update", "extend"):
            self.spend(sum(len(more) for more in args if type(more) in _COLLECTIONS))
            safe = name == "extend" or self._has_safe_keys(args)
        else:
            safe = not isinstance(receiver, dict) or self.is_known(args[:1])
        return self._apply(getattr(receiver, name), args, kwargs) if safe else UNKNOWN

    def item(self, collection: Any, key: Any) -> Any:
        if not isinstance(key, slice) and not self.is_known(key):
            return UNKNOWN
        return self._apply(operator.getitem, (collection, key), {})

    def store(self, collection: Any, key: Any, value: Any) -> None:
        if isinstance(collection, list | dict) and self.is_known(key):
            self._apply(operator.setitem, (collection, key, value), {})

    def _has_safe_keys(self, args: Sequence[Any]) -> bool:
        return all(
            isinstance(pairs, dict)
            or (
                isinstance(pairs, list | tuple)
                and all(isinstance(p, list | tuple) and self.is_known(p[:1]) for p in pairs)
            )
            for pairs in args
        )

    def _apply(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        try:
            result = function(*args, **kwargs)
            if isinstance(result, range) and len(result) > MAX_ITEMS:
                return UNKNOWN
            is_view = type(result).__module__ == "builtins" and hasattr(result, "__iter__")
            if is_view and not isinstance(result, (str, *_COLLECTIONS)):
                result = list(result)
        except _FAULTS:
            return UNKNOWN
        if isinstance(result, complex) or (type(result) is int and abs(result) > _MAX_INTEGER):
            return UNKNOWN
        if isinstance(result, (str, *_COLLECTIONS)):
            self.spend(len(result) // 8)
            return result if len(result) <= MAX_ITEMS else UNKNOWN
        return result


def _would_explode(name: str, operands: Sequence[Any]) -> bool:
    match name, operands:
        case "Power", [_, int(exponent)]:
            return abs(exponent) > 128
        case "Modulo", [str(), _]:
            return True
        case "Multiply", [str() | list() | tuple() as items, int(times)]:
            return len(items) * times > MAX_ITEMS
        case "Multiply", [int(times), str() | list() | tuple() as items]:
            return len(items) * times > MAX_ITEMS
    return False
