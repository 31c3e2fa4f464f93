"""What the installed transformers ships, read as text because importing it takes seconds."""

import functools
import importlib.util
import re
from pathlib import Path

from iron_analyze.errors import IronAnalyzeError

_PAIR = re.compile(r'"([\w.-]+)"[,:]\s*\(?\s*"([\w.-]+)"')

#: The heads to assume when a config names none, most complete first.
GENERATING_HEADS = (
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES",
    "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
)


@functools.cache
def transformers_folder() -> Path:
    """The folder of the installed `transformers` package."""
    spec = importlib.util.find_spec("transformers")
    if spec is None or spec.origin is None:
        raise IronAnalyzeError("transformers is not installed", "run: pip install transformers")
    return Path(spec.origin).parent


@functools.cache
def transformers_version() -> str:
    """The version of the installed transformers."""
    return str(re.findall(r'__version__ = "(.+)"', _read("__init__.py"))[0])


@functools.cache
def model_types() -> frozenset[str]:
    """Every `model_type` that has a config class."""
    return frozenset(_config_table("CONFIG_MAPPING_NAMES"))


def config_class_name(model_type: str) -> str:
    """The name of a shipped type's config class."""
    return _config_table("CONFIG_MAPPING_NAMES")[model_type]


def model_folder(model_type: str) -> Path:
    """The folder that holds a shipped type's configuration and modeling files."""
    special = _config_table("SPECIAL_MODEL_TYPE_TO_MODULE_NAME")
    return transformers_folder() / "models" / special.get(model_type, model_type.replace("-", "_"))


def model_class_name(model_type: str, auto_table: str) -> str | None:
    """A type's class in one of the auto tables, such as `MODEL_FOR_CAUSAL_LM_MAPPING_NAMES`."""
    return _table(auto_table, "modeling_auto.py").get(model_type)


def _config_table(name: str) -> dict[str, str]:
    return _table(name, "auto_mappings.py", "configuration_auto.py")


@functools.cache
def _table(name: str, *files: str) -> dict[str, str]:
    """The string pairs in the top-level statements that assign or update `name`."""
    text = "\n".join(_read(f"models/auto/{file}") for file in files)
    statements = re.findall(rf"\n{name}\b(.*(?:\n[ \t].*|\n(?=\n))*)", text)
    return dict(_PAIR.findall(re.sub("#.*", "", "\n".join(statements))))


@functools.cache
def _read(relative_path: str) -> str:
    return (transformers_folder() / relative_path).read_text(encoding="utf-8")
