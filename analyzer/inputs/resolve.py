"""From a Hub id, URL, folder, config file or model type to a `ModelSource`."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.config import clean_config, gguf_error, nearest_types, no_config_error
from iron_analyze.inputs.custom_code import read_custom_code
from iron_analyze.inputs.files import FolderFiles, ModelFiles, read_json
from iron_analyze.inputs.hub import HubFiles
from iron_analyze.inputs.hub_address import HubAddress, is_url, parse_id, parse_url
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.inputs.shipped import model_types

_CONFIG = "config.json"
_ADAPTER_CONFIG = "adapter_config.json"
#: Naming one of these means the model in the same folder.
_COMPANION = re.compile(
    r".*\.(safetensors|bin|pth?|onnx|py|md)|.*\.index\.json|params\.json|model_index\.json"
    r"|(generation|tokenizer|(pre)?processor)_config\.json|tokenizer\.json"
)
#: Older quantisers wrote their settings beside the config.
_QUANTIZER_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
}
_FORMS = "pass a Hub id (owner/name), a folder, a config.json or a model type such as llama"
_MAX_ADAPTER_CHAIN = 4


def resolve(model: str | os.PathLike[str], *, refresh: bool = False) -> ModelSource:
    """Read the small files of a model. No weights are fetched and no code is run.

    `refresh` asks the Hub for the model's newest commit even if it was asked moments ago.
    """
    try:
        return _Resolver(refresh).resolve(model)
    except OSError as error:
        raise IronAnalyzeError(
            f"cannot read {str(error.filename or model)[:200]}: {error.strerror}",
            "check the path and its permissions",
        ) from error


def from_config(name: str, config_dict: Mapping[str, Any]) -> ModelSource:
    """The source for a config that is already in memory, checked as a file would be."""
    files: ModelFiles | None = None
    if config_dict.get("auto_map") and str(config_dict.get("model_type")) not in model_types():
        # Custom code can only be found where the config was loaded from.
        origin = str(config_dict.get("_name_or_path") or "")
        if origin and Path(origin).is_dir():
            files = FolderFiles(Path(origin))
        elif address := parse_id(origin):
            files = HubFiles(address)
    return _source(name, config_dict, files, None)


class _Resolver:
    def __init__(self, refresh: bool) -> None:
        self._refresh = refresh
        self._adapters_followed = 0

    def resolve(self, model: str | os.PathLike[str]) -> ModelSource:
        text = os.fspath(model)
        if not Path(text).exists():
            text = text.strip().strip("\"'")
        if not text:
            raise IronAnalyzeError("no model was named", _FORMS)
        if re.search(r"[\x00-\x1f]", text):
            raise IronAnalyzeError(f"{text!r} holds a control character", _FORMS)
        if is_url(text):
            return self._from_hub(parse_url(text))

        path = Path(os.path.expanduser(text))
        model_type = _model_type_named(text) if isinstance(model, str) else None
        if model_type and not any((path / file).is_file() for file in (_CONFIG, _ADAPTER_CONFIG)):
            return ModelSource(model_type, {"model_type": model_type})
        if path.is_dir():
            return self._from_files(_as_typed(path), FolderFiles(path), "")
        if path.exists():
            return self._from_file(path)

        address = parse_id(text) if isinstance(model, str) else None
        if address is None or address.repo.endswith((".json", ".gguf", ".safetensors")):
            raise _no_such_path(path)
        return self._from_id(address, path)

    def _from_id(self, address: HubAddress, path: Path) -> ModelSource:
        """Try the Hub for a name that may also be a mistyped type or relative path."""
        is_bare = "/" not in address.repo
        starts_in_folder = not is_bare and Path(path.parts[0]).is_dir()
        if starts_in_folder and (address.subfolder or address.file):
            raise _no_such_path(path)
        if is_bare and nearest_types(address.repo, cutoff=0.85):
            raise _no_such_type(address.repo)
        try:
            return self._from_hub(address)
        except IronAnalyzeError as error:
            if is_bare:
                raise _no_such_type(address.repo, f", and {error.message}") from error
            if starts_in_folder:
                missing = _no_such_path(path)
                message = f"{missing.message}, and {error.message}"
                raise IronAnalyzeError(message, f"{missing.hint}; or {error.hint}") from error
            raise

    def _from_hub(self, address: HubAddress) -> ModelSource:
        if address.file.endswith(".gguf"):
            raise gguf_error(f"{address}/{address.file}")
        is_config = address.file.endswith(".json") and not _COMPANION.fullmatch(address.file)
        files = HubFiles(address, refresh=self._refresh)
        source = self._from_files(str(address), files, address.file if is_config else "")
        files.remember_listing()
        return source if source.is_adapted else replace(source, address=address)

    def _from_file(self, path: Path) -> ModelSource:
        if path.suffix.lower() == ".gguf":
            raise gguf_error(str(path))
        files = FolderFiles(path.parent)
        if _COMPANION.fullmatch(path.name):
            return self._from_files(_as_typed(path.parent), files, "")
        return self._from_config_file(_as_typed(path), files, path, str(path))

    def _from_files(self, name: str, files: ModelFiles, config_file: str) -> ModelSource:
        for file in [config_file] if config_file else [_CONFIG, _ADAPTER_CONFIG]:
            if path := files.find(file):
                return self._from_config_file(name, files, path, f"{name}/{file}")
        if config_file not in ("", _CONFIG):
            raise IronAnalyzeError(f"{name} has no {config_file}", "check the file's name")
        raise no_config_error(name, files.names())

    def _from_config_file(
        self, name: str, files: ModelFiles, path: Path, label: str
    ) -> ModelSource:
        raw = read_json(path, label)
        if "model_type" not in raw and raw.keys() & {"peft_type", "base_model_name_or_path"}:
            return self._from_adapter(name, raw, path.parent)
        return _source(name, raw, files, path.parent.absolute())

    def _from_adapter(self, name: str, adapter: Mapping[str, Any], folder: Path) -> ModelSource:
        base = adapter.get("base_model_name_or_path")
        self._adapters_followed += 1
        if not base or not isinstance(base, str) or self._adapters_followed > _MAX_ADAPTER_CHAIN:
            raise IronAnalyzeError(
                f"{name} is an adapter whose base_model_name_or_path names no base model",
                "pass the base model instead",
            )
        try:
            source = self.resolve(folder / base if (folder / base).is_dir() else base)
        except IronAnalyzeError as error:
            message = f"{name} is an adapter for {base}: {error.message}"
            raise IronAnalyzeError(message, error.hint) from error
        kind = adapter.get("peft_type", "LORA")
        kind = "LoRA" if kind == "LORA" else f"PEFT ({kind})"
        note = f"This is a {kind} adapter: its base model, {base}, was analysed without it."
        return replace(source, name=name, notes=(note, *source.notes), is_adapted=True)


def _source(
    name: str, raw: Mapping[str, Any], files: ModelFiles | None, folder: Path | None
) -> ModelSource:
    config, notes = clean_config(name, raw)
    code: dict[str, str] = {}
    if config.get("model_type") not in model_types():
        code, folder, code_notes = read_custom_code(name, config, files)
        notes += code_notes
    elif config.get("auto_map"):
        notes.append(
            f"The model's custom code was ignored: transformers' own {config['model_type']} "
            "was analysed."
        )
    if files is None:
        return ModelSource(name, config, {}, code, folder, tuple(notes))
    for file, method in _QUANTIZER_FILES.items():
        if "quantization_config" not in config and (settings := _optional_json(name, files, file)):
            config["quantization_config"] = {"quant_method": method, **settings}
    return ModelSource(name, config, _preprocessor(name, files), code, folder, tuple(notes))


def _as_typed(path: Path) -> str:
    """Names are repeated in commands, where a leading dash would make an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _preprocessor(name: str, files: ModelFiles) -> dict[str, Any]:
    """As in transformers, the processor's own members win over the older, separate file."""
    processor = _optional_json(name, files, "processor_config.json")
    members = [processor.pop(key, None) for key in ("feature_extractor", "image_processor")]
    merged = processor | _optional_json(name, files, "preprocessor_config.json")
    for member in members:
        if isinstance(member, dict):
            merged |= member
    return merged


def _optional_json(name: str, files: ModelFiles, file: str) -> dict[str, Any]:
    path = files.find(file)
    return read_json(path, f"{name}: {file}") if path else {}


def _model_type_named(text: str) -> str | None:
    """The shipped type that `text` spells, whatever its case and separators."""
    if text in model_types():
        return text
    spellings = {re.sub("[-.]", "_", known.lower()): known for known in sorted(model_types())}
    return spellings.get(re.sub("[-.]", "_", text.lower()))


def _no_such_type(text: str, hub_answer: str = "") -> IronAnalyzeError:
    similar = nearest_types(text)
    return IronAnalyzeError(
        f"{text} is not a model type or a folder{hub_answer}",
        f"did you mean {' or '.join(similar)}? A Hub id is owner/name" if similar else _FORMS,
    )


def _no_such_path(path: Path) -> IronAnalyzeError:
    missing = next(step for step in (path, *path.parents) if step.parent.is_dir())
    neighbours = [entry.name for entry in missing.parent.iterdir()]
    similar = difflib.get_close_matches(missing.name, neighbours, n=1)
    return IronAnalyzeError(
        f"no such file or folder: {path}",
        f"did you mean {missing.parent / similar[0]}?" if similar else _FORMS,
    )
