"""The little that a scan must know about Python's built-ins, torch and transformers."""

import sys
from typing import TYPE_CHECKING, Any

from iron_analyze.inputs.shipped import model_class_name
from iron_analyze.source import configs
from iron_analyze.source.files import shipped_class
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
)
from iron_analyze.source.vocabulary import SIZE_QUERIES, TENSOR_METHODS

if TYPE_CHECKING:
    from iron_analyze.source.reader import Reader

#: Stands for a layer that some constructor makes from code which cannot be followed.
UNRESOLVED = External("unresolved")
_CONTAINERS = {"ModuleList": list, "Sequential": list, "ModuleDict": dict}
_AUTO_TABLES = {
    "AutoModel": "MODEL_MAPPING_NAMES",
    "AutoModelForCausalLM": "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    "AutoModelForSeq2SeqLM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES",
    "AutoModelForImageTextToText": "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES",
    "AutoBackbone": "MODEL_FOR_BACKBONE_MAPPING_NAMES",
}
_PLAIN_TYPES = {f"builtins.{t.__name__}": t for t in (bool, int, float, str, list, tuple, dict)} | {
    "collections.abc.Iterable": (list, tuple, dict, str),
    "collections.abc.Sequence": (list, tuple, str),
    "numbers.Number": (int, float),
}
_KEEP_RECEIVER = {"to", "eval", "float", "half", "bfloat16", "cuda", "requires_grad_"}
_INHERITED_METHODS = {"add_module", "register_buffer", "register_parameter", *_KEEP_RECEIVER}
_CONTAINER_METHODS = {"append", "extend", "insert", "update", "items", "keys", "values"}
_PURE_PACKAGES = {*sys.stdlib_module_names, "numpy", "packaging"}


def inherited_attribute(owner: Instance, name: str) -> Any:
    """An attribute that an object has from a base class whose source is not read."""
    if name == "__class__":
        return owner.cls
    if owner.is_config:
        if name in ("get_text_config", "to_dict"):
            return Method(owner, name)
        return configs.BASE_DEFAULTS.get(name, MISSING)
    if name in ("training", "gradient_checkpointing"):
        return False
    if name in _INHERITED_METHODS or (owner.items is not None and name in _CONTAINER_METHODS):
        return Method(owner, name)
    return TENSOR if name in ("weight", "bias") and isinstance(owner.cls, External) else MISSING


def initialise_base(
    reader: "Reader", instance: Instance, args: list[Any], kwargs: dict[str, Any]
) -> None:
    """What the constructor of an object's external base does."""
    names = [base.name for base in instance.external_bases]
    container = next((_CONTAINERS[name] for name in names if name in _CONTAINERS), None)
    if instance.is_config:
        configs.initialise(reader, instance, kwargs)
    elif container:
        spread = "Sequential" in names and not (args and isinstance(args[0], dict))
        members = args if spread else next(iter([*args, *kwargs.values()]), container())
        instance.items = container()
        if isinstance(members, list | tuple | dict):
            instance.items = dict(members) if isinstance(members, dict) else list(members)
    elif "PreTrainedModel" in names:
        instance.attributes["config"] = next(iter(args), kwargs.get("config", UNKNOWN))


def item(reader: "Reader", table: External, key: Any) -> Any:
    """An entry of one of transformers' tables."""
    if table.name == "CONFIG_MAPPING":
        return configs.config_class(reader, key)
    if table.name in ("ACT2FN", "ACT2CLS"):
        return External(f"torch.{key if isinstance(key, str) else 'activation'}")
    if table.name == "ALL_ATTENTION_FUNCTIONS":
        return External("torch.scaled_dot_product_attention")
    return UNKNOWN


