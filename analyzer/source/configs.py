"""What transformers' config base class does, so that defaults and sub-configs come out the same."""

from typing import TYPE_CHECKING, Any

from iron_analyze.inputs.shipped import config_class_name, model_types
from iron_analyze.source.files import shipped_class
from iron_analyze.source.values import MISSING, UNKNOWN, Class, External, Function, Instance

if TYPE_CHECKING:
    from iron_analyze.source.reader import Reader

BASE_DEFAULTS = {
    "_attn_implementation": "eager",
    "add_cross_attention": False,
    "chunk_size_feed_forward": 0,
    "is_decoder": False,
    "is_encoder_decoder": False,
    "num_labels": 2,
    "output_attentions": False,
    "output_hidden_states": False,
}
_BASE = External("transformers.PreTrainedConfig")
_RENAMED_LAYER_TYPES = {"mamba": "linear_attention", "attention": "full_attention"}


def config_class(reader: "Reader", model_type: Any) -> Any:
    """The config class of a shipped type."""
    if not isinstance(model_type, str) or model_type not in model_types():
        return UNKNOWN
    dotted = shipped_class(config_class_name(model_type), model_type)
    return reader.imported(dotted) if dotted else UNKNOWN


def make_config(reader: "Reader", cls: Any, values: dict[str, Any]) -> Instance:
    """A config of class `cls`; it holds only `values` if that class is not at hand."""
    if isinstance(cls, Class):
        return reader.instantiate(cls, [], values)
    return Instance(_BASE, reader.doubt, dict(values))


def stored_name(reader: "Reader", config: Instance, name: str) -> str:
    """The attribute that `name` is an alias of, or `name` itself."""
    aliases = reader.member(config.lineage, "attribute_map", config)
    alias = aliases.get(name) if isinstance(aliases, dict) else None
    return alias if isinstance(alias, str) else name


def initialise(reader: "Reader", config: Instance, values: dict[str, Any]) -> None:
    """The base constructor: fields are set, and the other keys go to `__post_init__`."""
    hook = reader.member(config.lineage, "__post_init__", config)
    if not isinstance(hook, Function):
        finish(reader, config, values)
        return
    others = {}
    for name, value in values.items():
        if reader.member(config.lineage, name, config.cls) is MISSING:
            others[name] = value
        else:
            reader.set_attribute(config, name, value)
    reader.call_function(hook, [], others)


def finish(reader: "Reader", config: Instance, values: dict[str, Any]) -> None:
    """The base `__post_init__`: the remaining keys are set and sub-configs are made."""
    for name, value in values.items():
        # A key cannot hide a property or a method.
        if not isinstance(reader.member(config.lineage, name, config.cls), Function):
            reader.set_attribute(config, name, value)
    specs = reader.member(config.lineage, "sub_configs_defaults", config)
    for name, spec in specs.items() if isinstance(specs, dict) else ():
        if isinstance(name, str):
            _make_sub_config(reader, config, name, spec)
    layer_types = config.attributes.get("layer_types")
    shipped = isinstance(config.cls, Class) and config.cls.scope.file.shipped
    if shipped and isinstance(layer_types, list) and all(type(t) is str for t in layer_types):
        config.attributes["layer_types"] = [_RENAMED_LAYER_TYPES.get(t, t) for t in layer_types]


def _make_sub_config(reader: "Reader", config: Instance, name: str, spec: Any) -> None:
    spec = spec if isinstance(spec, dict) else {"config_class": spec}
    values = config.attributes.get(name)
    if values is None and spec.get("optional") is not True:
        values = spec.get("init_kwargs") or {}
    if not isinstance(values, dict):
        return
    cls = spec.get("config_class")
    if not isinstance(cls, Class):
        cls = config_class(reader, values.get("model_type", spec.get("model_type")))
    config.attributes[name] = make_config(reader, cls, {str(k): v for k, v in values.items()})
