"""Removes the branches of a function that cannot be taken, keeping its layout and comments."""

from collections.abc import Sequence
from typing import Protocol

import libcst as cst

_EMPTY = cst.Module([])
_LEAVES = (cst.Return, cst.Raise, cst.Continue, cst.Break)


class Judge(Protocol):
    """Knows which conditions hold. It is asked in the order in which statements run."""

    def truth(self, condition: cst.BaseExpression) -> bool | None: ...

    def passed(self, statement: cst.BaseStatement, certain: bool) -> None:
        """`statement` has run, or unless `certain` may have."""


def prune(function: cst.FunctionDef, judge: Judge) -> cst.FunctionDef:
    """Also drops the docstring."""
    if not isinstance(function.body, cst.IndentedBlock):
        return function
    statements = function.body.body[function.get_docstring() is not None :]
    kept = _Pruner(judge).statements(statements, certain=True)
    if kept:
        comments = [line for line in kept[0].leading_lines if line.comment]  # type: ignore[attr-defined]
        kept[0] = kept[0].with_changes(leading_lines=comments)
    return function.with_changes(leading_lines=(), body=function.body.with_changes(body=kept))


def code_of(node: cst.CSTNode) -> str:
    return _EMPTY.code_for_node(node)


class _Pruner(cst.CSTTransformer):
    def __init__(self, judge: Judge) -> None:
        super().__init__()
        self.judge = judge

    def statements(
        self, block: Sequence[cst.BaseStatement], certain: bool
    ) -> list[cst.BaseStatement]:
        kept: list[cst.BaseStatement] = []
        for statement in block:
            kept += self._statement(statement, certain)
            last = kept[-1] if kept else None
            if isinstance(last, cst.SimpleStatementLine) and isinstance(last.body[-1], _LEAVES):
                break
        return kept

    def leave_IfExp(self, original_node: cst.IfExp, updated_node: cst.IfExp) -> cst.BaseExpression:
        taken = self.judge.truth(original_node.test)
        if taken is None:
            return updated_node
        chosen = updated_node.body if taken else updated_node.orelse
        lpar, rpar = [*updated_node.lpar, *chosen.lpar], [*chosen.rpar, *updated_node.rpar]
        return chosen.with_changes(lpar=lpar, rpar=rpar)

    def _statement(self, statement: cst.BaseStatement, certain: bool) -> list[cst.BaseStatement]:
        if isinstance(statement, cst.If):
            return self._branch(statement, certain)
        if isinstance(statement, cst.SimpleStatementLine):
            pruned = cst.ensure_type(statement.visit(self), cst.SimpleStatementLine)
            self.judge.passed(pruned, certain)
            return [pruned]
        # What a loop assigns is not known even in its first line.
        self.judge.passed(statement, certain=False)
        if isinstance(statement, cst.For | cst.While | cst.With):
            return [statement.with_changes(body=self._suite(statement.body))]
        return [statement]

    def _branch(self, branch: cst.If, certain: bool) -> list[cst.BaseStatement]:
        taken, other = self.judge.truth(branch.test), branch.orelse
        if taken:
            return _with_lines(branch.leading_lines, self.statements(_body(branch.body), certain))
        otherwise = [other] if isinstance(other, cst.If) else _body(other.body) if other else []
        if taken is False:
            blank = [line for line in branch.leading_lines if not line.comment][:1]
            return _with_lines(blank, self.statements(otherwise, certain))
        body, rest = self._suite(branch.body), self.statements(otherwise, certain=False)
        orelse: cst.If | cst.Else | None = cst.Else(cst.IndentedBlock(rest)) if rest else None
        if isinstance(other, cst.If) and len(rest) == 1 and isinstance(rest[0], cst.If):
            orelse = rest[0]
        if not body.body and orelse is None:
            return []
        return [branch.with_changes(body=body, orelse=orelse)]

    def _suite(self, suite: cst.BaseSuite) -> cst.IndentedBlock:
        return cst.IndentedBlock(self.statements(_body(suite), certain=False))


def _body(suite: cst.BaseSuite) -> list[cst.BaseStatement]:
    if isinstance(suite, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(suite.body)]
    return list(cst.ensure_type(suite, cst.IndentedBlock).body)


def _with_lines(
    lines: Sequence[cst.EmptyLine], statements: list[cst.BaseStatement]
) -> list[cst.BaseStatement]:
    """Puts the blank lines and comments of a removed `if` above what takes its place."""
    return (
        [
            first.with_changes(leading_lines=[*lines, *first.leading_lines])  # type: ignore[attr-defined]
            for first in statements[:1]
        ]
        + statements[1:]
    )