def call_external(
    reader: "Reader", callee: External, args: list[Any], kwargs: dict[str, Any], scope: Scope
) -> Any:
    """The result of calling something whose source is not read."""
    first = args[0] if args else UNKNOWN
    if callee.dotted in ("copy.copy", "copy.deepcopy"):
        return _copy(reader, first)
    if callee.dotted == "functools.partial":
        return first
    if callee.package == "builtins":
        return _call_builtin(reader, callee, args, kwargs, scope)
    if callee.package in _PURE_PACKAGES:
        return reader.folder.function(callee.dotted, args, kwargs)
    if callee.package == "transformers" and callee.name != "Conv1D":
        return _call_transformers(reader, callee, args, kwargs, scope)
    if callee.dotted.startswith("torch.") and callee.name in ("skip_init", "checkpoint"):
        return reader.call(first, args[1:], kwargs, scope)
    if callee.name in ("weight_norm", "spectral_norm"):
        return first
    is_torch = callee.package == "torch"
    is_layer = callee.name[:1].isupper() and callee.name not in ("Parameter", "Buffer")
    if reader.calls is not None:
        reader.record(callee.name.lower().rstrip("_") if is_torch else callee.dotted)
    elif (is_layer and ".nn." in callee.dotted) or not is_torch:
        instance = Instance(callee, reader.doubt)
        initialise_base(reader, instance, args, kwargs)
        if is_layer or "model" in callee.name:
            return instance
        return call_unknown(reader, args, kwargs)
    elif callee.dotted.count(".") == 1 and not args and not kwargs:
        # An activation class from ACT2CLS.
        return callee
    return UNKNOWN if callee.name in SIZE_QUERIES else TENSOR


def call_method(
    reader: "Reader", method: Method, args: list[Any], kwargs: dict[str, Any], scope: Scope
) -> Any:
    """The result of a method that has no source."""
    receiver, name = method.receiver, method.name
    if isinstance(receiver, Opaque):
        if name.rstrip("_") in TENSOR_METHODS:
            reader.record(name.rstrip("_"))
            return TENSOR
        return UNKNOWN if name in SIZE_QUERIES else receiver
    if isinstance(receiver, Class):
        if name in ("_from_config", "from_config"):
            return reader.instantiate(receiver, args[:1] or [kwargs.get("config", UNKNOWN)], {})
        if name == "from_dict" and args and isinstance(args[0], dict):
            return reader.instantiate(receiver, [], {str(k): v for k, v in args[0].items()})
        if name == "apply":
            return reader.call(reader.attribute(receiver, "forward"), [UNKNOWN, *args], {}, scope)
        return call_unknown(reader, args, kwargs)
    if not isinstance(receiver, Instance):
        return reader.folder.method(receiver, name, args, kwargs)

    match name, args:
        case "__init__", _:
            initialise_base(reader, receiver, args, kwargs)
        case "__post_init__", _ if receiver.is_config:
            configs.finish(reader, receiver, kwargs)
        case "add_module", [key, layer]:
            reader.set_attribute(receiver, key if isinstance(key, str) else "*", layer)
        case "register_buffer" | "register_parameter", [str(key), value, *_]:
            reader.set_attribute(receiver, key, None if value is None else TENSOR)
        case "get_text_config", _:
            return receiver.attributes.get("text_config") or receiver
        case "to_dict", _:
            return dict(receiver.attributes)
        case "forward", _:
            for base in receiver.external_bases:
                reader.record(base.name.lower() if base.package == "torch" else "")
            return TENSOR
        case _ if receiver.items is not None and name in _CONTAINER_METHODS:
            return reader.folder.method(receiver.items, name, args, kwargs)
    return receiver if name in _KEEP_RECEIVER else UNKNOWN


