"""Clears lifted code of what only the model needed: casts, dropout and unread names."""

import ast
import re
from collections.abc import Collection, Sequence
from typing import Any

from torch import nn

_FLOAT_CASTS = frozenset({"float", "double", "half", "bfloat16", "type_as"})
_EXACT_TYPE = re.compile(r"torch\.(u?int\d*|long|bool)\b")
_FLOAT_TYPE = re.compile(r"torch\.b?float\d*")


def without_cast(call: ast.Call, callee: Any) -> ast.expr:
    """A reference computes in the precision of its arguments, and leaves them unchanged."""
    if callee is nn.functional.dropout:
        return call.args[0]
    if isinstance(call.func, ast.Attribute):
        target = " ".join(map(ast.unparse, [*call.args, *call.keywords]))
        moves = call.func.attr in ("to", "type") and not _EXACT_TYPE.search(target)
        if moves or call.func.attr in _FLOAT_CASTS:
            return call.func.value
    call.keywords = [
        keyword
        for keyword in call.keywords
        if keyword.arg not in ("device", "inplace")
        and not (keyword.arg == "dtype" and _FLOAT_TYPE.fullmatch(ast.unparse(keyword.value)))
    ]
    return call


def tidy(body: list[ast.stmt]) -> list[ast.stmt]:
    block = ast.Module(body, [])
    before = None
    while before != (before := ast.dump(block)):
        _DeadStores(_read_names(block)).visit(block)
    match block.body[-2:]:
        case [ast.Assign([ast.Name(name)], value), ast.Return(ast.Name(returned))]:
            if name == returned:
                block.body[-2:] = [ast.Return(value)]
    return block.body


def signature(
    function: ast.FunctionDef,
    dropped: Collection[str],
    required: Collection[str],
    added: Sequence[str],
) -> ast.arguments:
    """Without annotations or an unread `**kwargs`; `added` come last, by keyword."""
    old = function.args
    defaults = [*[None] * (len(old.args) - len(old.defaults)), *old.defaults]
    kept = [(a.arg, d) for a, d in zip(old.args, defaults, strict=True) if a.arg not in dropped]
    last_required = max((i for i, (name, _) in enumerate(kept) if name in required), default=-1)
    spread = old.kwarg and old.kwarg.arg in _read_names(function)
    return ast.arguments(
        posonlyargs=[],
        args=[ast.arg(name) for name, _ in kept],
        vararg=old.vararg and ast.arg(old.vararg.arg),
        kwonlyargs=[ast.arg(name) for name in [*(a.arg for a in old.kwonlyargs), *added]],
        kw_defaults=[*old.kw_defaults, *[None] * len(added)],
        kwarg=ast.arg(old.kwarg.arg) if old.kwarg and spread else None,
        defaults=[default for _, default in kept[last_required + 1 :] if default is not None],
    )


def inline(function: ast.FunctionDef, call: ast.Call) -> ast.expr | None:
    """The call of a one-line function of one argument, written out if that repeats no work."""
    match function.body, function.args.args, call.args:
        case [ast.Return(ast.expr() as result)], [parameter], [argument] if not call.keywords:
            names = [node.id for node in ast.walk(result) if isinstance(node, ast.Name)]
            if isinstance(argument, ast.Name) or names.count(parameter.arg) == 1:
                inlined: ast.expr = _Substitution(parameter.arg, argument).visit(result)
                return inlined
    return None


def _read_names(tree: ast.AST) -> set[str]:
    changed = [node.target for node in ast.walk(tree) if isinstance(node, ast.AugAssign)]
    return {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or node in changed)
    }


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, replacement: ast.expr) -> None:
        self.name, self.replacement = name, replacement

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.replacement if node.id == self.name else node


class _DeadStores(ast.NodeTransformer):
    def __init__(self, read: set[str]) -> None:
        self.read = read

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in self.read else ast.Name("_", node.ctx)

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Assign(self, node: ast.Assign) -> Any:
        match node:
            case ast.Assign([ast.Name(name)], ast.Name(other)) if name == other:
                return None
            case ast.Assign([ast.Name(name)]) if name not in self.read:
                return None
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.If | None:
        self.generic_visit(node)
        if not node.body and node.orelse:
            return ast.If(ast.UnaryOp(ast.Not(), node.test), node.orelse, [])
        return node if node.body else None
