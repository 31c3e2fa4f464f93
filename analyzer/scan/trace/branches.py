"""Finds the line of a model that reads a value, and whether it only checks that value."""

import ast
import functools
import linecache
import sys
from pathlib import Path
from types import FrameType

_EXITS = (ast.Return, ast.Continue, ast.Break)


def model_frame() -> FrameType | None:
    """The innermost frame that belongs to neither torch nor this package."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("torch.", "iron_analyze.")):
        frame = frame.f_back
    return frame


def place_of(frame: FrameType | None) -> str:
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "the model"


def passing_outcome(frame: FrameType | None) -> bool | None:
    """If the frame is at a test that can only raise or warn, the truth value that lets it pass."""
    return _checks(frame.f_code.co_filename).get(frame.f_lineno) if frame else None


@functools.lru_cache(maxsize=8)
def _checks(filename: str) -> dict[int, bool]:
    found: dict[int, bool] = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(filename)))):
        if isinstance(node, ast.Assert):
            outcomes = _outcomes(node.test, True)
        elif isinstance(node, ast.If) and _only_complains(node):
            outcomes = _outcomes(node.test, False)
        else:
            continue
        if len(outcomes) == 1:
            lines = range(node.lineno, (node.test.end_lineno or node.lineno) + 1)
            found |= dict.fromkeys(lines, outcomes.pop())
    return found


def _outcomes(test: ast.expr, wanted: bool) -> set[bool]:
    """The truth values that the terms of `test` need, for it to come out as `wanted`."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _outcomes(test.operand, not wanted)
    if isinstance(test, ast.BoolOp):
        # A test against None reads no tensor.
        terms = [term for term in test.values if not _is_plain(term)]
        return {outcome for term in terms for outcome in _outcomes(term, wanted)}
    return {wanted}


def _is_plain(term: ast.expr) -> bool:
    return isinstance(term, ast.Compare) and isinstance(term.ops[0], ast.Is | ast.IsNot)


def _only_complains(check: ast.If) -> bool:
    if isinstance(check.body[-1], ast.Raise):
        return len(check.body) == 1 or not any(isinstance(n, _EXITS) for n in ast.walk(check))
    logs = (ast.unparse(line).startswith(("logger.", "warnings.warn(")) for line in check.body)
    return not check.orelse and all(logs)
