"""Turns the methods of a built layer into functions that need nothing but torch."""

import ast
import builtins
import copy
import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from iron_analyze.lifting import tidying
from iron_analyze.lifting.functions import (
    Function,
    UnliftableError,
    function_of,
    is_marked_function,
)
from iron_analyze.lifting.pruning import code_of, prune
from iron_analyze.lifting.settings import VARIES, Settings, assigned_names, is_plain
from iron_analyze.scaffolding.rendering import identifier, python_literal

#: The imports of every reference, and the names that they go by there.
LIBRARIES = {nn.functional: "F", torch: "torch", nn: "nn", math: "math"}
_MAX_DEPTH = 8


@dataclass
class Lifter:
    """Collects the constants and functions of one `reference.py`."""

    #: By module and attribute, the argument that takes the place of a weight or a size.
    arguments: Mapping[tuple[nn.Module, str], str] = field(default_factory=dict)
    constants: dict[str, str] = field(default_factory=dict)
    functions: dict[str, ast.FunctionDef] = field(default_factory=dict)
    #: What was lifted, each with the values of the parameters that were known.
    origins: list[tuple[Function, Mapping[str, Any]]] = field(default_factory=list)
    _depth: int = 0

    def lift(
        self,
        function: Function,
        known: Mapping[str, Any],
        given: Collection[str] = (),
        name: str | None = None,
    ) -> ast.FunctionDef:
        """Adds the function. Its `known` parameters go, and the `arguments` it reads are added."""
        lifted = self._rewritten(function, known, given)
        wanted = lifted.name = name or lifted.name.strip("_")
        while ast.dump(self.functions.setdefault(lifted.name, lifted)) != ast.dump(lifted):
            lifted.name = f"{wanted}_{len(self.functions)}"
        return lifted

    def rewrite(
        self, function: Function, body: list[ast.stmt], known: Mapping[str, Any]
    ) -> tuple[list[ast.stmt], list[str]]:
        """Statements of `function` made self-contained, and the `arguments` that they read."""
        self.origins.append((function, known))
        block = ast.Module(body, [])
        taken = assigned_names(block)
        code = function.code
        local_names = {*code.co_varnames, *code.co_cellvars, *taken, *self.arguments.values()}
        fixed = {name: value for name, value in known.items() if name not in taken}
        rewriter = _Rewriter(self, function, Settings(fixed, function.globals, local_names), taken)
        return tidying.tidy(rewriter.visit(block).body), list(rewriter.read)

    def constant(self, name: str, value: Any) -> ast.expr:
        name, text = identifier(name).upper(), python_literal(value)
        while self.constants.setdefault(name, text) != text:
            name += "_"
        return ast.Name(name, ast.Load())

    def _rewritten(
        self, function: Function, known: Mapping[str, Any], given: Collection[str] = ()
    ) -> ast.FunctionDef:
        if self._depth > _MAX_DEPTH:
            raise UnliftableError(f"{function.name} calls too deeply")
        self._depth += 1
        code = function.code
        judge = Settings(known, function.globals, {*code.co_varnames, *code.co_cellvars}, given)
        tree = ast.parse(code_of(prune(function.concrete_tree(), judge))).body[0]
        assert isinstance(tree, ast.FunctionDef)
        for name in sorted(assigned_names(tree) & known.keys()):
            tree.body.insert(0, ast.parse(f"{name} = {python_literal(known[name])}").body[0])
        tree.body, read = self.rewrite(function, tree.body, known)
        self._depth -= 1
        tree.args = tidying.signature(tree, dropped=known, required=given, added=read)
        tree.decorator_list, tree.returns = [], None
        return ast.fix_missing_locations(tree)

    def call(self, callee: Any, call: ast.Call, known: Mapping[str, Any]) -> ast.expr:
        """A call of a module, a method or a function, as a call of what is lifted from it."""
        is_module = isinstance(callee, nn.Module) and not is_marked_function(callee)
        receiver = callee if is_module else getattr(callee, "__self__", None)
        function = function_of(type(callee).forward if is_module else callee)
        known = {**known, **({} if receiver is None else {function.code.co_varnames[0]: receiver})}
        if is_module and (inlined := tidying.inline(self._rewritten(function, known), call)):
            return inlined
        name = identifier(type(receiver).__name__) if function.code.co_name == "forward" else None
        lifted = self.lift(function, known, name=name)
        passed = [a.arg for a in lifted.args.kwonlyargs if a.arg in self.arguments.values()]
        keywords = [ast.keyword(name, ast.Name(name, ast.Load())) for name in passed]
        return ast.Call(ast.Name(lifted.name, ast.Load()), call.args, [*call.keywords, *keywords])


