"""Works out the expressions that a layer's settings decide, from the layer that was built."""

import ast
import builtins
from collections.abc import Collection, Mapping
from typing import Any

import libcst as cst
import torch

from iron_analyze.lifting.pruning import code_of

#: The value of an expression that depends on the operands.
VARIES: Any = object()

_QUESTIONS = frozenset({"getattr", "hasattr", "isinstance", "len", "bool", "int", "float"})


def is_plain(value: Any) -> bool:
    """Whether a literal can stand for it."""
    if type(value) in (tuple, list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str)


class Settings:
    """The names of one function whose values are the same in every call."""

    def __init__(
        self,
        known: Mapping[str, Any],
        outer: Mapping[str, Any],
        local_names: Collection[str],
        given: Collection[str] = (),
    ) -> None:
        """`outer` are the function's globals; `given` names hold a value that is not None."""
        self.known, self.outer, self.given = dict(known), outer, set(given)
        self.local_names = local_names

    def value(self, expression: ast.expr) -> Any:
        """`VARIES` unless it only looks up, compares and computes with what is known."""
        scope = {}
        for node in ast.walk(expression):
            if isinstance(node, ast.Name):
                scope[node.id] = self._name(node.id)
            elif _may_act(node):
                return VARIES
        if any(value is VARIES for value in scope.values()):
            return VARIES
        try:
            return eval(ast.unparse(expression), scope)
        except Exception:
            return VARIES

    def truth(self, condition: cst.BaseExpression) -> bool | None:
        return self._truth(ast.parse(f"({code_of(condition)})", mode="eval").body)

    def passed(self, statement: cst.BaseStatement, certain: bool) -> None:
        tree = ast.parse(code_of(statement))
        match tree.body:
            case [ast.Assign([ast.Name(name)], expression)] if certain:
                value = self.value(expression)
                if value is not VARIES and (value is None or isinstance(value, int | float | str)):
                    self.known[name] = value
                    return
        for name in assigned_names(tree):
            self.known.pop(name, None)

    def _truth(self, condition: ast.expr) -> bool | None:
        match condition:
            case ast.BoolOp(operator, parts):
                answers, decisive = set(map(self._truth, parts)), isinstance(operator, ast.Or)
                return (
                    decisive if decisive in answers else None if None in answers else not decisive
                )
            case ast.UnaryOp(ast.Not(), operand):
                return None if (answer := self._truth(operand)) is None else not answer
            case ast.Compare(
                ast.Name(name), [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]
            ):
                if name in self.given:
                    return isinstance(test, ast.IsNot)
        value = self.value(condition)
        return None if value is VARIES or isinstance(value, torch.Tensor) else bool(value)

    def _name(self, name: str) -> Any:
        if name in self.known or name in self.local_names:
            return self.known.get(name, VARIES)
        return self.outer.get(name, getattr(builtins, name, VARIES))


def assigned_names(tree: ast.AST) -> set[str]:
    return {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }


def _may_act(node: ast.AST) -> bool:
    """transformers asks about its surroundings as in `is_torchdynamo_exporting()`."""
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.NamedExpr | ast.Lambda | ast.Starred)
    name = node.func.id if isinstance(node.func, ast.Name) else ""
    return name not in _QUESTIONS and not (name.startswith("is_") and not node.args)