def call_unknown(reader: "Reader", args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A call of something unresolved. Given a config in a constructor, it makes a layer."""
    given = [*args, *kwargs.values()]
    if reader.calls is None and any(isinstance(v, Instance) and v.is_config for v in given):
        return Instance(UNRESOLVED, reader.doubt)
    return TENSOR if any(value is TENSOR for value in given) else UNKNOWN


def _call_transformers(
    reader: "Reader", callee: External, args: list[Any], kwargs: dict[str, Any], scope: Scope
) -> Any:
    owner = callee.dotted.split(".")[-2] if "." in callee.dotted else ""
    first = args[0] if args else kwargs.get("config", UNKNOWN)
    match callee.name:
        case "SubConfigSpec":
            return dict(zip(("config_class", "model_type"), args, strict=False)) | kwargs
        case "get_interface" if len(args) == 2:
            return args[1]
        case "get_activation":
            return item(reader, External("ACT2FN"), first)
        case "apply_chunking_to_forward":
            return reader.call(first, args[3:], {}, scope)
        case "for_model":
            cls = configs.config_class(reader, first if args else kwargs.get("model_type"))
            return configs.make_config(reader, cls, kwargs)
        case "from_config" if owner.startswith("Auto"):
            return _auto_model(reader, owner, first)
        case "load_backbone":
            return _auto_model(reader, "AutoBackbone", reader.attribute(first, "backbone_config"))
        case "from_pretrained" if reader.calls is None:
            return Instance(UNRESOLVED, reader.doubt)
        case "__init__" if isinstance(first, Instance):
            initialise_base(reader, first, args[1:], kwargs)
    return TENSOR if any(value is TENSOR for value in args) else UNKNOWN


def _auto_model(reader: "Reader", auto_class: str, config: Any) -> Instance:
    model_type = reader.attribute(config, "model_type")
    if isinstance(model_type, str) and auto_class in _AUTO_TABLES:
        name = model_class_name(model_type, _AUTO_TABLES[auto_class])
        dotted = name and shipped_class(name, model_type)
        if dotted and isinstance(cls := reader.imported(dotted), Class):
            return reader.instantiate(cls, [config], {})
    return Instance(UNRESOLVED, reader.doubt)


def _call_builtin(
    reader: "Reader", callee: External, args: list[Any], kwargs: dict[str, Any], scope: Scope
) -> Any:
    match callee.name, args:
        case "super", [Class() as owner, receiver]:
            return Super(receiver, owner)
        case "super", _ if scope.function and scope.function.owner:
            parameters = scope.function.node.params.params
            receiver = reader.lookup(parameters[0].name.value, scope) if parameters else UNKNOWN
            return Super(receiver, scope.function.owner)
        case "getattr", [owner, str(name), *default]:
            found = reader.attribute(owner, name)
            return next(iter(default), UNKNOWN) if found is MISSING else found
        case "hasattr", [owner, str(name)] if not isinstance(owner, Opaque | Either | External):
            return reader.attribute(owner, name) is not MISSING
        case "setattr", [owner, str(name), value]:
            reader.set_attribute(owner, name, value)
        case "isinstance", [value, classes]:
            return _is_instance(value, classes)
    collections = [a.items if isinstance(a, Instance) and a.items else a for a in args]
    return reader.folder.function(callee.dotted, collections, kwargs)


def _is_instance(value: Any, classes: Any) -> Any:
    if isinstance(value, Opaque | Either | External | Method | Function):
        return UNKNOWN
    answers: set[bool | None] = set()
    for cls in classes if isinstance(classes, tuple) else (classes,):
        if isinstance(cls, External) and cls.dotted in _PLAIN_TYPES:
            answers.add(isinstance(value, _PLAIN_TYPES[cls.dotted]))
        elif not isinstance(cls, Class | External):
            answers.add(None)
        elif not isinstance(value, Instance):
            answers.add(False)
        elif isinstance(cls, Class):
            answers.add(cls in value.lineage)
        else:
            answers.add(cls.name in [base.name for base in value.external_bases] or None)
    return True in answers or (UNKNOWN if None in answers else False)


def _copy(reader: "Reader", value: Any) -> Any:
    if isinstance(value, Instance):
        return Instance(value.cls, reader.doubt, dict(value.attributes), value.items)
    if isinstance(value, list | dict):
        return reader.folder.method(value, "copy", [], {})
    return value
