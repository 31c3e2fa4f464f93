"""From the object that a model's constructor would build to a list of its distinct layers."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from iron_analyze.source.library import UNRESOLVED
from iron_analyze.source.reader import Reader
from iron_analyze.source.values import (
    TENSOR,
    UNKNOWN,
    Class,
    External,
    Function,
    Instance,
    options_of,
)

#: Inference passes none of these.
_TRAINING_INPUTS = re.compile(r".*labels?|.*_positions|return_loss")


@dataclass
class Layer:
    """All the layers of one class at one path, with `*` for indices."""

    path: str
    cls: Class | External
    count: int = 0
    #: False if a branch or loop that the config does not decide builds it.
    certain: bool = True
    #: One instance for each way in which these layers are set up.
    variants: dict[Any, Instance] = field(default_factory=dict)


def list_layers(reader: Reader, model: Instance) -> list[Layer]:
    """The model and the layers in it, in the order in which they are built."""
    layers: dict[tuple[str, Class | External], Layer] = {}

    def visit(instance: Instance, path: str, count: int, ancestors: tuple[Instance, ...]) -> None:
        reader.folder.spend(1 + len(instance.attributes) + len(instance.items or ()))
        layer = layers.setdefault((path, instance.cls), Layer(path, instance.cls))
        layer.count += count
        layer.certain &= instance.doubt == 0
        layer.variants.setdefault(_switches(instance), instance)
        for (name, child), times in Counter(_children(instance)).items():
            if child is not instance and child not in ancestors:
                visit(child, f"{path}.{name}".lstrip("."), count * times, (*ancestors, instance))

    visit(model, "", 1, ())
    return list(layers.values())


def forward_of(reader: Reader, layer: Layer) -> Function | None:
    """The layer's `forward`, if its source is at hand."""
    instance = next(iter(layer.variants.values()))
    found = reader.member(instance.lineage, "forward", instance)
    return found if isinstance(found, Function) else None


def recorded_calls(reader: Reader, layer: Layer) -> list[str]:
    """What the layer's `forward` calls under this config, leaving out the layers inside it."""
    reader.calls = {}
    try:
        for instance in layer.variants.values():
            for forward in options_of(reader.attribute(instance, "forward")):
                if isinstance(forward, Function):
                    reader.call_function(forward, [], _inputs(forward))
                else:
                    reader.calls.update(dict.fromkeys(_external_calls(instance)))
        return list(reader.calls)
    finally:
        reader.calls = None


def has_repeated_children(layer: Layer) -> bool:
    """Whether it holds a list of like layers, as experts are kept."""
    return any(
        isinstance(child.items, list) and len(child.items) > 1
        for instance in layer.variants.values()
        for _, child in _children(instance)
    )


def _external_calls(instance: Instance) -> Iterator[str]:
    for base in instance.external_bases if instance.items is None else ():
        if base.package == "transformers":
            # GPT-2's Conv1D is a linear layer with its weight transposed.
            yield from ["linear"] if base.name == "Conv1D" else []
        elif base.package == "torch":
            yield base.name.lower()
        elif base != UNRESOLVED and base.package not in ("builtins", "abc", "typing"):
            yield base.dotted


def _inputs(forward: Function) -> dict[str, Any]:
    """Required inputs and those that default to None may be tensors; flags keep their default."""
    inputs: dict[str, Any] = {}
    for parameter in forward.node.params.params[1:]:
        name = parameter.name.value
        if _TRAINING_INPUTS.fullmatch(name):
            inputs[name] = None
        elif parameter.default is None:
            inputs[name] = TENSOR
        elif getattr(parameter.default, "value", "") == "None":
            inputs[name] = TENSOR if re.search("states|embeds|values|features", name) else UNKNOWN
    return inputs


def _children(instance: Instance) -> Iterator[tuple[str, Instance]]:
    items = instance.items or {}
    members = items.items() if isinstance(items, dict) else (("*", item) for item in items)
    for name, value in [*instance.attributes.items(), *members]:
        for option in options_of(value):
            if isinstance(option, Instance) and not option.is_config:
                yield "*" if str(name).isdigit() else str(name), option


def _switches(instance: Instance) -> tuple[Any, ...]:
    """The settings that can send `forward` down different branches."""
    return tuple(
        (name, value)
        for name, value in instance.attributes.items()
        if value is None or isinstance(value, bool | str | External)
    )