class _Rewriter(ast.NodeTransformer):
    def __init__(
        self, lifter: Lifter, function: Function, settings: Settings, taken: set[str]
    ) -> None:
        self.lifter, self.function, self.settings, self.taken = lifter, function, settings, taken
        self.read: dict[str, None] = {}

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return node.value and self.visit(ast.Assign([node.target], node.value, lineno=0))

    def visit_Expr(self, node: ast.Expr) -> Any:
        logs = ast.unparse(node).startswith(("logger.", "warnings."))
        return ast.Pass() if logs else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        value = self.settings.value(node) if isinstance(node.ctx, ast.Load) else VARIES
        if value is VARIES or value is getattr(builtins, node.id, VARIES):
            return node
        if node.id in self.settings.known and is_plain(value):
            return _parse(python_literal(value))
        return self._spell(node.id, value)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.settings.value(node.value)
        if isinstance(owner, nn.Module) and (owner, node.attr) in self.lifter.arguments:
            self.read[name := self.lifter.arguments[owner, node.attr]] = None
            return ast.Name(name, ast.Load())
        if owner is VARIES or isinstance(owner, torch.Tensor) or is_plain(owner):
            return self.generic_visit(node)
        if _library_name(owner) and not isinstance(getattr(owner, node.attr), type(math)):
            return ast.Attribute(_parse(_library_name(owner)), node.attr, node.ctx)
        return self._spell(node.attr, self.settings.value(node))

    def visit_Call(self, node: ast.Call) -> Any:
        callee = self._callee(node.func)
        if (kept := tidying.without_cast(node, callee)) is not node:
            return self.visit(kept)
        if callee in (getattr, hasattr) and (value := self.settings.value(node)) is not VARIES:
            return self._spell(ast.literal_eval(node.args[1]), value)
        if isinstance(callee, functools.partial):
            node.keywords += [
                ast.keyword(name, _parse(python_literal(value)))
                for name, value in callee.keywords.items()
            ]
            callee = callee.func
        is_tensor_method = isinstance(getattr(callee, "__self__", None), torch.Tensor)
        if callee is VARIES or is_tensor_method or callee in vars(builtins).values():
            return self.generic_visit(node)
        original, node.func = node.func, ast.Constant(None)
        self.generic_visit(node)
        if name := _library_name(callee):
            node.func = _parse(name)
        elif ast.unparse(original).startswith(("torch.", "math.")):
            node.func = original
        else:
            called = self.lifter.call(callee, node, {})
            names = {part.id for part in ast.walk(called) if isinstance(part, ast.Name)}
            self.read |= {a: None for a in self.lifter.arguments.values() if a in names}
            return called
        return node

    def _callee(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Attribute(ast.Call(ast.Name("super"), []), method):
                receiver = self.settings.known[self.function.code.co_varnames[0]]
                owner = self.function.globals[self.function.name.partition(".")[0]]
                return getattr(super(owner, receiver), method)
        return self.settings.value(copy.deepcopy(expression))

    def _spell(self, name: str, value: Any) -> ast.expr:
        if value is None or isinstance(value, bool):
            return ast.Constant(value)
        if is_plain(value):
            return self.lifter.constant(name, value)
        if spelling := _library_name(value):
            return _parse(spelling)
        if isinstance(value, torch.dtype):
            return _parse(str(value))
        raise UnliftableError(f"{self.function.name} reads {name}, which is not an operand")


def _library_name(value: Any) -> str:
    """How a reference spells one of `LIBRARIES` or a function of theirs; otherwise empty."""
    for library, name in LIBRARIES.items():
        if value is library:
            return name
        member = getattr(value, "__name__", None)
        if isinstance(member, str) and vars(library).get(member) is value:
            return f"{name}.{member}"
    return ""


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
