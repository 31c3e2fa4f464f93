"""Chooses the config and the model class that a model's files describe."""

import copy
import importlib
import json
import textwrap
from dataclasses import dataclass, replace
from typing import Any

import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.inputs.shipped import GENERATING_HEADS
from iron_analyze.scan.trace.exceptions import COMPLETIONS
from iron_analyze.scan.trace.failure import TraceError, cause_of

_CUSTOM_HEADS = ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModel")


@dataclass(frozen=True)
class Choice:
    config: PreTrainedConfig
    model_class: type[PreTrainedModel]
    notes: tuple[str, ...] = ()


def choose(source: ModelSource) -> Choice:
    """Imports the model's code, which for custom code the user must have agreed to."""
    if source.custom_code:
        return _custom(source)
    model_type = source.config["model_type"]
    completion = COMPLETIONS.get(model_type, {}) if len(source.config) == 1 else {}
    config = _config(
        CONFIG_MAPPING[model_type], replace(source, config={**source.config, **completion})
    )
    named = [name for name in config.architectures or () if isinstance(name, str)]
    for name in named:
        found: Any = getattr(transformers, name, None)
        if _is_model_for(found, config):
            return Choice(config, found)
    name = _assumed_head(config)
    why = f"transformers has no {named[0]} for this type" if named else "No architecture is named"
    notes = [f"{why}, so {name} was assumed."]
    for key, value in completion.items():
        shown = textwrap.shorten(json.dumps(value), 60, placeholder=" ...")
        notes.append(f"The type's default config does not run, so {key} was set to {shown}.")
    return Choice(config, _shipped_class(name, config), tuple(notes))


def _shipped_class(name: str, config: PreTrainedConfig) -> Any:
    """A few classes that the auto tables name are not exported."""
    modeling = type(config).__module__.replace(".configuration_", ".modeling_")
    return getattr(transformers, name, None) or getattr(importlib.import_module(modeling), name)


def _config(config_class: type[PreTrainedConfig], source: ModelSource) -> PreTrainedConfig:
    try:
        return config_class.from_dict(copy.deepcopy(dict(source.config)))
    except Exception as error:
        if source.custom_code or len(source.config) == 1 or isinstance(error, ImportError):
            raise TraceError(f"its config cannot be built: {cause_of(error)}") from error
        raise IronAnalyzeError(
            f"{source.name}: transformers rejects this config: {cause_of(error)}",
            "Correct that value, or fetch the publisher's config.json again.",
        ) from error


def _is_model_for(candidate: Any, config: PreTrainedConfig) -> bool:
    if not (isinstance(candidate, type) and issubclass(candidate, PreTrainedModel)):
        return False
    return isinstance(config, candidate.config_class or ())


def _assumed_head(config: PreTrainedConfig) -> str:
    model_type = config.model_type
    # BERT and its kin are listed as causal models too, but only act as one when told to.
    is_encoder = model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not (
        getattr(config, "is_decoder", False) or getattr(config, "is_encoder_decoder", False)
    )
    tables = [*(() if is_encoder else GENERATING_HEADS), "MODEL_MAPPING_NAMES"]
    tables += sorted(name for name in vars(modeling_auto) if name.endswith("_MAPPING_NAMES"))
    for table in tables:
        if table.startswith("MODEL_") and (names := getattr(modeling_auto, table).get(model_type)):
            return str(names if isinstance(names, str) else names[0])
    raise TraceError(f"transformers has no model of its own for the config type {model_type}")


def _custom(source: ModelSource) -> Choice:
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    classes = source.config["auto_map"]
    named = source.config.get("architectures") or ()
    heads = [reference for key, reference in classes.items() if key.startswith("AutoModel")]
    preferred = [reference for reference in heads if reference.rpartition(".")[2] in named]
    preferred += [classes[key] for key in _CUSTOM_HEADS if key in classes]
    try:
        config_class, model_class = (
            get_class_from_dynamic_module(reference.rpartition("--")[2], str(source.folder))
            for reference in (classes["AutoConfig"], [*preferred, *heads][0])
        )
    except Exception as error:
        raise TraceError(
            f"its code does not import under transformers {transformers.__version__}: "
            f"{cause_of(error)}"
        ) from error
    return Choice(_config(config_class, source), model_class)
