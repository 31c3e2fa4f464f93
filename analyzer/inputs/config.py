"""From a parsed config to one that is safe to build, or a message that says what it is instead."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.limits import MAX_NESTING, check_sizes
from iron_analyze.inputs.shipped import model_types, transformers_version

#: transformers would import, or download, what these keys name.
_IMPLEMENTATION_KEY = re.compile(
    r"_?(attn|attention|experts)_impl(ementation)?(_internal|_autoset)?"
    r"|_?(use_kernels|kernel_config|kernel_mapping|allow_all_kernels|flash_attn_2_enabled)"
)
_TAGGED_FLOATS = [{"__float__": name} for name in ("Infinity", "-Infinity", "NaN")]
_USE_THE_ORIGINAL = "pass the transformers model that it was made from (see its model card)"


def clean_config(name: str, raw: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A checked copy of a config without the keys that choose kernels, and notes on it."""
    dropped: set[str] = set()

    def copy(value: Any, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise IronAnalyzeError(
                f"{name}: the config is nested more than {MAX_NESTING} levels deep",
                "check that this is the model's config.json",
            )
        if isinstance(value, list | tuple):
            return [copy(member, depth + 1) for member in value]
        if not isinstance(value, Mapping):
            return value
        if value in _TAGGED_FLOATS:
            return float(value["__float__"])
        kept = {}
        for key, member in value.items():
            if not _IMPLEMENTATION_KEY.fullmatch(str(key)):
                kept[str(key)] = copy(member, depth + 1)
            elif member not in (None, False, "eager", "sdpa") and not key.endswith("autoset"):
                dropped.add(key)
        return kept

    config: dict[str, Any] = copy(raw, 0)
    _check_identity(name, config)
    check_sizes(name, config)
    # AutoConfig makes the same change: only the Ministral code reads `layer_types`.
    if config.get("model_type") == "mistral" and "layer_types" in config:
        config["model_type"] = "ministral"
    notes = [f"The config's {key} was ignored: it does not change the result." for key in dropped]
    return config, sorted(notes)


def nearest_types(text: str, cutoff: float = 0.6) -> list[str]:
    """The shipped model types that are spelled most like `text`."""
    return difflib.get_close_matches(text.lower()[:100], sorted(model_types()), 3, cutoff)


def no_config_error(name: str, files: Sequence[str]) -> IronAnalyzeError:
    """Say what a folder with these files, none of them its config, holds instead."""
    parts = [file.partition("/")[0] for file in files if file.endswith("/config.json")]
    if "model_index.json" in files:
        encoders = [part for part in parts if "encoder" in part] or ["text_encoder"]
        return IronAnalyzeError(
            f"{name} is a diffusers pipeline, not a transformers model",
            f"pass one of its transformers parts, such as {name}/{encoders[0]}",
        )
    if any(file.lower().endswith(".gguf") for file in files):
        return gguf_error(name)
    if "params.json" in files:
        return _params_error(name)
    hint = "pass the folder that holds the model's config.json"
    if parts:
        hint = f"pass one of its subfolders, such as {name}/{parts[0]}"
    return IronAnalyzeError(f"{name} has no config.json", hint)


def gguf_error(name: str) -> IronAnalyzeError:
    """The refusal of llama.cpp's format."""
    return IronAnalyzeError(f"{name} is in GGUF format, with no config.json", _USE_THE_ORIGINAL)


def _params_error(name: str) -> IronAnalyzeError:
    return IronAnalyzeError(
        f"{name} is in Mistral's or Meta's own format (params.json)",
        "pass the transformers version of the model, which has a config.json",
    )


def _check_identity(name: str, config: Mapping[str, Any]) -> None:
    for key, expected, description in (
        ("model_type", str, "text"),
        ("architectures", list, "a list of class names"),
        ("auto_map", dict, "an object"),
    ):
        value = config.get(key)
        names = value if isinstance(value, list) else []
        if not isinstance(value, expected | None) or not all(isinstance(n, str) for n in names):
            raise IronAnalyzeError(f"{name}: {key} must be {description}", "correct the config")

    model_type = config.get("model_type")
    if model_type in model_types() or config.get("auto_map"):
        return
    if "_diffusers_version" in config or "_class_name" in config:
        raise IronAnalyzeError(
            f"{name} is a diffusers config, not a transformers model",
            "pass one of the pipeline's transformers parts, such as its text_encoder folder",
        )
    if model_type:
        similar = nearest_types(model_type, cutoff=0.8)
        raise IronAnalyzeError(
            f"{name}: transformers {transformers_version()} has no model type {model_type!r}",
            "if the model is newer than that, run `pip install --upgrade transformers`"
            + (f"; similar types: {', '.join(similar)}" if similar else ""),
        )
    if {"dim", "n_layers"} <= config.keys():
        raise _params_error(name)
    if "pretrained_cfg" in config:
        raise IronAnalyzeError(
            f"{name} is a timm model, whose layers transformers does not define",
            "pass a transformers model of the same family, such as microsoft/resnet-50",
        )
    raise IronAnalyzeError(
        f"{name} has no model_type, so it is not a transformers config",
        'pass the model\'s config.json, or add the key, as in "model_type": "llama"',
    )
