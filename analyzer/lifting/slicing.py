"""Cuts the statements that compute one operation out of the function that holds them."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.lifter import Lifter
from iron_analyze.lifting.observing import Site, Step
from iron_analyze.lifting.settings import assigned_names
from iron_analyze.scaffolding.rendering import python_literal
from iron_analyze.scan.recognise.group import is_plain_copy, known_number, source
from iron_analyze.scan.trace.graph import Node, Use, Value, whole
from iron_analyze.scan.trace.recorder import Recorder
from iron_analyze.scan.trace.tensor import Storage, TracedTensor

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)


def slice_operation(
    site: Site, lifter: Lifter, spell: Callable[[Use], str | None], reserved: set[str]
) -> list[ast.stmt]:
    """The body of a function. `spell` gives the text for a tensor that is an operand.

    Statements that only reshape are left out, so the caller must check what the result computes.
    """
    if (step := site.shared_step()) is None:
        raise UnliftableError("its calls are not made from one function")
    function = step.function
    slicer = _Slicer(site, step, spell, reserved)
    body = list(slicer.statements(function.abstract_tree()))
    block = ast.Module(body, [])
    known = {
        name: value
        for name, value in slicer.names.items()
        if name not in reserved | assigned_names(block) and not isinstance(value, Use)
    }
    return lifter.rewrite(function, body, known)[0]


class _Slicer:
    def __init__(
        self, site: Site, step: Step, spell: Callable[[Use], str | None], reserved: set[str]
    ) -> None:
        self.spell, self.reserved, self.globals = spell, reserved, step.frame.f_globals
        self.own = set(site.own)
        #: Each computing call made while the function ran, and where in the function that was.
        self.made: dict[Node, Step] = {
            node: moment
            for node in site.nodes
            if not is_plain_copy(node) and node.outputs
            for moment in site.stack(node)
            if moment.frame is step.frame
        }
        self.results: dict[Value, str] = {}
        self.names: dict[str, Any] = {}

    def statements(self, function: ast.FunctionDef) -> Iterator[ast.stmt]:
        simple = [node for node in ast.walk(function) if isinstance(node, _SIMPLE)]
        chosen = sorted(filter(self._own_in, simple), key=lambda statement: statement.lineno)
        for statement in chosen:
            own = self._own_in(statement)
            self.names = self.made[own[0]].names
            value = _value_of(statement)
            while inner := [c for c in _operands_of(value) if self._own_in(c) == own]:
                value = inner[0]
            value = self._expression(value)
            if statement is chosen[-1]:
                yield ast.Return(value)
                continue
            target = statement.targets[0] if isinstance(statement, ast.Assign) else None
            target = getattr(statement, "target", target)
            name = target.id if isinstance(target, ast.Name) else "result"
            name = f"{name}_next" if name in self.reserved else name
            self.results[own[-1].output] = name
            yield ast.Assign([ast.Name(name, ast.Store())], value, lineno=statement.lineno)

    def _expression(self, expression: ast.expr) -> ast.expr:
        if not self._own_in(expression):
            use = self._tensor(expression)
            return expression if use is None else ast.parse(self._text(use), mode="eval").body
        match expression:
            case ast.Call(ast.Attribute(attr=name) as method) if name.endswith("_"):
                method.attr = name.removesuffix("_")
        for name, child in ast.iter_fields(expression):
            if isinstance(child, ast.expr | ast.keyword | list):
                setattr(expression, name, self._child(child, name))
        return expression

    def _child(self, child: Any, field: str) -> Any:
        if isinstance(child, list):
            return [self._child(item, field) for item in child]
        if isinstance(child, ast.keyword) or (field == "func" and isinstance(child, ast.Attribute)):
            child.value = self._expression(child.value)
            return child
        return self._expression(child) if isinstance(child, ast.expr) else child

    def _text(self, use: Use) -> str:
        if (result := self.results.get(source(use).value)) is not None:
            return result
        if (number := known_number(use)) is not None:
            return python_literal(number)
        if (operand := self.spell(use)) is None:
            raise UnliftableError("it reads a tensor that is not one of its operands")
        return operand

    def _tensor(self, expression: ast.expr) -> Use | None:
        """The tensor that an expression gave, which made none of the operation's calls."""
        if others := self._made_in(expression):
            read = [u for node in self.own for u in node.inputs if source(u).node is others[-1]]
            return read[0] if read else whole(others[-1].output)
        with Recorder():
            scope = {name: _thawed(item) for name, item in self.names.items()}
            try:
                value = eval(ast.unparse(expression), {**self.globals, **scope})
            except Exception:
                return None
        return value.use if isinstance(value, TracedTensor) else None

    def _made_in(self, tree: Any) -> list[Node]:
        start, end = (tree.lineno, tree.col_offset), (tree.end_lineno, tree.end_col_offset)
        return [n for n, step in self.made.items() if start <= step.span[0] and step.span[1] <= end]

    def _own_in(self, tree: ast.AST) -> list[Node]:
        return [node for node in self._made_in(tree) if node in self.own]


def _value_of(statement: Any) -> Any:
    if not isinstance(statement, ast.AugAssign):
        return statement.value
    return ast.copy_location(ast.BinOp(statement.target, statement.op, statement.value), statement)


def _operands_of(expression: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(expression):
        if isinstance(child, ast.keyword):
            yield child.value
        elif isinstance(child, ast.expr):
            yield child


def _thawed(item: Any) -> Any:
    if isinstance(item, Use):
        return TracedTensor.view_of(Storage(item.value), item.layout)
    return type(item)(map(_thawed, item)) if type(item) in (tuple, list) else item
