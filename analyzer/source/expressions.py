"""Gives each expression its value, as far as the config settles it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import libcst as cst

from iron_analyze.source.folding import MAX_ITEMS, OPERATORS, Folder
from iron_analyze.source.values import (
    MISSING,
    TENSOR,
    UNKNOWN,
    Either,
    Function,
    Instance,
    Opaque,
    Scope,
    merge,
    options_of,
    truth,
)

_CONSTANTS = {"None": None, "True": True, "False": False}


class Expressions(ABC):
    """Evaluates libcst expressions. What names, attributes and calls mean is left to subclasses."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        #: How many undecided branches and loops are open.
        self.doubt = 0
        #: The tensor operations met so far; None unless a `forward` is being read.
        self.calls: dict[str, None] | None = None

    @abstractmethod
    def lookup(self, name: str, scope: Scope) -> Any: ...

    @abstractmethod
    def attribute(self, owner: Any, name: str) -> Any: ...

    @abstractmethod
    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any], scope: Scope) -> Any: ...

    @abstractmethod
    def item(self, collection: Any, key: Any) -> Any: ...

    @abstractmethod
    def assign(self, target: cst.BaseExpression, value: Any, scope: Scope) -> None: ...

    @contextmanager
    def undecided(self, is_undecided: bool = True) -> Iterator[None]:
        self.doubt += is_undecided
        try:
            yield
        finally:
            self.doubt -= is_undecided

    def record(self, operation: str) -> None:
        if self.calls is not None and operation:
            self.calls[operation] = None

    def evaluate(self, node: cst.BaseExpression, scope: Scope) -> Any:
        self.folder.spend(1)
        handler = getattr(self, f"_value_of_{type(node).__name__}", None)
        return handler(node, scope) if handler else UNKNOWN

    def operate(self, operator: cst.CSTNode, *operands: Any) -> Any:
        name = type(operator).__name__.removesuffix("Assign")
        if name in ("Is", "IsNot"):
            same = _is_same(*operands)
            return UNKNOWN if same is None else same == (name == "Is")
        if any(operand is TENSOR for operand in operands):
            self.record(OPERATORS[name][1] if name in OPERATORS else "")
            return TENSOR
        return self.folder.operator(name, *operands)

    def members(self, iterable: Any) -> tuple[Sequence[Any], bool]:
        """What a loop goes through, and whether that is certain; else one stand-in member."""
        if isinstance(iterable, Instance) and iterable.items is not None:
            iterable = iterable.items
        if not isinstance(iterable, list | tuple | dict | str):
            return [TENSOR if iterable is TENSOR else UNKNOWN], False
        members = list(iterable)
        if self.calls is not None and len(members) > 4:
            # A `forward` is read for what it calls, not for how often.
            return [members[0], members[-1]], False
        return members, True

    def _value_of_Name(self, node: cst.Name, scope: Scope) -> Any:
        name = node.value
        return _CONSTANTS[name] if name in _CONSTANTS else self.lookup(name, scope)

    def _value_of_SimpleString(self, node: cst.SimpleString, scope: Scope) -> Any:
        is_plain = "\\" not in node.value and "b" not in node.prefix
        return node.raw_value if is_plain else UNKNOWN

    def _value_of_Integer(self, node: cst.Integer, scope: Scope) -> Any:
        return int(node.value, 0) if len(node.value) < 32 else UNKNOWN

    def _value_of_Float(self, node: cst.Float, scope: Scope) -> Any:
        return float(node.value)

    def _value_of_FormattedString(self, node: cst.FormattedString, scope: Scope) -> Any:
        parts = [
            self.evaluate(part.expression, scope)
            if isinstance(part, cst.FormattedStringExpression)
            else getattr(part, "value", UNKNOWN)
            for part in node.parts
        ]
        if all(isinstance(part, str | int) for part in parts) and self.folder.is_known(parts):
            return "".join(map(str, parts))
        return UNKNOWN

    def _value_of_Attribute(self, node: cst.Attribute, scope: Scope) -> Any:
        value = self.attribute(self.evaluate(node.value, scope), node.attr.value)
        return UNKNOWN if value is MISSING else value

    def _value_of_Subscript(self, node: cst.Subscript, scope: Scope) -> Any:
        return self.item(self.evaluate(node.value, scope), self.key(node, scope))

    def key(self, node: cst.Subscript, scope: Scope) -> Any:
        keys = []
        for element in node.slice:
            if isinstance(part := element.slice, cst.Index):
                keys.append(self.evaluate(part.value, scope))
            elif isinstance(part, cst.Slice):
                bounds = (part.lower, part.upper, part.step)
                keys.append(slice(*(bound and self.evaluate(bound, scope) for bound in bounds)))
        return keys[0] if len(keys) == 1 else tuple(keys)

    def _value_of_Call(self, node: cst.Call, scope: Scope) -> Any:
        callee = self.evaluate(node.func, scope)
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for argument in node.args:
            value = self.evaluate(argument.value, scope)
            if argument.keyword:
                kwargs[argument.keyword.value] = value
            elif argument.star == "*":
                args += self._unpacked(value)
            elif argument.star == "**":
                named = value.items() if isinstance(value, dict) else ()
                kwargs.update((key, member) for key, member in named if isinstance(key, str))
            else:
                args.append(value)
        return self.call(callee, args, kwargs, scope)

    def _value_of_List(self, node: cst.List | cst.Set | cst.Tuple, scope: Scope) -> Any:
        values: list[Any] = []
        for element in node.elements:
            value = self.evaluate(element.value, scope)
            values += self._unpacked(value) if isinstance(element, cst.StarredElement) else [value]
        if len(values) > MAX_ITEMS:
            return UNKNOWN
        return tuple(values) if isinstance(node, cst.Tuple) else values

    _value_of_Set = _value_of_Tuple = _value_of_List

    def _unpacked(self, value: Any) -> Sequence[Any]:
        members = value if isinstance(value, list | tuple) else self.members(value)[0]
        self.folder.spend(len(members) // 8)
        return members

    def _value_of_Dict(self, node: cst.Dict, scope: Scope) -> Any:
        result: dict[Any, Any] = {}
        for element in node.elements:
            value = self.evaluate(element.value, scope)
            if isinstance(element, cst.DictElement):
                self.folder.store(result, self.evaluate(element.key, scope), value)
            else:
                self.folder.method(result, "update", [value], {})
        return result

    def _value_of_ListComp(self, node: cst.BaseSimpleComp, scope: Scope) -> Any:
        inner = scope.child(self.doubt)
        return [self.evaluate(node.elt, inner) for _ in self._rounds(node.for_in, inner)]

    _value_of_SetComp = _value_of_GeneratorExp = _value_of_ListComp

    def _value_of_DictComp(self, node: cst.DictComp, scope: Scope) -> Any:
        inner = scope.child(self.doubt)
        result: dict[Any, Any] = {}
        for _ in self._rounds(node.for_in, inner):
            key = self.evaluate(node.key, inner)
            self.folder.store(result, key, self.evaluate(node.value, inner))
        return result

    def _rounds(self, clause: cst.CompFor, scope: Scope) -> Iterator[None]:
        members, certain = self.members(self.evaluate(clause.iter, scope))
        for member in members:
            self.assign(clause.target, member, scope)
            tests = [truth(self.evaluate(condition.test, scope)) for condition in clause.ifs]
            if False not in tests:
                with self.undecided(not certain or None in tests):
                    inner = clause.inner_for_in
                    yield from self._rounds(inner, scope) if inner else [None]

    def _value_of_BinaryOperation(self, node: cst.BinaryOperation, scope: Scope) -> Any:
        left, right = self.evaluate(node.left, scope), self.evaluate(node.right, scope)
        return self.operate(node.operator, left, right)

    def _value_of_UnaryOperation(self, node: cst.UnaryOperation, scope: Scope) -> Any:
        operand = self.evaluate(node.expression, scope)
        if not isinstance(node.operator, cst.Not):
            return self.operate(node.operator, operand)
        return UNKNOWN if (taken := truth(operand)) is None else not taken

    def _value_of_BooleanOperation(self, node: cst.BooleanOperation, scope: Scope) -> Any:
        decisive = isinstance(node.operator, cst.Or)
        left = self.evaluate(node.left, scope)
        if truth(left) is decisive:
            return left
        right = self.evaluate(node.right, scope)
        if truth(left) is not None or (truth(right) is decisive and isinstance(right, bool)):
            return right
        return merge(left, right)

    def _value_of_Comparison(self, node: cst.Comparison, scope: Scope) -> Any:
        left = self.evaluate(node.left, scope)
        answers = []
        for comparison in node.comparisons:
            right = self.evaluate(comparison.comparator, scope)
            answers.append(self.operate(comparison.operator, left, right))
            left = right
        return False if any(answer is False for answer in answers) else merge(*answers)

    def _value_of_IfExp(self, node: cst.IfExp, scope: Scope) -> Any:
        taken = truth(self.evaluate(node.test, scope))
        if taken is not None:
            return self.evaluate(node.body if taken else node.orelse, scope)
        with self.undecided():
            return merge(self.evaluate(node.body, scope), self.evaluate(node.orelse, scope))

    def _value_of_NamedExpr(self, node: cst.NamedExpr, scope: Scope) -> Any:
        value = self.evaluate(node.value, scope)
        self.assign(node.target, value, scope)
        return value

    def _value_of_Lambda(self, node: cst.Lambda, scope: Scope) -> Any:
        return Function(node, scope)


def _is_same(left: Any, right: Any) -> bool | None:
    if isinstance(left, Either):
        answers = {_is_same(option, right) for option in options_of(left)}
        return answers.pop() if len(answers) == 1 else None
    if isinstance(left, Opaque) or isinstance(right, Opaque | Either):
        return None
    return left is right if right is None or isinstance(right, bool | Instance) else None
