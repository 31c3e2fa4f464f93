"""The facts of a layer that was read and not traced. None of its code is run."""

import ast
import copy
from importlib.metadata import version
from typing import Any

import libcst as cst

from iron_analyze.lifting.credit import Credit, credit_for
from iron_analyze.source import configs, inventory
from iron_analyze.source.files import SourceFiles, abstract_tree
from iron_analyze.source.layers import Layer, forward_of, list_layers, recorded_calls
from iron_analyze.source.reader import Reader
from iron_analyze.source.statements import Exit
from iron_analyze.source.values import Class, Function, Instance, Scope, SourceFile, truth
from iron_analyze.specifying.config_keys import is_data, keys_read, setting
from iron_analyze.specifying.excerpts import excerpt
from iron_analyze.specifying.facts import Excerpt, Facts, Setting
from iron_analyze.specifying.target import Target


class _NotingReader(Reader):
    """Notes which way each condition went, and which functions a `forward` calls."""

    def __init__(self, files: SourceFiles) -> None:
        super().__init__(files)
        self.outcomes: dict[cst.BaseExpression, set[bool | None]] = {}
        self.called: dict[cst.CSTNode, Function] = {}
        self._conditions: set[cst.BaseExpression] = set()

    def evaluate(self, node: Any, scope: Scope) -> Any:
        if isinstance(node, cst.IfExp):
            self._conditions.add(node.test)
        value = super().evaluate(node, scope)
        if node in self._conditions:
            self.outcomes.setdefault(node, set()).add(truth(value))
        return value

    def _follow_If(self, node: cst.If, scope: Scope) -> Exit | None:
        self._conditions.add(node.test)
        return super()._follow_If(node, scope)

    def call_function(self, function: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self.calls is not None:
            self.called.setdefault(function.node, function)
        return super().call_function(function, args, kwargs)

    def truth(self, condition: cst.BaseExpression) -> bool | None:
        outcomes = self.outcomes.get(condition, set())
        return next(iter(outcomes)) if len(outcomes) == 1 else None

    def passed(self, statement: cst.BaseStatement, certain: bool) -> None:
        """The reader has followed the function already."""


def gather(target: Target) -> Facts:
    source, operation = target.source, target.operation
    reader = _NotingReader(SourceFiles(source.custom_code))
    find_classes = inventory._custom_classes if source.custom_code else inventory._shipped_classes
    model_class, config_class = find_classes(reader, source, [])
    config = configs.make_config(reader, config_class, copy.deepcopy(dict(source.config)))
    layers = list_layers(reader, reader.instantiate(model_class, [config], {}))
    layer = next(e for e in layers if (e.cls.name, e.path) == (operation.layer, operation.path))
    if forward_of(reader, layer) is None:
        return Facts()
    recorded_calls(reader, layer)
    constructor = reader.member(_instance(layer).lineage, "__init__", _instance(layer))
    functions = [constructor, *reader.called.values()]
    excerpts = [
        _excerpt(function, function.node, reader)
        for function in functions
        if isinstance(function, Function) and isinstance(function.node, cst.FunctionDef)
    ]
    own_config = _instance(layer).attributes.get("config")
    owner = own_config if isinstance(own_config, Instance) else config
    return Facts(excerpts=excerpts, config=_settings(target, reader, config, owner, excerpts))


def _instance(layer: Layer) -> Instance:
    return next(iter(layer.variants.values()))


def _settings(
    target: Target, reader: Reader, root: Instance, owner: Instance, excerpts: list[Excerpt]
) -> list[Setting]:
    prefix = [name for name, value in root.attributes.items() if value is owner][:1]
    keys = (configs.stored_name(reader, owner, key) for e in excerpts for key in keys_read(e.code))
    values = {key: reader.attribute(owner, key) for key in keys}
    return [setting(target, [*prefix, key], v) for key, v in values.items() if is_data(v)]


def _excerpt(function: Function, tree: cst.FunctionDef, reader: _NotingReader) -> Excerpt:
    owner: Class | None = function.owner
    names = [*([owner.name] if owner else []), tree.name.value]
    file = function.scope.file
    return excerpt(".".join(names), tree, reader, _credit(file), _line(file, names))


def _credit(file: SourceFile) -> Credit:
    if not file.shipped:
        return credit_for(None, "", file.label, file.text)
    path = f"{file.package.replace('.', '/')}/{file.label}"
    return credit_for("transformers", version("transformers"), path, file.text)


def _line(file: SourceFile, names: list[str]) -> int:
    found: Any = abstract_tree(file)
    for name in names:
        definitions = (n for n in ast.walk(found) if isinstance(n, ast.ClassDef | ast.FunctionDef))
        found = next((node for node in definitions if node.name == name), found)
    return int(getattr(found, "lineno", 1))
