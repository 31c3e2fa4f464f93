"""Follows names, attributes and calls through the source, giving the objects it would build."""

import builtins
from dataclasses import replace
from typing import Any

import libcst as cst

from iron_analyze.source import configs, library
from iron_analyze.source.files import SourceFiles, parse, shipped_class
from iron_analyze.source.folding import Folder
from iron_analyze.source.statements import Statements
from iron_analyze.source.values import (
    MISSING,
    TENSOR,
    UNKNOWN,
    Class,
    Either,
    External,
    Function,
    Instance,
    Method,
    Opaque,
    Scope,
    Super,
    identity,
    merge,
)

#: About five times what the largest model of transformers takes.
MAX_STEPS = 2_000_000
_MAX_CALL_DEPTH = 40
_TENSOR_FACTS = {"shape", "dtype", "device", "ndim", "requires_grad", "is_cuda"}
_TENSOR_VIEWS = {"T", "mT", "data", "real", "imag", "last_hidden_state", "pooler_output"}


class Reader(Statements):
    """Reads one model's source. Nothing is imported, compiled or run."""

    def __init__(self, files: SourceFiles) -> None:
        super().__init__(Folder(MAX_STEPS))
        self._files = files
        self._scopes: dict[str, Scope | None] = {}
        self._imports: dict[str, Any] = {}
        self._active: list[cst.CSTNode] = []
        #: Layers made from the same arguments are made once, until a config changes.
        self._made: dict[tuple[Any, ...], tuple[Instance, Any]] = {}

    def imported(self, dotted: str) -> Any:
        """What a dotted name stands for: its definition if that is at hand, else an `External`."""
        if dotted not in self._imports:
            self._imports[dotted] = External(dotted)
            module, _, name = dotted.rpartition(".")
            if scope := self._module_scope(module):
                if (found := self._find_name(name, scope)) is not MISSING:
                    self._imports[dotted] = found
            elif _may_be_exported_model(module, name) and (home := shipped_class(name)):
                self._imports[dotted] = self.imported(home)
        return self._imports[dotted]

    def lookup(self, name: str, scope: Scope) -> Any:
        found = self._find_name(name, scope)
        if found is MISSING:
            return External(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN
        return found

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case Instance():
                return self._instance_attribute(owner, name)
            case Opaque():
                if name in _TENSOR_FACTS:
                    return UNKNOWN
                return owner if name in _TENSOR_VIEWS else Method(owner, name)
            case External():
                return self.imported(f"{owner.dotted}.{name}")
            case Class():
                found = self.member(owner.lineage, name, owner)
                return Method(owner, name) if found is MISSING else found
            case Super():
                lineage = getattr(owner.receiver, "lineage", [])
                later = lineage[lineage.index(owner.owner) + 1 :] if owner.owner in lineage else []
                found = self.member(later, name, owner.receiver)
                return Method(owner.receiver, name) if found is MISSING else found
            case Either():
                found = [self.attribute(o, name) for o in owner.options if o is not None]
                return merge(*(UNKNOWN if value is MISSING else value for value in found))
            case Method():
                return Method(UNKNOWN, name)
        return Method(owner, name) if hasattr(owner, name) else MISSING

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if not isinstance(owner, Instance):
            return
        if owner.is_config:
            name = configs.stored_name(self, owner, name)
            self._made.clear()
        if self.doubt > owner.doubt and (old := self.attribute(owner, name)) is not MISSING:
            value = value if isinstance(old, Method) else merge(old, value)
        owner.attributes[name] = value

    def item(self, collection: Any, key: Any) -> Any:
        if isinstance(collection, Instance) and collection.items is not None:
            collection = collection.items
        if isinstance(collection, External):
            return library.item(self, collection, key)
        if not isinstance(collection, list | tuple | dict | str):
            return TENSOR if collection is TENSOR else UNKNOWN
        if isinstance(key, Opaque | Method) and collection and not isinstance(collection, str):
            self.folder.spend(len(collection))
            return merge(*(collection.values() if isinstance(collection, dict) else collection))
        return self.folder.item(collection, key)

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any], scope: Scope) -> Any:
        match callee:
            case Function():
                return self.call_function(callee, args, kwargs)
            case Class():
                return self.instantiate(callee, args, kwargs)
            case External():
                return library.call_external(self, callee, args, kwargs, scope)
            case Method():
                return library.call_method(self, callee, args, kwargs, scope)
            case Either():
                with self.undecided():
                    present = [option for option in callee.options if option is not None]
                    return merge(*(self.call(option, args, kwargs, scope) for option in present))
            case Instance():
                # Each layer is read on its own, so its caller is not given its calls.
                return TENSOR
        return library.call_unknown(self, args, kwargs)

    def call_function(self, function: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if len(self._active) > _MAX_CALL_DEPTH or self._active.count(function.node) > 3:
            return UNKNOWN
        if isinstance(function.node, cst.FunctionDef):
            self.record(f"{function.node.name.value}()")
        scope = function.scope.child(self.doubt, function)
        bound = args if function.receiver is None else [function.receiver, *args]
        self._bind_parameters(function, bound, dict(kwargs), scope)
        self._active.append(function.node)
        try:
            if isinstance(function.node, cst.Lambda):
                return self.evaluate(function.node.body, scope)
            self.follow(function.node.body, scope)
        finally:
            self._active.pop()
        return merge(*scope.returned) if scope.returned else None

    def instantiate(self, cls: Class, args: list[Any], kwargs: dict[str, Any]) -> Instance:
        key = (cls, self.doubt, *map(identity, [*args, *kwargs, *kwargs.values()]))
        if key in self._made:
            return self._made[key][0]
        instance = Instance(cls, self.doubt)
        constructor = self.member(cls.lineage, "__init__", instance)
        if isinstance(constructor, Function):
            self.call_function(constructor, args, kwargs)
        else:
            library.initialise_base(self, instance, args, kwargs)
        if not instance.is_config:
            # The arguments are kept alive so that their ids are not used again.
            self._made[key] = instance, (args, kwargs)
        return instance

    def member(self, lineage: list[Class | External], name: str, receiver: Any) -> Any:
        """A member of the first class that has it, bound to `receiver` as Python would."""
        for cls in lineage:
            if not isinstance(cls, Class) or name not in self._members(cls):
                continue
            found = self._members(cls)[name]
            if not isinstance(found, Function) or "staticmethod" in found.decorators:
                return found
            if "classmethod" in found.decorators:
                return replace(found, receiver=getattr(receiver, "cls", receiver))
            if not isinstance(receiver, Instance):
                return found
            method = replace(found, receiver=receiver)
            is_property = found.decorators & {"property", "cached_property"}
            return self.call_function(method, [], {}) if is_property else method
        return MISSING

    def _instance_attribute(self, owner: Instance, name: str) -> Any:
        if owner.is_config:
            name = configs.stored_name(self, owner, name)
        if name in owner.attributes:
            return owner.attributes[name]
        found = self.member(owner.lineage, name, owner)
        return library.inherited_attribute(owner, name) if found is MISSING else found

    def _members(self, cls: Class) -> dict[str, Any]:
        if cls.members is None:
            body = cls.scope.child(self.doubt)
            cls.members = body.names
            self.follow(cls.node.body, body)
            cls.members = {
                name: replace(value, owner=cls, scope=cls.scope)
                if isinstance(value, Function) and value.scope is body
                else value
                for name, value in body.names.items()
            }
        return cls.members

    def _find_name(self, name: str, scope: Scope) -> Any:
        while name not in scope.names and scope.parent:
            scope = scope.parent
        if name in scope.names:
            found = scope.names[name]
            return self.imported(found.dotted) if isinstance(found, External) else found
        for module in scope.star_imports:
            if not isinstance(found := self.imported(f"{module}.{name}"), External):
                return found
        return MISSING

    def _module_scope(self, module: str) -> Scope | None:
        if module not in self._scopes:
            file = self._files.find(module)
            scope = self._scopes[module] = Scope(file, doubt=self.doubt) if file else None
            if scope:
                calls, self.calls = self.calls, None
                self.follow(parse(scope.file), scope)
                self.calls = calls
        return self._scopes[module]

    def _bind_parameters(
        self, function: Function, args: list[Any], kwargs: dict[str, Any], scope: Scope
    ) -> None:
        parameters = function.node.params
        positional = [*parameters.posonly_params, *parameters.params]
        for index, parameter in enumerate([*positional, *parameters.kwonly_params]):
            name = parameter.name.value
            if index < min(len(args), len(positional)):
                scope.names[name] = args[index]
            elif name in kwargs:
                scope.names[name] = kwargs.pop(name)
            elif parameter.default:
                scope.names[name] = self.evaluate(parameter.default, function.scope)
            else:
                scope.names[name] = UNKNOWN
        if isinstance(parameters.star_arg, cst.Param):
            scope.names[parameters.star_arg.name.value] = tuple(args[len(positional) :])
        if parameters.star_kwarg:
            scope.names[parameters.star_kwarg.name.value] = kwargs


def _may_be_exported_model(module: str, name: str) -> bool:
    """Whether this is `transformers.LlamaModel` or `transformers.models.llama.LlamaModel`."""
    is_package = module.startswith("transformers.models.") and module.count(".") == 2
    return (module == "transformers" or is_package) and name[:1].isupper()
