"""Chooses the functions that a spec quotes for a traced layer, and what is known in each."""

import ast
import contextlib
import dis
import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from iron_analyze.lifting.functions import (
    Function,
    UnliftableError,
    function_of,
    is_marked_function,
)
from iron_analyze.lifting.kinds.recurrences import marked_functions
from iron_analyze.lifting.observing import Site, Step
from iron_analyze.lifting.settings import VARIES, Settings
from iron_analyze.lifting.writing import RECURRENCES, draft_of
from iron_analyze.specifying.excerpts import excerpt
from iron_analyze.specifying.facts import Excerpt

#: The trace takes this path through experts. The layer's own `forward` is the plain one.
_BATCHED_EXPERTS = "transformers.integrations.moe"
#: Arguments that differ between prefill and decode, or from one input to the next.
_PER_CALL = re.compile("mask|cache|state|past|position|embed|input|_ids|len|size|keep")
_MOST_FUNCTIONS = 12


class Reading:
    """The functions behind one layer, outermost first."""

    def __init__(self, module: nn.Module) -> None:
        self.functions: dict[Any, tuple[Function, Mapping[str, Any]]] = {}
        self._excerpts: dict[Any, Excerpt] = {}
        self.add(type(module).forward, {"self": module})

    def add(self, item: Any, known: Mapping[str, Any]) -> None:
        with contextlib.suppress(UnliftableError):
            function = item if isinstance(item, Function) else function_of(item)
            function.concrete_tree()
            if function.code in self.functions or len(self.functions) < _MOST_FUNCTIONS:
                earlier = self.functions.get(function.code, (function, {}))[1]
                self.functions[function.code] = (function, {**known, **earlier})

    def follow(self, site: Site) -> None:
        """Adds the functions that made the operation's calls."""
        steps = {s.code: s for node in site.own for s in _steps_within(site, site.stack(node))}
        for step in steps.values():
            if step.frame.f_globals["__name__"] != _BATCHED_EXPERTS:
                self.add(step.function, _settled_arguments(step))
        if site.group.kind in RECURRENCES:
            switches = {k: v for k, v in site.own[0].kwargs.items() if _is_settled(k, v)}
            for name, (_, item) in marked_functions(site).items():
                self.add(item, switches if name == site.own[0].name else {})
        elif site.group.kind == "moe_experts":
            with contextlib.suppress(UnliftableError):
                for function, known in draft_of(site).lifter.origins:
                    self.add(function, known)

    def add_callees(self, skip_first: bool) -> None:
        """Adds the functions of the same file, and the layer's methods, that live code calls."""
        index = int(skip_first)
        while index < len(self.functions):
            function, known = list(self.functions.values())[index]
            settings, index = _settings(function, known), index + 1
            for call in ast.walk(ast.parse(self._excerpt(function, known).code)):
                callee = settings.value(call.func) if isinstance(call, ast.Call) else VARIES
                home = getattr(callee, "__module__", None)
                is_layer = isinstance(callee, nn.Module) and not is_marked_function(callee)
                if home == function.globals["__name__"] and not is_layer:
                    receiver = getattr(callee, "__self__", None)
                    self.add(callee, {} if receiver is None else {"self": receiver})

    def excerpts(self) -> list[Excerpt]:
        return [self._excerpt(function, known) for function, known in self.functions.values()]

    def hub_names(self) -> Iterator[str]:
        for function, _ in self.functions.values():
            for decorator in function.abstract_tree().decorator_list:
                match decorator:
                    case ast.Call(ast.Name(name), [ast.Constant(str(mark)), *_]) if "hub" in name:
                        yield mark

    def _excerpt(self, function: Function, known: Mapping[str, Any]) -> Excerpt:
        if function.code not in self._excerpts:
            tree, judge = function.concrete_tree(), _settings(function, known)
            line = function.abstract_tree().lineno
            self._excerpts[function.code] = excerpt(
                function.name, tree, judge, function.credit, line
            )
        return self._excerpts[function.code]


def own_statements(site: Site) -> list[str]:
    """The statements of the innermost function that holds all of the operation."""
    step = site.shared_step()
    if step is None:
        return []
    spans = [s.span for node in site.own for s in site.stack(node) if s.frame is step.frame]
    try:
        simple = (n for n in ast.walk(step.function.abstract_tree()) if not hasattr(n, "body"))
    except UnliftableError:
        return []
    statements = sorted((n for n in simple if isinstance(n, ast.stmt)), key=lambda n: n.lineno)
    return [
        ast.unparse(statement)
        for statement in statements
        if any(statement.lineno <= line <= (statement.end_lineno or 0) for (line, _), _ in spans)
    ]


def _steps_within(site: Site, stack: list[Step]) -> list[Step]:
    """From the layer's own method inwards."""
    first = (i for i, step in enumerate(stack) if step.names.get("self") is site.module)
    return stack[next(first, len(stack) - 1) :]


def _settled_arguments(step: Step) -> dict[str, Any]:
    stored = {i.argval for i in dis.get_instructions(step.code) if i.opname.startswith("STORE_")}
    return {
        name: step.names[name]
        for name in step.code.co_varnames[: step.code.co_argcount]
        if name in step.names.keys() - stored and _is_settled(name, step.names[name])
    }


def _is_settled(name: str, value: Any) -> bool:
    is_switch = value is None or isinstance(value, bool | float | str)
    return isinstance(value, nn.Module) or (is_switch and not _PER_CALL.search(name))


def _settings(function: Function, known: Mapping[str, Any]) -> Settings:
    code = function.code
    return Settings(known, function.globals, {*code.co_varnames, *code.co_cellvars})
