"""Finds a model's class, follows its constructor, and describes each layer as an operation."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.custom_code import config_reference, model_reference
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.inputs.shipped import GENERATING_HEADS, model_class_name, model_types
from iron_analyze.registry.operation import Operation
from iron_analyze.source import configs
from iron_analyze.source.files import SourceFiles, module_name, shipped_class, shipped_classes
from iron_analyze.source.folding import OutOfSteps
from iron_analyze.source.kinds import guess
from iron_analyze.source.layers import (
    Layer,
    forward_of,
    has_repeated_children,
    list_layers,
    recorded_calls,
)
from iron_analyze.source.library import UNRESOLVED
from iron_analyze.source.reader import MAX_STEPS, Reader
from iron_analyze.source.same_code import same_as
from iron_analyze.source.values import Class, SourceFile, options_of


def take_inventory(source: ModelSource) -> tuple[str, tuple[Operation, ...], tuple[str, ...]]:
    """The architecture's name, one operation for each distinct layer, and notes."""
    reader = Reader(SourceFiles(source.custom_code))
    notes: list[str] = []
    try:
        model_class, _, layers = build_layers(reader, source, notes)
        find_twin = functools.cache(same_as)
        described = [_operation(reader, layer, find_twin, source) for layer in layers]
    except (OutOfSteps, RecursionError) as error:
        raise IronAnalyzeError(
            f"the code of {source.name} is too long or too deeply nested to follow "
            f"(the limit is {MAX_STEPS:,} steps)",
            "check the layer and expert counts in its config",
        ) from error
    if not all(layer.certain for layer in layers):
        notes.append("Some layers depend on values that the source does not settle; see remarks.")
    return model_class.name, tuple(filter(None, described)), tuple(notes)


def build_layers(
    reader: Reader, source: ModelSource, notes: list[str]
) -> tuple[Class, Any, list[Layer]]:
    """The model's class, its config, and the layers that its constructor would build."""
    find_classes = _custom_classes if source.custom_code else _shipped_classes
    model_class, config_class = find_classes(reader, source, notes)
    config = configs.make_config(reader, config_class, copy.deepcopy(dict(source.config)))
    return model_class, config, list_layers(reader, reader.instantiate(model_class, [config], {}))


def _custom_classes(reader: Reader, source: ModelSource, notes: list[str]) -> tuple[Class, object]:
    model = model_reference(source.config)
    model_class = options_of(reader.imported(f"{module_name(model.file)}.{model.name}"))[0]
    if not isinstance(model_class, Class):
        raise IronAnalyzeError(
            f"{source.name}: {model.file} defines no class {model.name}",
            "correct auto_map in the config, or fetch the file that belongs with it",
        )
    if config := config_reference(source.config):
        config_class = reader.imported(f"{module_name(config.file)}.{config.name}")
    else:
        config_class = reader.member(model_class.lineage, "config_class", model_class)
    if not isinstance(config_class, Class):
        notes.append("The config's class was not found, so its defaults are not known.")
    return model_class, config_class


def _shipped_classes(reader: Reader, source: ModelSource, notes: list[str]) -> tuple[Class, object]:
    model_type = source.config.get("model_type", "")
    if model_type not in model_types():
        raise IronAnalyzeError(
            f"{source.name} has no code to read", "pass the folder that holds its Python files"
        )
    config_class = configs.config_class(reader, model_type)
    stated = source.config.get("architectures") or []
    # BERT and its kin are listed as causal models too, but are encoders.
    is_encoder = model_class_name(model_type, "MODEL_FOR_MASKED_LM_MAPPING_NAMES")
    tables = [*(() if is_encoder else GENERATING_HEADS), "MODEL_MAPPING_NAMES"]
    heads = [name for table in tables if (name := model_class_name(model_type, table))]
    named = [dotted for name in [*stated, *heads] if (dotted := shipped_class(name, model_type))]
    model_class = reader.imported(named[0]) if named else None
    if not isinstance(model_class, Class):
        model_class = _class_taking(reader, model_type, config_class)
    if model_class is None:
        raise IronAnalyzeError(
            f"transformers has no model class for {model_type}, only a config",
            "pass the model that it is a part of",
        )
    if model_class.name not in stated:
        notes.append(f"The config names no class of transformers; {model_class.name} was assumed.")
    return model_class, config_class


def _class_taking(reader: Reader, model_type: str, config_class: object) -> Class | None:
    """For a type in no auto table: the last model in its file that takes its config."""
    found = None
    for dotted in shipped_classes(model_type):
        cls = reader.imported(dotted)
        if not isinstance(cls, Class) or not any(b.name == "PreTrainedModel" for b in cls.lineage):
            continue
        constructor = reader.member([cls], "__init__", cls)
        parameters = constructor.node.params.params[1:2] if hasattr(constructor, "node") else []
        annotations = [p.annotation.annotation for p in parameters if p.annotation]
        stated = [reader.evaluate(annotation, cls.scope) for annotation in annotations]
        stated.append(reader.member([cls], "config_class", cls))
        if parameters and any(candidate is config_class for candidate in stated):
            found = found if found and "For" in cls.name else cls
    return found


def _operation(
    reader: Reader,
    layer: Layer,
    find_twin: Callable[[SourceFile, str], str | None],
    source: ModelSource,
) -> Operation | None:
    """None for an object that computes nothing, such as a list of layers or a dropout."""
    forward = forward_of(reader, layer)
    found = guess(recorded_calls(reader, layer), has_repeated_children(layer))
    concern = (
        "is built by code that cannot be followed" if layer.cls == UNRESOLVED else found.concern
    )
    if not (forward or found.calls or concern):
        return None

    twin = None
    if forward and (owner := forward.owner):
        borrowed = owner.scope.file.shipped and source.custom_code
        twin = owner.name if borrowed else find_twin(owner.scope.file, owner.name)
    remarks = [f"likely gap: {concern}"] if concern else []
    if twin:
        remarks.append(f"same code as {twin}")
    elif not concern:
        plain = "calls only common operations" if found.calls else "only calls other layers"
        remarks.append(plain if forward else "a standard layer")
    if not layer.certain:
        remarks.append("whether and how often it is built is not settled")
    return Operation(
        kind=found.kind,
        attributes={"calls": list(found.calls), "same_as": twin, "likely_gap": bool(concern)},
        layer=layer.cls.name,
        path=layer.path,
        count=layer.count,
        placement="unknown",
        remark="; ".join(remarks),
    )
