"""Collects, as text, the Python files of a model that transformers does not ship."""

import importlib.util
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.files import ModelFiles, read_bytes
from iron_analyze.inputs.hub import HubFiles
from iron_analyze.inputs.hub_address import HubAddress
from iron_analyze.inputs.limits import MAX_SOURCE_BYTES, MAX_SOURCE_FILES, refuse_oversized

_REFERENCE = re.compile(r"(?:([\w.-]+/[\w.-]+)--)?([\w-]+(?:[./][\w-]+)*)\.(\w+)")
_RELATIVE_IMPORT = re.compile(
    r"^[ \t]*from[ \t]+(\.+)([\w.]*)[ \t]+import[ \t]*(\([^()]*\)|.*)", re.MULTILINE
)
_PREFERRED_HEADS = ("AutoModelForCausalLM", "AutoModelForImageTextToText", "AutoModel")


@dataclass(frozen=True)
class ClassReference:
    """One entry of `auto_map`. `repo` is set when the code lives in another repository."""

    repo: str | None
    file: str
    name: str


def model_reference(config: Mapping[str, Any]) -> ClassReference:
    """The custom class to analyse: the config's architecture, or else its most usual head."""
    heads = [head for head in config.get("auto_map") or {} if head.startswith("AutoModel")]
    if not heads:
        raise IronAnalyzeError(
            f"transformers has no model type {config.get('model_type')!r}, "
            "and the config's auto_map names no model class",
            "add an AutoModel entry to auto_map, or run `pip install --upgrade transformers`",
        )
    ordered = [head for head in _PREFERRED_HEADS if head in heads] + heads
    references = [_reference(config, head) for head in ordered]
    architectures = config.get("architectures") or ()
    return next((found for found in references if found.name in architectures), references[0])


def config_reference(config: Mapping[str, Any]) -> ClassReference | None:
    """The custom config class, if `auto_map` names one."""
    return _reference(config, "AutoConfig") if "AutoConfig" in config["auto_map"] else None


def read_custom_code(
    name: str, config: Mapping[str, Any], files: ModelFiles | None
) -> tuple[dict[str, str], Path, list[str]]:
    """The text of the model's and config's files and what they import; their folder; notes."""
    model = model_reference(config)
    if model.repo and not (files and files.find(model.file)):
        files = HubFiles(HubAddress(model.repo))
    pending = [found.file for found in (model, config_reference(config)) if found]
    if files is None or not (model_path := files.find(model.file)):
        raise IronAnalyzeError(
            f"{name} needs its own code, and {model.file} is missing",
            f"put {' and '.join(dict.fromkeys(pending))} beside config.json, "
            "or pass the model's Hub id",
        )

    code: dict[str, str] = {}
    absent = []
    total_bytes = 0
    for file in pending:
        path = files.find(file) or files.find(file.removesuffix(".py") + "/__init__.py")
        if path is None:
            absent.append(file)
            continue
        content = read_bytes(path, f"{name}: {file}", MAX_SOURCE_BYTES)
        total_bytes += len(content)
        refuse_oversized(f"the code of {name}", total_bytes, MAX_SOURCE_BYTES)
        if path.name == "__init__.py":
            file = file.removesuffix(".py") + "/__init__.py"
        code[file] = _decode(f"{name}: {file}", content)
        for imported in _imported_files(file, code[file]):
            if imported not in pending:
                pending.append(imported)
            if len(pending) > MAX_SOURCE_FILES:
                raise IronAnalyzeError(
                    f"the code of {name} imports more than {MAX_SOURCE_FILES} files of its own",
                    "remove the imports that the model does not need",
                )
    notes = [f"The model's code refers to {file}, which is missing." for file in absent]
    return code, model_path.parents[model.file.count("/")].absolute(), notes


def _reference(config: Mapping[str, Any], head: str) -> ClassReference:
    entry = config["auto_map"][head]
    match = _REFERENCE.fullmatch(entry) if isinstance(entry, str) else None
    if match is None:
        raise IronAnalyzeError(
            f"auto_map.{head} must have the form module.Class, but is {str(entry)[:80]!r}",
            "correct that key in the config",
        )
    return ClassReference(match[1], match[2].replace(".", "/") + ".py", match[3])


def _decode(label: str, content: bytes) -> str:
    try:
        return importlib.util.decode_source(content)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise IronAnalyzeError(f"{label} is not UTF-8 text", "save it as UTF-8") from error


def _imported_files(file: str, text: str) -> Iterator[str]:
    """The files that `from .x import y` and `from . import x` name, within the model's folder."""
    for dots, module, names in _RELATIVE_IMPORT.findall(text):
        modules = [module] if module else re.findall(r"(?:^|[(,])\s*(\w+)", names)
        for imported in modules:
            steps = [*[".."] * (len(dots) - 1), *imported.split(".")]
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), *steps))
            if not path.startswith(".."):
                yield f"{path}.py"
