"""The text of a running function, and whose work it is."""

import ast
import functools
import inspect
import linecache
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import libcst as cst

from iron_analyze.lifting.credit import Credit, credit_for


class UnliftableError(Exception):
    """Source that cannot be made to stand by itself."""


@dataclass(frozen=True, eq=False)
class Function:
    code: CodeType
    globals: dict[str, Any]

    @property
    def name(self) -> str:
        return self.code.co_qualname

    @property
    def line(self) -> int:
        return self.code.co_firstlineno

    @property
    def credit(self) -> Credit:
        file, module = self.code.co_filename, self.globals["__name__"]
        package = module.partition(".")[0]
        text = "".join(linecache.getlines(file))
        if package not in ("torch", "transformers"):
            return credit_for(None, "", Path(file).name, text)
        version = sys.modules[package].__version__.partition("+")[0]
        return credit_for(package, str(version), f"{module.replace('.', '/')}.py", text)

    def concrete_tree(self) -> cst.FunctionDef:
        return _concrete_tree(self.code)

    def abstract_tree(self) -> ast.FunctionDef:
        """A fresh tree, whose positions are those in the file."""
        tree = ast.parse(_text(self.code))
        found = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        return ast.increment_lineno(found, self.line - 2)


def function_of(item: Any) -> Function:
    """The function as it was written, beneath its decorators."""
    # `kernels` turns a function that a Hub kernel may replace into a module.
    item = item.forward if is_marked_function(item) else item
    found = inspect.unwrap(getattr(item, "__func__", item))
    if isinstance(found, FunctionType) and found.__globals__["__name__"].startswith("kernels."):
        # Its wrappers do not name what they wrap.
        cells = (cell.cell_contents for cell in found.__closure__ or ())
        return function_of(next((c for c in cells if isinstance(c, FunctionType)), None))
    if not isinstance(found, FunctionType) or found.__name__ == "<lambda>":
        raise UnliftableError(f"{item!r} has no source")
    return Function(found.__code__, found.__globals__)


def is_marked_function(item: Any) -> bool:
    return hasattr(item, "kernel_layer_name") and "<locals>" in type(item).__qualname__


@functools.cache
def _text(code: CodeType) -> str:
    """The definition, after one line that makes a method's indentation legal."""
    try:
        text = inspect.getsource(code)
    except OSError as error:
        raise UnliftableError(f"{code.co_qualname} has no source") from error
    if not re.match(r"\s*(@|def )", text):
        raise UnliftableError(f"{code.co_qualname} is not a plain function")
    return ("if True:\n" if text[0].isspace() else "\n") + text


@functools.cache
def _concrete_tree(code: CodeType) -> cst.FunctionDef:
    statement: Any = cst.parse_module(_text(code)).body[0]
    found = statement.body.body[0] if isinstance(statement, cst.If) else statement
    return cst.ensure_type(found, cst.FunctionDef)
