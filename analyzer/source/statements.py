"""Follows statements. Where the config does not decide a branch, both sides are followed."""

from abc import abstractmethod
from enum import Enum, auto
from typing import Any

import libcst as cst
from libcst.helpers import get_full_name_for_node

from iron_analyze.source.expressions import Expressions
from iron_analyze.source.values import (
    TENSOR,
    UNKNOWN,
    Class,
    External,
    Function,
    Scope,
    merge,
    options_of,
    truth,
)


class Exit(Enum):
    """How a block was certainly left before its end."""

    RETURN = auto()
    BREAK = auto()
    CONTINUE = auto()


class Statements(Expressions):
    """Follows libcst statements. `raise`, `assert` and `except` are passed over."""

    @abstractmethod
    def set_attribute(self, owner: Any, name: str, value: Any) -> None: ...

    def follow(self, block: cst.BaseSuite | cst.Module | cst.CSTNode, scope: Scope) -> Exit | None:
        for statement in getattr(block, "body", ()):
            self.folder.spend(1)
            handler = getattr(self, f"_follow_{type(statement).__name__}", None)
            if handler and (left := handler(statement, scope)):
                return Exit(left)
        return None

    _follow_SimpleStatementLine = follow

    def assign(self, target: cst.BaseExpression, value: Any, scope: Scope) -> None:
        if isinstance(target, cst.Name):
            self._bind(target.value, value, scope)
        elif isinstance(target, cst.Attribute):
            self.set_attribute(self.evaluate(target.value, scope), target.attr.value, value)
        elif isinstance(target, cst.Subscript):
            collection = self.evaluate(target.value, scope)
            items = getattr(collection, "items", None)
            collection = items if isinstance(items, list | dict) else collection
            self.folder.store(collection, self.key(target, scope), value)
        elif isinstance(target, cst.Tuple | cst.List):
            if not isinstance(value, list | tuple) or len(value) != len(target.elements):
                value = [TENSOR if value is TENSOR else UNKNOWN] * len(target.elements)
            for element, member in zip(target.elements, value, strict=True):
                self.assign(element.value, member, scope)

    def _bind(self, name: str, value: Any, scope: Scope) -> None:
        if self.doubt > scope.doubt and name in scope.names:
            value = merge(scope.names[name], value)
        scope.names[name] = value

    def _follow_Expr(self, node: cst.Expr, scope: Scope) -> None:
        self.evaluate(node.value, scope)

    def _follow_Assign(self, node: cst.Assign, scope: Scope) -> None:
        value = self.evaluate(node.value, scope)
        for target in node.targets:
            self.assign(target.target, value, scope)

    def _follow_AnnAssign(self, node: cst.AnnAssign, scope: Scope) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value, scope), scope)

    def _follow_AugAssign(self, node: cst.AugAssign, scope: Scope) -> None:
        current, value = self.evaluate(node.target, scope), self.evaluate(node.value, scope)
        items = getattr(current, "items", current)
        if isinstance(items, list) and isinstance(node.operator, cst.AddAssign):
            self.folder.method(items, "extend", [value], {})
        else:
            self.assign(node.target, self.operate(node.operator, current, value), scope)

    def _follow_Return(self, node: cst.Return, scope: Scope) -> Exit:
        scope.returned.append(self.evaluate(node.value, scope) if node.value else None)
        return Exit.RETURN

    def _follow_Break(self, node: cst.Break, scope: Scope) -> Exit:
        return Exit.BREAK

    def _follow_Continue(self, node: cst.Continue, scope: Scope) -> Exit:
        return Exit.CONTINUE

    def _follow_If(self, node: cst.If, scope: Scope) -> Exit | None:
        taken = truth(self.evaluate(node.test, scope))
        exits = set()
        with self.undecided(taken is None):
            if taken is not False:
                exits.add(self.follow(node.body, scope))
            if taken is not True and isinstance(node.orelse, cst.If):
                exits.add(self._follow_If(node.orelse, scope))
            elif taken is not True:
                exits.add(self.follow(node.orelse.body, scope) if node.orelse else None)
        return exits.pop() if len(exits) == 1 else None

    def _follow_For(self, node: cst.For, scope: Scope) -> Exit | None:
        members, certain = self.members(self.evaluate(node.iter, scope))
        with self.undecided(not certain):
            for member in members:
                self.assign(node.target, member, scope)
                left = self.follow(node.body, scope)
                if certain and left in (Exit.RETURN, Exit.BREAK):
                    return left if left is Exit.RETURN else None
        return None

    def _follow_While(self, node: cst.While, scope: Scope) -> Exit | None:
        while (taken := truth(self.evaluate(node.test, scope))) is not False:
            once = taken is None or self.calls is not None or self.doubt > scope.doubt
            with self.undecided(once):
                left = self.follow(node.body, scope)
            if once or left in (Exit.RETURN, Exit.BREAK):
                return left if left is Exit.RETURN and not once else None
        return None

    def _follow_With(self, node: cst.With, scope: Scope) -> Exit | None:
        return self.follow(node.body, scope)

    def _follow_Try(self, node: cst.Try, scope: Scope) -> Exit | None:
        left = self.follow(node.body, scope)
        if scope.parent is None:
            # At the top of a file this tries for an optional package, which may be absent.
            with self.undecided():
                for handler in node.handlers:
                    self.follow(handler.body, scope)
        return left or (self.follow(node.orelse.body, scope) if node.orelse else None)

    def _follow_Match(self, node: cst.Match, scope: Scope) -> Exit | None:
        subject = self.evaluate(node.subject, scope)
        undecided = False
        for case in node.cases:
            matches = None if case.guard else self._matches(case.pattern, subject, scope)
            undecided |= matches is None
            if matches is not False:
                with self.undecided(undecided):
                    left = self.follow(case.body, scope)
                if matches:
                    return None if undecided else left
        return None

    def _matches(self, pattern: cst.MatchPattern, subject: Any, scope: Scope) -> bool | None:
        if isinstance(pattern, cst.MatchValue | cst.MatchSingleton):
            return truth(self.operate(cst.Equal(), subject, self.evaluate(pattern.value, scope)))
        return True if isinstance(pattern, cst.MatchAs) and not pattern.pattern else None

    def _follow_FunctionDef(self, node: cst.FunctionDef, scope: Scope) -> None:
        names = (get_full_name_for_node(line.decorator) or "" for line in node.decorators)
        decorators = frozenset(name.rpartition(".")[2] for name in names)
        if not decorators & {"setter", "deleter"}:
            self._bind(node.name.value, Function(node, scope, decorators), scope)

    def _follow_ClassDef(self, node: cst.ClassDef, scope: Scope) -> None:
        values = [options_of(self.evaluate(base.value, scope))[0] for base in node.bases]
        bases = [base for base in values if isinstance(base, Class | External)]
        self._bind(node.name.value, Class(node, scope, bases), scope)

    def _follow_Import(self, node: cst.Import, scope: Scope) -> None:
        for alias in node.names:
            module = alias.evaluated_name
            module = module if alias.asname else module.partition(".")[0]
            self._bind(alias.evaluated_alias or module, External(module), scope)

    def _follow_ImportFrom(self, node: cst.ImportFrom, scope: Scope) -> None:
        package = scope.file.package.split(".")
        steps = package[: len(package) + 1 - len(node.relative)] if node.relative else []
        if node.module:
            steps.append(get_full_name_for_node(node.module) or "")
        module = ".".join(steps)
        if isinstance(node.names, cst.ImportStar):
            scope.star_imports.append(module)
            return
        for alias in node.names:
            name = alias.evaluated_name
            self._bind(alias.evaluated_alias or name, External(f"{module}.{name}"), scope)
